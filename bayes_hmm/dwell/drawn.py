"""The dwell distributions of many draws. Each question tabulates as many ages as it needs, a few draws at a time."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

import numpy as np

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.chains.dwell_distributions import DiscreteDwell
from bayes_hmm.dwell.hazard_table import DwellTable
from bayes_hmm.dwell.laws import MAX_AGES

_CELLS, _AT_ONCE = 1_000_000, 2000
_LIMITS = (64, 256, 1024, 4096, 16_384, 65_536, MAX_AGES)
_AGREEMENT = 1e-6
_BY_FORMULA = 4096
"""A variance that has not settled at this limit is large, so the formula's half a squared step does not matter."""


class DrawnDwell(DiscreteDwell):
    """`values` are parameters (*lead, ...). A result that needs more ages than there can be is NaN."""

    def __init__(self, table: DwellTable, values: Mapping[str, Floats], lead: tuple[int, ...]) -> None:
        self._table, self._lead, self._all = table, lead, np.arange(int(np.prod(lead)))
        self._values = {name: v.reshape(len(self._all), *v.shape[len(lead) :]) for name, v in values.items()}

    def _ask(self, question: Callable[[DiscreteDwell], Floats], entries: Ints, limit: int) -> Floats:
        """The answers (entries, K, ...) of the tables that have this limit."""
        answers = []
        for some in np.array_split(entries, min(len(entries), 1 + len(entries) * limit // _CELLS)):
            logits, ages, _ = self._table.evaluate({k: v[some] for k, v in self._values.items()}, len(some), limit)
            answers.append(np.stack([question(DiscreteDwell(logits[:, k, :n])) for k, n in enumerate(ages)], axis=1))
        return np.concatenate(answers)

    def _settled(self, question: Callable[[DiscreteDwell], Floats], fallback: Floats | None = None) -> Floats:
        """The answers at the first limit that changes them no more, or else those of `fallback`."""
        answers, waiting = self._ask(question, self._all, _LIMITS[0]), self._all
        for limit in _LIMITS[1:] if self._table.limited.any() else ():
            closer = self._ask(question, waiting, limit)
            moved = ~np.isclose(closer, answers[waiting], rtol=_AGREEMENT, atol=0)
            if fallback is not None and limit == _BY_FORMULA:
                closer = np.where(moved & ~np.isnan(fallback[waiting]), fallback[waiting], closer)
                moved &= np.isnan(fallback[waiting])
            answers[waiting] = np.where(moved, np.nan, closer) if limit == MAX_AGES else closer
            if not len(waiting := waiting[moved.reshape(len(waiting), -1).any(axis=1)]):
                break
        return self._shaped(answers)

    def _shaped(self, answers: Floats) -> Floats:
        return answers.reshape(*self._lead, *answers.shape[1:])

    @cached_property
    def _mean(self) -> Floats:
        if any(g.law.extent is None and g.law.mean is None for g in self._table.groups):
            return self._settled(lambda law: law.mean)
        means = self._shaped(np.concatenate([self._table.means(values, len(some)) for some, values in self._parts()]))
        return np.where([law is None for law in self._table.laws], np.inf, means)

    def _parts(self) -> Iterator[tuple[Ints, dict[str, Floats]]]:
        for some in np.array_split(self._all, 1 + len(self._all) // _AT_ONCE):
            yield some, {name: values[some] for name, values in self._values.items()}

    @property
    def mean(self) -> Floats:
        return self._mean

    @property
    def variance(self) -> Floats:
        mean = self.mean.reshape(len(self._all), -1)
        formula = np.full(mean.shape, np.nan)
        for group in self._table.groups:
            if group.law.extent is None and group.law.square is not None:
                square = group.law.square(**self._table.own(group, self._values))
                formula[:, group.states] = square - (mean[:, group.states] - group.law.minimum) ** 2
        if all(group.law.extent is not None or group.law.counted for group in self._table.groups):
            tabulated = self._ask(lambda law: law.variance, self._all, _LIMITS[0])
            return self._shaped(np.where(self._table.limited, formula, tabulated))
        return self._settled(lambda law: law.variance, formula)

    def _limit_for(self, durations: Floats) -> int:
        longest = durations.max(initial=1) if self._table.limited.any() else 1
        if longest > MAX_AGES:
            raise ValueError(f"Dwell times are tabulated up to {MAX_AGES:,} steps. Ask for shorter durations.")
        return int(longest) + 1

    def hazard(self, durations: Floats) -> Floats:
        return self._shaped(self._ask(lambda law: law.hazard(durations), self._all, self._limit_for(durations)))

    def survival(self, durations: Floats) -> Floats:
        return self._shaped(self._ask(lambda law: law.survival(durations), self._all, self._limit_for(durations)))

    def tabulated(self, limit: int) -> tuple[Floats, Ints]:
        """The logit hazards (entries, K, D), with the leading axes flattened, and the ages that each state uses."""
        logits, ages, _ = self._table.evaluate(self._values, len(self._all), limit if self._table.limited.any() else 1)
        return logits, ages

    def wear(self, ages: Floats) -> Floats:
        ages = np.broadcast_to(ages, self._lead).ravel()
        logits = [self._table.at_ages(values, ages[some]) for some, values in self._parts()]
        return self._shaped(np.logaddexp(0, np.concatenate(logits)))

    def quantile(self, levels: Floats) -> Floats:
        answers, waiting = np.empty((len(self._all), len(self._table.laws), len(levels))), self._all
        for limit in _LIMITS:
            found = self._ask(lambda law: law.quantile(levels), waiting, limit)
            in_tail = (found >= limit + self._table.waits[:, None]) & self._table.limited[:, None]
            answers[waiting] = np.where(in_tail, np.nan, found)
            if not len(waiting := waiting[in_tail.any(axis=(1, 2))]):
                break
        return self._shaped(answers)
