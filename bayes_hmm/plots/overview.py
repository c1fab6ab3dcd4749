"""Panels arranged in one figure."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from textwrap import fill
from typing import TYPE_CHECKING, NamedTuple

from bayes_hmm.plots.style import literal, new_figure, state_key, unboxed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_ACROSS = 3
_SMALL_HEIGHT = 2.9


class Panel(NamedTuple):
    """A panel with a `height`, in inches, runs along the rows of the data. The others stand below, side by side."""

    draw: Callable[[Axes], object]
    title: str
    height: float = 0
    note: str = ""


def write_below(figure: Figure, text: str) -> None:
    """Add a note under a figure, unless it is there already."""
    if (text := literal(fill(text, int(15 * figure.get_figwidth())))) not in (before := figure.get_supxlabel()):
        figure.supxlabel(f"{before}\n{text}".lstrip(), fontsize="small", color="0.35", x=0.01, ha="left")


def arrange(panels: Sequence[Panel], states: Sequence[object], notes: Sequence[str]) -> Figure:
    wide, small = [p for p in panels if p.height], [p for p in panels if not p.height]
    rows = -(-len(small) // _ACROSS)
    heights = [h for h in (sum(p.height for p in wide) + 0.5 * bool(wide), _SMALL_HEIGHT * rows) if h]
    across = -(-len(small) // max(rows, 1))
    figure = new_figure(10 if wide else 1 + 3.2 * across, sum(heights) + 0.4)
    parts = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    axes = []
    if wide:
        axes += [
            *parts[0].subplots(len(wide), sharex=True, squeeze=False, height_ratios=[p.height for p in wide])[:, 0]
        ]
    axes += [parts[-1].add_subplot(rows, across, i + 1) for i in range(len(small))]
    for ax, panel in zip(axes, [*wide, *small], strict=True):
        panel.draw(unboxed(ax))
        ax.set_title(literal(panel.title), loc="left", fontsize="medium", fontweight="bold")
    for ax in axes[: len(wide)]:
        ax.label_outer()
    figure.legend(
        *state_key([state if isinstance(state, str) else f"state {state}" for state in states]),
        loc="outside upper right",
        ncols=min(len(states), 7 if wide else 2 * across + 1),
        frameon=False,
        handlelength=1,
        borderpad=0,
    )
    own = {panel.title.partition(",")[0]: panel.note for panel in panels if panel.note}
    for note in [*notes, *(text if len({*own.values()}) == 1 else f"{title}. {text}" for title, text in own.items())]:
        write_below(figure, note)
    return figure
