"""One interface to every relabelling method, for draws from any sampler, with a report of what it did."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayes_hmm.arguments import NAMES, PARAMETER, Rule, array_of, checked, instance, is_count, one_of
from bayes_hmm.arrays import CHAIN, DRAW, STATE, STATE_DIMS, Floats, Ints
from bayes_hmm.plots.switching import plot_switching
from bayes_hmm.relabel.draws import AnyDraws, DrawSource, densest_draw
from bayes_hmm.relabel.kl import solve_stephens
from bayes_hmm.relabel.matching import solve_ecr, solve_ecr_iterative, solve_order, solve_pivot
from bayes_hmm.relabel.permutations import DIMS, as_permutations, compose, invert
from bayes_hmm.relabel.solution import Solution
from bayes_hmm.relabel.symmetry import Symmetry, symmetry_or_full

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

METHODS = ("stephens", "ecr", "ecr_iterative", "pivot", "order")
_ARRAY = array_of("an array of numbers", "biuf")
AMBIGUOUS = 0.9


@dataclass(frozen=True, eq=False, repr=False)
class Relabelling:
    """The result of `relabel_draws` or `Fit.relabel`: the relabelled draws, and a report on the switching.

    Attributes
    ----------
    method : str
        The method that was used.
    permutations : xarray.DataArray
        (chain, draw, state): the original label that became each state.
    draws : DataTree, Dataset, DataArray or array
        The relabelled draws, in the form in which they were given.
    losses : numpy.ndarray
        The method's loss, summed over draws, at each iteration.
    ambiguity : xarray.DataArray
        (chain, draw): a draw's loss divided by that of its best other permutation. 0 is clear, and 1 is a tie.
    before, after : xarray.Dataset
        The parameters that have a state dimension, as sampled and as relabelled.
    dims : tuple of str
        The names of the dimensions that run over states.
    """

    method: str
    permutations: xr.DataArray
    draws: Any
    losses: Floats
    ambiguity: xr.DataArray
    before: xr.Dataset
    after: xr.Dataset
    dims: tuple[str, ...]

    @property
    def switches_within(self) -> xr.DataArray:
        """For each chain, how often the permutation changes from one draw to the next."""
        return (self.permutations.diff(DRAW) != 0).any(STATE).sum(DRAW).rename("switches")

    @property
    def switches_between(self) -> int:
        """How many chains spend most draws under another labelling than the commonest among chains."""
        usual = np.array([_commonest(chain)[0] for chain in self.permutations.values])
        return len(usual) - _commonest(usual)[1]

    @cached_property
    def convergence(self) -> pd.DataFrame:
        """A data frame with each parameter's largest R-hat and smallest bulk ESS, before and after relabelling.

        The columns are `r_hat_before`, `r_hat_after`, `ess_before` and `ess_after`. R-hat is NaN for a single chain.
        """
        columns = {}
        with np.errstate(divide="ignore", invalid="ignore"):  # entries that never vary have neither
            for statistic, function, worst in (("r_hat", az.rhat, "max"), ("ess", az.ess, "min")):
                for when, draws in (("before", self.before), ("after", self.after)):
                    columns[f"{statistic}_{when}"] = {
                        name: pd.Series(np.ravel(function(array))).agg(worst) for name, array in draws.items()
                    }
        return pd.DataFrame(columns, dtype=float)

    def plot(self, parameter: str | None = None, axes: Sequence[Axes] | None = None) -> Figure:
        """Draw a parameter's traces before and after relabelling, above the permutations.

        Parameters
        ----------
        parameter : str, optional
            By default, the parameter that best tells the states apart. A matrix over states shows its diagonal, and a
            parameter with further dimensions its first entry.
        axes : list of three matplotlib Axes, optional
            By default, those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.
        """
        if not self.after:
            raise ValueError("The draws hold no parameter with a state dimension to plot.")
        if parameter is None:
            parameter = max(map(str, self.after), key=lambda name: separation(self._trace(self.after, name)))
        before, after = self._trace(self.before, parameter), self._trace(self.after, parameter)
        return plot_switching(before, after, self.permutations, axes)

    def _trace(self, draws: xr.Dataset, name: str) -> xr.DataArray:
        array = DrawSource(draws, self.dims).by_state(name)
        return array.isel(dict.fromkeys(array.dims[3:], 0))

    def __repr__(self) -> str:
        n_chains, n_draws, n_states = self.permutations.shape
        lines = [
            f"Relabelling by {self.method}: {n_chains} x {n_draws} draws of {n_states} states",
            f"Switches within each chain: {', '.join(map(str, self.switches_within.values))}",
            f"Chains labelled unlike the rest: {self.switches_between}",
            f"Loss by iteration: {', '.join(f'{loss:.6g}' for loss in self.losses)}",
            f"Draws with ambiguity over {AMBIGUOUS}: {float((self.ambiguity > AMBIGUOUS).mean()):.1%}",
        ]
        table = self.convergence.round({"r_hat_before": 3, "r_hat_after": 3, "ess_before": 0, "ess_after": 0})
        return "\n".join([*lines, table.to_string()])


@checked(
    draws=instance("a DataTree, a Dataset or an array", xr.DataTree, xr.Dataset, xr.DataArray, np.ndarray),
    method=one_of(*METHODS),
    probabilities=PARAMETER | _ARRAY,
    labels=NAMES | _ARRAY,
    by=NAMES | _ARRAY,
    pivot=Rule("the number of a draw", lambda number: is_count(number, -(2**62))) | _ARRAY,
    dims=DIMS,
    first_label=Rule("a whole number, such as 0 or 1", lambda number: is_count(number, -(2**62))),
)
def relabel_draws(
    draws: AnyDraws,
    method: str = "stephens",
    *,
    probabilities: str | ArrayLike | None = None,
    labels: str | Sequence[str] | ArrayLike | None = None,
    by: str | Sequence[str] | ArrayLike | None = None,
    pivot: int | ArrayLike | None = None,
    symmetry: Symmetry | None = None,
    dims: str | Sequence[str] = STATE_DIMS,
    first_label: int = 0,
) -> Relabelling:
    """Undo label switching in the draws of any model with interchangeable states or components, from any sampler.

    Parameters
    ----------
    draws : DataTree, Dataset, DataArray or array
        Draws with `chain`, `draw` and a state dimension. A bare array is (draw, state, ...) of one chain, and only its
        second axis is permuted. In a tree, the groups that go with the posterior's draws are relabelled too; prior and
        warm-up groups are not.
    method : "stephens", "ecr", "ecr_iterative", "pivot" or "order", default "stephens"
        "stephens" needs `probabilities`, the two ECR methods need `labels`, and "order" needs `by`. "pivot", which is
        pivotal reordering, needs nothing more. Each reads only its own, so the same arguments can serve a comparison of
        methods.
    probabilities : str or array ([chain,] draw, obs, state), optional
        Each row's state probabilities, or the name of the variable that holds them.
    labels : str, list of str or array ([chain,] draw, obs), optional
        Sampled states, or the names of variables that hold them. Under every method, named variables have their values
        renamed to match. ECR works on the first.
    by : str, list of str or array ([chain,] draw, state, ...), optional
        The parameter to order by, or those to match to the pivot, which by default are all. A matrix over states counts
        by its diagonal.
    pivot : int or array, optional
        For ECR and pivotal reordering: a draw's index, counted through the chains in turn, or labels or values to
        match, such as the truth. By default, the draw of highest log density in `sample_stats`, or the first draw if
        that is not recorded.
    symmetry : bh.relabel.Symmetry, optional
        The permutations that may be used. By default, all.
    dims : str or list of str, default ("state", "from_state", "to_state")
        The names of the dimensions that run over states.
    first_label : int, default 0
        The value of the first state in `labels`. It is 1 for draws from Stan or R.

    Returns
    -------
    Relabelling
        The relabelled `draws` and their `permutations`, with a report on the switching and `plot()`.

    Examples
    --------
    >>> import numpy as np
    >>> import bayes_hmm as bh
    >>> means = np.array([[1.0, 5.1], [4.9, 1.2], [0.8, 5.0]])  # the labels switched in the second draw
    >>> bh.relabel_draws(means, "pivot").draws
    array([[1. , 5.1],
           [1.2, 4.9],
           [0.8, 5. ]])
    """
    source = DrawSource(draws, (dims,) if isinstance(dims, str) else tuple(dims))
    symmetry = symmetry_or_full(symmetry, source.n_states)
    label_names = _names(labels)
    for name in label_names:
        source.variable(name)
    parameters = [name for name in source.parameters if name not in label_names + _names(probabilities)]
    if pivot is None:
        pivot = densest_draw(source.groups)

    if method == "stephens":
        p = source.by_row(_required(probabilities, "probabilities", method), per_state=True)
        solution = solve_stephens(p, symmetry)
    elif method == "order":
        solution = solve_order(_stacked(source, _required(by, "by", method)), symmetry)
    elif method == "pivot":
        values = _stacked(source, _required(parameters or None, "by", method) if by is None else by)
        solution = solve_pivot(values, symmetry, pivot)
    else:
        z = source.by_row(label_names[0] if label_names else _required(labels, "labels", method), per_state=False)
        solve = solve_ecr if method == "ecr" else solve_ecr_iterative
        solution = solve(z - first_label, symmetry, np.subtract(pivot, first_label) if np.ndim(pivot) else pivot)

    permutations, ambiguity = _labelled(solution, symmetry, source)
    relabelled = source.relabelled(permutations.values, label_names, first_label)
    before, after = source.posterior[parameters], DrawSource(relabelled, source.dims).posterior[parameters]
    return Relabelling(method, permutations, relabelled, solution.losses, ambiguity, before, after, source.dims)


def agreement(results: Mapping[str, Relabelling | ArrayLike]) -> pd.DataFrame:
    """Compare relabellings of the same draws, such as those of different methods.

    Parameters
    ----------
    results : dict
        By name, each a `Relabelling` or an array of permutations.

    Returns
    -------
    pandas.DataFrame
        A row and a column for each name, with the share of draws on which the two agree. One permutation that is common
        to all draws does not count as a difference.
    """
    if not isinstance(results, Mapping):
        raise TypeError("results must be a dict of relabellings, or of their permutations, by name.")
    arrays = [as_permutations(r.permutations if isinstance(r, Relabelling) else r) for r in results.values()]
    arrays = [array.reshape(-1, array.shape[-1]) for array in arrays]
    if len(shapes := {array.shape for array in arrays}) != 1:
        raise ValueError(f"Give relabellings of the same draws and states; these have shapes {shapes}.")
    shares = [[_commonest(compose(invert(a), b))[1] / len(a) for b in arrays] for a in arrays]
    return pd.DataFrame(shares, index=list(results), columns=list(results))


def _required[T](value: T | None, argument: str, method: str) -> T:
    if value is None:
        raise ValueError(f"Method {method!r} needs {argument}=, a variable's name or an array.")
    return value


def _names(value: object) -> list[str]:
    """The variables that an argument names: none if it is an array."""
    items = value if isinstance(value, list | tuple) else [value]
    return [item for item in items if isinstance(item, str)]


def _stacked(source: DrawSource, by: Any) -> Floats:
    """The parameters as (draw, state, ...); several are flattened and joined along one last axis."""
    arrays = [source.by_state(item).values for item in _names(by) or [by]]
    if len(arrays) > 1:
        arrays = [np.concatenate([array.reshape(*array.shape[:3], -1) for array in arrays], axis=3)]
    values = np.concatenate(arrays[0])
    return np.where(np.isfinite(values).any(axis=0), values, 0.0)  # an absorbing state has no finite dwell


def _labelled(solution: Solution, symmetry: Symmetry, source: DrawSource) -> tuple[xr.DataArray, xr.DataArray]:
    coords = {dim: source.posterior[dim].values for dim in (CHAIN, DRAW)}
    states = next(source.posterior[dim].values for dim in source.dims if dim in source.posterior.dims)
    permutations = solution.permutations.reshape(*source.shape, -1)
    return (
        xr.DataArray(permutations, coords | {STATE: states}, (CHAIN, DRAW, STATE), "permutations"),
        xr.DataArray(solution.ambiguity(symmetry).reshape(source.shape), coords, (CHAIN, DRAW), "ambiguity"),
    )


def _commonest(permutations: Ints) -> tuple[Ints, int]:
    distinct, counts = np.unique(permutations, axis=0, return_counts=True)
    return distinct[counts.argmax()], int(counts.max())


def separation(by_state: xr.DataArray) -> float:
    """The share of the variance of draws (chain, draw, state, ...) that lies between states, at its largest."""
    values = by_state.values[:, :, np.isfinite(by_state.values).reshape(*by_state.shape[:3], -1).any(axis=(0, 1, 3))]
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = values.mean(axis=(0, 1)).var(axis=0) / values.var(axis=(0, 1, 2)) if values.size else 0.0
    return float(np.nan_to_num(shares, posinf=0.0).max())
