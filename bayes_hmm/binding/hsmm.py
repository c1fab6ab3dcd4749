"""A bound semi-Markov model, which lengthens its age limits wherever states are drawn and not observed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import log_expit

from bayes_hmm.arrays import Bools, Floats, Ints
from bayes_hmm.binding.base import Observed, Values
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.chains.base import HiddenChain
from bayes_hmm.chains.continuous_logs import shares
from bayes_hmm.chains.semi_markov import SemiMarkovChain
from bayes_hmm.data.records import Records
from bayes_hmm.dwell.laws import MAX_AGES
from bayes_hmm.dynamics.base import CYCLE_LENGTHS
from bayes_hmm.dynamics.semi_markov import FIRST_AGES, LIMITS, SemiMarkovDynamics

MAX_HAZARDS = 20_000_000
_RARE = 1e-4
"""The expected number of drawn episodes that may outlast a limit."""
_NEGLIGIBLE = 1e-7


@dataclass(frozen=True)
class ObservedEpisodes(Observed):
    """An episode may go on for `unseen` steps in a row with no data to show it, and `horizon` ages past the data are
    asked about. Sequences that are `open_ended` go on, as in a forecast, whatever the model says of their end.
    """

    unseen: int = 0
    horizon: int = 0
    open_ended: bool = False


def with_limits(observed: Any, limits: Ints) -> Any:
    return replace(observed, inputs=observed.inputs | {LIMITS: limits})


class BoundHSMM(BoundParts):
    dynamics: SemiMarkovDynamics

    def observe(self, records: Records, new: Bools | None = None) -> ObservedEpisodes:
        observed = super().observe(records, new)
        blank = [np.isnan(y).reshape(len(y), -1).all(axis=1) for y in observed.values.values()]
        borders = np.union1d(np.flatnonzero(~np.all(blank, axis=0)), records.starts)
        return ObservedEpisodes(**vars(observed), unseen=np.diff(borders, append=records.n_rows).max() - 1)

    def extend(self, observed: Observed, steps: int | None, future: Any) -> tuple[Observed, Ints]:
        extended, rows = super().extend(observed, steps, future)
        return replace(with_limits(extended, observed.inputs[LIMITS]), open_ended=True), rows

    def exact_limit(self, observed: Any) -> float:
        """The limit from which a larger one changes nothing, if there is one."""
        dynamics = self.dynamics
        means_kept = all(law is None or law.extent or law.mean for law in dynamics.table.laws)
        sees_tail = dynamics.start == "equilibrium" and (dynamics.varying_hazards or not means_kept)
        if sees_tail or dynamics.starts_in_cycle:
            return np.inf
        first_age = np.max(observed.inputs.get(FIRST_AGES, 1))
        return int(first_age + observed.records.lengths.max() + observed.horizon)

    def largest_limit(self, observed: Observed) -> int:
        """The largest limit that is of use, and that memory allows."""
        varying = self.dynamics.varying_hazards
        n_entries = len(observed.inputs[f"{varying[0]}_entries"]) if varying else 1
        n_entries = max(n_entries, observed.inputs.get(CYCLE_LENGTHS, [1])[0])
        return int(min(self.exact_limit(observed), MAX_AGES, max(MAX_HAZARDS // (n_entries * len(self.states)), 2)))

    def too_long(self, observed: Observed) -> ValueError:
        fewer = "round the dwell covariates so that fewer rows differ, " if self.dynamics.varying_hazards else ""
        return ValueError(
            f"Episodes are too long: they need more than {self.largest_limit(observed):,} ages. The limits are "
            f"{MAX_AGES:,} ages and {MAX_HAZARDS:,} hazards in all. Use a longer step, {fewer}or a distribution "
            "with a geometric tail or a maximum."
        )

    def at_limits(self, draw: Values, observed: Any, limits: Ints) -> tuple[SemiMarkovChain, Floats]:
        """As `evaluate`, with just these limits, or the largest."""
        chain: Any
        chain, log_emission = super().evaluate(
            draw, with_limits(observed, limits.clip(max=self.largest_limit(observed)))
        )
        start, _ = chain.edges
        return replace(chain, edges=np.array([start, 0])) if observed.open_ended else chain, log_emission

    def evaluate(self, draw: Values, observed: Any) -> tuple[HiddenChain, Floats]:
        return self._covering(draw, observed, observed.unseen)

    def _covering(self, draw: Values, observed: Observed, unseen: float) -> tuple[SemiMarkovChain, Floats]:
        """With limits that are longer by `unseen`, or else so long that hardly an episode outlasts them."""
        base, limited = observed.inputs[LIMITS], self.dynamics.table.limited
        most = np.minimum(base + unseen, self.exact_limit(observed))
        limits = np.minimum(2 * base, most).astype(np.int64)
        chain, log_emission = self.at_limits(draw, observed, limits)
        least, largest = chain.ages, self.largest_limit(observed)
        while limited.any() and (limits < most).any():
            rare = _outlasting(chain) < _RARE
            if rare[np.arange(len(rare)), chain.ages - 1][limited].all():
                enough = np.maximum(rare.argmax(axis=1) + 1, least)
                return replace(chain, ages=np.where(limited, np.minimum(enough, chain.ages), least)), log_emission
            if limits.min() >= largest:
                raise self.too_long(observed)
            limits = np.minimum(4 * limits, most).astype(np.int64)
            chain = self.at_limits(draw, observed, limits)[0]
        return chain, log_emission

    def replicate(
        self, draw: Values, observed: Observed, rng: np.random.Generator, *, chain: HiddenChain | None = None,
        new: Bools | None = None,
    ) -> tuple[Observed, Ints]:  # fmt: skip
        """The path follows the whole distribution, and the replicate's limits grow to suit its longest episodes."""
        whole = self._covering(draw, observed, np.inf)[0]
        replicate, path = super().replicate(draw, observed, rng, chain=whole, new=new)
        opens = np.flatnonzero((np.diff(path, prepend=-1) != 0) | (observed.records.age == 0))
        longest = np.zeros(len(self.states), dtype=np.int64)
        np.maximum.at(longest, path[opens], np.diff(opens, append=len(path)) + 1)
        needed = longest[self.ranked(whole)] if self.dynamics.table.limited.any() else 0
        return with_limits(replicate, np.maximum(observed.inputs[LIMITS], needed)), path

    def with_enough_ages(self, run: Callable[..., Floats], observed: Any, limit: int) -> tuple[Floats, int]:
        """The limit doubles until its last age, which lumps all older ones, holds a negligible share of each state."""
        table = self.dynamics.table
        if not len(states := np.flatnonzero(table.limited)):
            return super().with_enough_ages(run, observed, limit)
        observed = replace(observed, horizon=MAX_AGES)
        limit = limit or 2 * int(observed.inputs[LIMITS].max())
        while limit <= self.largest_limit(observed):
            weights = run(partial(self.at_limits, observed=observed, limits=np.full(len(states), limit)))
            if shares(weights)[:, :, states, table.waits[states] + limit - 1].mean(axis=0).max() < _NEGLIGIBLE:
                return weights, limit
            limit *= 2
        raise self.too_long(observed)

    def mean_dwells(self, chain: SemiMarkovChain) -> Floats:
        """Each state's mean dwell, averaged over the distinct rows of its covariates."""
        return np.array([_survival(chain, k)[1].mean() for k in range(len(self.states))])

    def ranked(self, chain: SemiMarkovChain) -> Ints:
        """The states that the limits go to, in turn."""
        limited = np.flatnonzero(self.dynamics.table.limited)
        return limited[np.argsort(self.mean_dwells(chain)[limited])]


def _survival(chain: SemiMarkovChain, state: int) -> tuple[Floats, Floats]:
    """P(D >= d) as (entries, ages), and E[D] as (entries, 1)."""
    logits = chain.logit_hazard[:, state, : chain.ages[state]]
    stays = log_expit(-logits)
    reach = np.exp(np.cumsum(np.pad(stays[:, :-1], ((0, 0), (1, 0))), axis=1))
    return reach, reach.sum(axis=1, keepdims=True) + reach[:, -1:] * np.exp(np.minimum(-logits[:, -1:], 300))


def _outlasting(chain: SemiMarkovChain) -> Floats:
    """How many episodes would reach each age (state, age) if the sequences spent all their rows in that state."""
    counts = np.zeros(chain.logit_hazard.shape[1:])
    for state, n_ages in enumerate(chain.ages):
        reach, mean = _survival(chain, state)
        at_start = 1 - (np.cumsum(reach, axis=1) - reach) / mean
        expected = chain.lengths.sum() * reach / mean + len(chain.lengths) * np.maximum(at_start, reach)
        counts[state, :n_ages] = expected.mean(axis=0)
    return counts
