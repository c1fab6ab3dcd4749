"""One module a suite. Its `run(options)` yields the lines of the table as they are measured, or its own."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    quick: bool
    peer_draws: int

    def size(self, full: int) -> int:
        return full // 10 if self.quick else full
