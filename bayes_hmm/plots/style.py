"""What all figures share: the colours of the states, safe text, and axes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arguments import COUNT, SHARED, Rule, checked
from bayes_hmm.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, its faint yellow last, then colours from Paul Tol's muted scheme.
_COLOURS = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#F0E442"),
    *("#332288", "#882255", "#999933", "#44AA99", "#AA4499", "#117733", "#DDCC77", "#CC6677"),
)
INK, NEUTRAL = "#222222", "#7A8793"


def with_dims(*dims: str, more: int = 0) -> Rule:
    """A DataArray that has values, these dimensions, and so many `more` under any names."""
    return Rule(
        f"a DataArray with dimensions ({', '.join(['any'] * more + list(dims))})",
        lambda a: isinstance(a, xr.DataArray) and a.size and a.ndim == len(dims) + more and set(dims) <= set(a.dims),
    )


@checked(n_states=COUNT)
def state_colours(n_states: int) -> list[str]:
    """Give the colours that the states have in every figure. They are safe for colour-blind readers.

    Parameters
    ----------
    n_states : int
        The number of states.

    Returns
    -------
    list of str
        A colour for each state. They repeat after sixteen.
    """
    return list(islice(cycle(_COLOURS), n_states))


def literal(text: object) -> str:
    """A user's text, escaped so that Matplotlib does not read it as mathematics."""
    return str(text).replace("$", r"\$")


def with_units(name: object, array: xr.DataArray | pd.Series) -> str:
    """An axis label, with the array's `units` attribute if it has one."""
    return literal(f"{name} ({array.attrs['units']})" if "units" in array.attrs else name)


def new_figure(width: float, height: float) -> Figure:
    import matplotlib.pyplot as plt

    return plt.figure(figsize=(width, height), layout="constrained")


def unboxed(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def axes_or_new(ax: Axes | None, width: float = 4.5, height: float = 3.2) -> Axes:
    return unboxed(new_figure(width, height).add_subplot()) if ax is None else ax


def grid_of(axes: Any, rows: int, columns: int, *, squarish: bool = False) -> Array:
    """The given axes as (rows, columns), or those of a new figure: as wide as a page, unless they are `squarish`."""
    if axes is None:
        size = (3.3 * columns + 0.4, 2.6 * rows + 0.3) if squarish else (10, 0.6 + 2.3 * rows)
        axes = [unboxed(ax) for ax in np.ravel(new_figure(*size).subplots(rows, columns))]
    SHARED["axes"].check("axes", axes)
    if np.size(axes) != rows * columns:
        raise ValueError(f"This figure needs {rows * columns} axes, not {np.size(axes)}.")
    return np.reshape(axes, (rows, columns))


def figure_of(ax: Axes) -> Figure:
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure


def plain_log_axis(ax: Axes) -> None:
    """A logarithmic x axis whose ticks are ordinary numbers."""
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter("{x:g}")


def log_if_spiked(ax: Axes, heights: Array) -> None:
    """A logarithmic y axis where one bin of a histogram, such as that of the zeros, would flatten all the others."""
    filled = np.sort(heights[heights > 0])
    if len(filled) > 5 and filled[-1] > 4 * filled[-2]:
        ax.set_ylim(filled[0] / 2, filled[-1] * 1.5)
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter("{x:g}")


def state_key(names: Sequence[object]) -> tuple[list[Any], list[str]]:
    """The handles and labels for a legend of the states' colours."""
    from matplotlib.patches import Patch

    return [Patch(color=colour) for colour in state_colours(len(names))], [literal(name) for name in names]
