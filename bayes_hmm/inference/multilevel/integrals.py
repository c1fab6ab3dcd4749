"""Some groups' effects given their own rows, for each draw of the population: drawn, or integrated out.

Both are importance sampling from the mixture at each unit's modes, which is found once and follows the draws.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from bayes_hmm.arrays import Bools, Floats
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.inference.multilevel.approximation import effects_of
from bayes_hmm.inference.multilevel.layout import Layout, Precision
from bayes_hmm.inference.multilevel.unit_modes import Offer, Proposal, UnitModes, unit_density
from bayes_hmm.inference.target import Target
from bayes_hmm.parameters.layers import Layer
from bayes_hmm.results.draws import Draws, check_size
from bayes_hmm.running import each, one_blas_thread

_CANDIDATES, _FIRST_CANDIDATES, _BATCH = 4, 100, 100
_LEAST_SAMPLES, _SAMPLES_IN_ALL = 16, 4000
_FARTHEST = 30.0
"""In place of an infinite coordinate, such as the log odds of a probability that is fixed at 0."""


@one_blas_thread
def modes_among(layout: Layout, points: Sequence[Floats]) -> UnitModes:
    """The units' modes at a typical one of these centred points. Their mean could lie between two posterior modes."""
    with np.errstate(all="ignore"):
        population = np.array(points)[:, layout.top.index[:, 0]]
        away = (population - np.median(population, axis=0)) / (population.std(axis=0) + 1e-300)
        point = points[int(np.argmin((away**2).sum(axis=1)))]
        if np.isnan(layout.target.by_sequence(layout.standardised(point))[2]).all():
            raise RuntimeError("The likelihood of these groups could not be computed, so neither can their effects.")
        return UnitModes.find(layout, point, [effects_of(layout, point)], np.random.default_rng(0))


def log_weights(layout: Layout, point: Floats, prior: Precision, proposal: Proposal, effects: Floats) -> Floats:
    """Each unit's likelihood times its prior, over the proposal."""
    height = unit_density(layout, point, prior, effects)[0]
    return height + prior.log_det / 2 - proposal.log_density(effects)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class UnitIntegrals:
    """The levels that `local` marks are integrated out. Their values in `draws` play no part unless it is said."""

    draws: Draws
    observed: Observed
    local: Mapping[Layer, Bools]

    @cached_property
    def layout(self) -> Layout:
        bound = self.draws.bound
        assert isinstance(bound, BoundParts)
        bound.require_standard("Integrating out the effects of groups")
        layout = Layout(Target(bound, self.observed), self.local, partial=True)
        check_size(64 * layout.width * layout.sizes[0] * (layout.sizes[0] + len(layout.top.index)), "These groups")
        return layout

    def _point(self, number: int) -> Floats:
        x = self.layout.target.unconstrain(self.draws[number])
        return self.layout.centred(np.nan_to_num(x, posinf=_FARTHEST, neginf=-_FARTHEST))

    @cached_property
    def _modes(self) -> UnitModes:
        with np.errstate(all="ignore"):
            points = [self._point(number) for number in np.unique(np.linspace(0, len(self.draws) - 1, 50).astype(int))]
        return modes_among(self.layout, points)

    def drawn(self) -> Draws:
        """The draws, with those levels' effects drawn given their rows.

        The choice from each draw's candidates includes the choice of the draw before, moved with the population. So
        the draws form a Markov chain, and a few candidates are enough.
        """
        layout, modes, units = self.layout, self._modes, np.arange(self.layout.width)

        def batch(first: int) -> list[Floats]:
            rng, found, offers = np.random.default_rng(first), [], list[Offer]()
            with np.errstate(all="ignore"):
                for number in range(first, min(first + _BATCH, len(self.draws))):
                    prior = layout.unit_precision(point := self._point(number))
                    proposal = modes.proposal(point, prior)
                    offers += [proposal.offer(rng) for _ in range(_CANDIDATES if offers else _FIRST_CANDIDATES)]
                    weights = np.array([log_weights(layout, point, prior, proposal, proposal.at(o)) for o in offers])
                    best = (weights + rng.gumbel(size=weights.shape)).argmax(axis=0)
                    ranks, noises = map(np.array, zip(*offers, strict=True))
                    offers = [Offer(ranks[best, units], noises[best, :, units].T)]
                    found.append(layout.standardised(layout.with_effects(point, proposal.at(offers[0]))))
            return found

        batches = each(batch, range(0, len(self.draws), _BATCH), "Learning new groups", threads=layout.target.is_heavy)
        x, values = np.concatenate(list(batches)).reshape(*self.draws.shape, -1), dict(self.draws.values)
        for layer, chosen in self.local.items():
            for name, z in layer.arrays(x[..., layout.coordinates(layer)]).items():
                values[name] = np.ascontiguousarray(np.where(chosen, z, values[name]))
        return Draws(self.draws.bound, values, self.draws.coords)

    def log_likelihoods(self) -> tuple[Floats, Floats]:
        """Two estimates (chain, draw, sequence), which sum over a unit's sequences to its integrated log-likelihood.

        The first is unbiased for the likelihood. The second counts the draw's own effects among the samples, so if
        those come from the posterior, it is unbiased for the reciprocal, which leaving a unit out needs. Each sequence
        has its log-likelihood at its unit's heaviest mode, and its share by rows of what integrating changes.
        """
        layout, modes, unit = self.layout, self._modes, self.layout.unit_of_sequence
        count, lengths = max(_LEAST_SAMPLES, _SAMPLES_IN_ALL // len(self.draws)), self.observed.records.lengths
        share = lengths / np.bincount(unit + 1, lengths)[unit + 1]
        centre = Offer(np.zeros(layout.width, dtype=np.int64), np.zeros(layout.units.index.shape))

        def both(number: int) -> Floats:
            with np.errstate(all="ignore"):
                rng, prior = np.random.default_rng(number), layout.unit_precision(point := self._point(number))
                proposal = modes.proposal(point, prior)
                heaviest = layout.with_effects(point, proposal.at(centre))
                own = layout.target.by_sequence(layout.standardised(heaviest))[2]
                samples = [layout.padded(point, prior, rng), *(proposal.at(proposal.offer(rng)) for _ in range(count))]
                weights = np.array([log_weights(layout, point, prior, proposal, effects) for effects in samples])
                totals = [logsumexp(some, axis=0) - np.log(len(some)) for some in (weights[1:], weights)]
                own = np.where(np.isnan(own), -np.inf, own)
                gains = np.array(totals) - np.bincount(unit + 1, own, layout.width + 1)[1:]
                return own + share * np.pad(np.where(np.isfinite(gains), gains, 0.0), ((0, 0), (1, 0)))[:, unit + 1]  # type: ignore[no-any-return]

        found = list(each(both, range(len(self.draws)), "Integrating out effects", threads=layout.target.is_heavy))
        fresh, with_own = np.moveaxis(np.array(found), 1, 0).reshape(2, *self.draws.shape, -1)
        return fresh, with_own
