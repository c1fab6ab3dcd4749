"""What predictive checks share: replicated records, p-values, one verdict, and a report."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from html import escape
from textwrap import fill

import numpy as np
import pandas as pd
from scipy.special import logsumexp, ndtri

from bayes_hmm.arrays import CHAIN, DRAW, Floats, Ints, Seed
from bayes_hmm.binding.base import Observed
from bayes_hmm.checks.endogenous import require_exogenous
from bayes_hmm.results.draws import Draw, Draws

LEVEL = 0.05
FEWEST_REPLICATES = 20
STATISTIC, PART = "statistic", "part"
PARTS = ["observed", "replicated", "lower", "upper"]
_FARTHEST = 10.0


def replicates[R](
    draws: Draws, observed: Observed, n: int, measure: Callable[[Draw, Observed, Ints], R], description: str, seed: Seed
) -> Iterator[R]:
    """`measure(draw, replicate, its hidden path)` for n evenly spaced draws, which repeat if there are fewer."""
    if not (isinstance(n, int | np.integer) and n >= FEWEST_REPLICATES):
        raise ValueError(f"draws must be a whole number from {FEWEST_REPLICATES}, or no check could fail; not {n!r}.")
    require_exogenous(draws.bound, observed, "a predictive check")
    picked = np.divmod((2 * np.arange(n) + 1) * len(draws) // (2 * n), draws.shape[1])
    values = {name: v[picked][None] for name, v in draws.values.items()}
    observed = draws.bound.for_replicates(draws[len(draws) // 2], observed)

    def replicate(draw: Draw) -> R:
        return measure(draw, *draws.bound.replicate(draw.values, observed, draw.rng, chain=draw.hidden))

    chosen = Draws(draws.bound, values, {CHAIN: np.arange(1), DRAW: np.arange(n)})
    return chosen.map(replicate, observed, description, seed)


def widening(last: int) -> Ints:
    """1, 2, 3, ... in steps that grow to a quarter of the number, up to the first number beyond `last`."""
    numbers = [1]
    while numbers[-1] <= last:
        numbers.append(numbers[-1] + max(1, numbers[-1] // 4))
    return np.array(numbers)


def bands(real: Floats, replicated: Floats) -> Floats:
    """The `PARTS` along a new last axis, from arrays (draw, ...) that are NaN where a record has no value."""
    ends = _quantiles(replicated, [0.5, LEVEL / 2, 1 - LEVEL / 2])
    return np.stack([*_quantiles(real, [0.5]), *ends], axis=-1)


def _quantiles(values: Floats, levels: list[float]) -> Floats:
    places = np.ceil(np.multiply.outer(levels, (~np.isnan(values)).sum(axis=0))).astype(int) - 1
    return np.take_along_axis(np.sort(values, axis=0), np.maximum(places, 0), axis=0)


def p_values(real: Floats, replicated: Floats) -> Floats:
    """Two-sided, from each draw's own pair of records. A tie counts against both tails, so it is never evidence."""
    above, below = (replicated >= real).sum(axis=0), (replicated <= real).sum(axis=0)
    pairs = (~np.isnan(real) & ~np.isnan(replicated)).sum(axis=0)
    return np.where(pairs > 0, np.minimum(2 * (np.minimum(above, below) + 1) / (pairs + 1), 1), np.nan)


def _surprise(values: Floats, replicated: Floats) -> Floats:
    """How far each draw's value lies from the other draws' replicates, in standard normal units.

    It is the normal score of the mid-rank, which suits skewed and discrete statistics, plus the standard
    deviations by which the value lies outside all of them, which ranks cannot see.
    """
    known = np.sort(replicated[np.isfinite(replicated)])
    if len(known) < 3:
        return np.zeros(len(values))
    own = np.isfinite(replicated)
    below = np.searchsorted(known, values, "left") - (own & (replicated < values))
    at_most = np.searchsorted(known, values, "right") - (own & (replicated <= values))
    score = np.abs(ndtri((below + at_most + 1) / (2 * (len(known) - own + 1))))
    lowest = np.where(replicated == known[0], known[1], known[0])
    highest = np.where(replicated == known[-1], known[-2], known[-1])
    outside = np.maximum(lowest - values, values - highest)
    with np.errstate(divide="ignore", invalid="ignore"):
        score += np.where(outside > 0, np.minimum(outside / known.std(), _FARTHEST), 0)
    return np.where(np.isnan(values), 0, score)


def joint_p_value(real: Floats, replicated: Floats) -> float:
    """The share of draws whose replicate is at least as odd as the real record, over all statistics (draw, statistic).

    A record's oddness is the sum of exp(surprise^2 / 2), so one stark statistic counts, and so do several mild ones.
    """
    scores = np.array([[_surprise(x, r) for x, r in zip(a.T, replicated.T, strict=True)] for a in (real, replicated)])
    of_real, of_replicate = logsumexp(scores**2 / 2, axis=1)
    return float((1 + (of_replicate >= of_real).sum()) / (1 + len(real)))


def compare(real: Floats, replicated: Floats, index: pd.MultiIndex) -> tuple[pd.DataFrame, float]:
    """The table and the joint p-value, from arrays (draw, statistic)."""
    table = pd.DataFrame(bands(real, replicated), index, PARTS).assign(p_value=p_values(real, replicated))
    return table, joint_p_value(real, replicated)


def misfit(table: pd.DataFrame) -> pd.Series:
    """The suspect statistics, worst first, by their distance from the replicates in widths of their interval."""
    rows = table[table["p_value"] < 2 * LEVEL]
    gap = (rows["observed"] - rows["replicated"]).abs() / (rows["upper"] - rows["lower"])
    return gap.sort_values(ascending=False, kind="stable")


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """A comparison of the data with records replicated from the fit. Its subclasses document the attributes."""

    table: pd.DataFrame
    p_value: float
    n_replicates: int
    _subject: str
    _method: str
    _advice: str

    @property
    def ok(self) -> bool:
        """Whether the model passes the check: `p_value` is at least 0.05."""
        return self.p_value >= LEVEL

    def _paragraphs(self) -> list[str]:
        evidence = f"(p = {self.p_value:.2g}, from {self.n_replicates} replicated records)"
        if self.ok:
            return [f"No sign that the model gets the {self._subject} wrong {evidence}.", self._method]
        rows = self.table.loc[misfit(self.table).index[:3]]
        worst = [
            f"{statistic} of {rows.index.names[0]} {owner} is {real:.3g}, against {lower:.3g} to {upper:.3g}"
            for (owner, statistic), real, _, lower, upper, _ in rows.itertuples()
        ]
        furthest = f" Furthest out: {'; '.join(worst)}." if worst else ""
        verdict = f"The model does not reproduce the {self._subject} {evidence}.{furthest}"
        return [verdict, f"What to do next: {self._advice}", self._method]

    def __repr__(self) -> str:
        *head, method = (fill(paragraph, 100) for paragraph in self._paragraphs())
        return "\n\n".join([*head, self.table.to_string(float_format=_number, na_rep="", max_rows=120), method])

    def _repr_html_(self) -> str:
        *head, method = (f"<p>{escape(paragraph)}</p>" for paragraph in self._paragraphs())
        table = self.table.to_html(float_format=_number, na_rep="", max_rows=120)
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(head)}{table}{method}</div>'


def _number(value: float) -> str:
    return f"{value:.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.3g}"
