"""The errors and warnings that the package raises on purpose."""


class DataError(ValueError):
    """The data cannot be used as they are. The message names the cause and the remedy. It is a `ValueError`."""


class ImpossibleRow(DataError):
    """No state path can explain a row, counted among the concatenated sequences."""

    def __init__(self, row: int) -> None:
        super().__init__(row)
        self.row = row

    def __str__(self) -> str:
        return f"Row {self.row} has probability 0 given the rows before it."


class EndlessEpisodes(ValueError):
    """A mean dwell time is so far past any age limit that no longer step could help."""


class FitWarning(UserWarning):
    """A fit has findings that its user should read before relying on it."""
