"""Writing a fit to a file. `docs/saving.md` describes the format."""
