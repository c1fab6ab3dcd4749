"""Every use of another library's internals. `docs/architecture.md` lists them, each with its test."""
