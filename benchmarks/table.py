"""The lines of the Markdown table."""

from dataclasses import dataclass

HEADER = (
    "| what | unit | ours | fastest peer | ratio | target | met | every peer |\n"
    "| --- | --- | ---: | --- | ---: | ---: | --- | --- |"
)


@dataclass(frozen=True)
class Row:
    """`target` is how many times better than the best peer we mean to be; with no peer, a bound on our figure."""

    what: str
    unit: str
    ours: float
    peers: dict[str, float]
    target: float
    more_is_better: bool = False

    def __str__(self) -> str:
        power = 1 if self.more_is_better else -1
        ratios = {name: (self.ours / figure) ** power for name, figure in self.peers.items()}
        names = sorted(ratios, key=ratios.__getitem__)
        if names:
            score = ratios[names[0]]
            comparison = (names[0], f"{_number(score)}x", f"{self.target:g}x")
        else:
            score = self.ours
            comparison = ("", "", f"{self.target:g}")
        reached = score >= self.target if names or self.more_is_better else score <= self.target
        met = "yes" if reached else "no"
        peers = "; ".join(f"{name} {_number(self.peers[name])}" for name in names)
        return f"| {' | '.join((self.what, self.unit, _number(self.ours), *comparison, met, peers))} |"


def per_row(what: str, rows: int, ours: float, peers: dict[str, float], target: float) -> Row:
    """A line in nanoseconds a row, from times in seconds."""
    scale = 1e9 / rows
    return Row(what, "ns a row", ours * scale, {name: time * scale for name, time in peers.items()}, target)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.4g}" if 1 <= value < 1.1 else f"{value:.3g}"


def grid(corner: str, columns: dict[str, dict[str, float]]) -> str:
    """A table of its own, from each column's figures by row."""
    rows = [[name, *(_number(column[name]) for column in columns.values())] for name in next(iter(columns.values()))]
    lines = [[corner, *columns], ["---", *["---:"] * len(columns)], *rows]
    return "".join(f"\n| {' | '.join(line)} |" for line in lines) + "\n"
