"""What the marginal likelihood integrates: the posterior as it stands, or with its groups' effects integrated out."""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import logsumexp

from bayes_hmm.arrays import Bools, Floats, Ints
from bayes_hmm.inference.bridge import Density, evaluated
from bayes_hmm.inference.multilevel.integrals import log_weights, modes_among
from bayes_hmm.inference.multilevel.layout import Layout, cheapest_layout
from bayes_hmm.inference.target import Target
from bayes_hmm.running import each

_MOST_SAMPLES, _TRIAL_SAMPLES, _DRAWS_A_DIMENSION = 100, 64, 40


class Posterior(Protocol):
    """An unnormalised posterior in unconstrained coordinates, as `Target` is one."""

    @property
    def periodic(self) -> Bools: ...
    @property
    def is_heavy(self) -> bool: ...
    @property
    def log_constant(self) -> float: ...
    @property
    def constant_se(self) -> float: ...
    @property
    def with_priors(self) -> dict[str, Ints]: ...
    def density(self) -> Density: ...
    def prior(self, x: Floats) -> tuple[float, Floats]: ...
    def log_priors(self, x: Floats) -> Floats: ...
    def permute(self, x: Floats, permutations: Ints) -> Floats: ...
    def smooth(self, x: Floats) -> Floats: ...


class Integrand:
    """A function of the `kept` coordinates, each value of which takes so many `passes` over the data."""

    passes = 1

    def __init__(self, posterior: Posterior) -> None:
        self.posterior, self.kept = posterior, np.arange(len(posterior.periodic))

    def _evaluated(self, x: Floats) -> tuple[Floats, Floats]:
        return evaluated(self.posterior.density(), x, threads=self.posterior.is_heavy)

    def at_draws(self, x: Floats, rng: np.random.Generator) -> Floats:
        """Its logarithm at whole points from the posterior."""
        return self._evaluated(x)[0]

    def at_offers(self, points: Floats, rng: np.random.Generator) -> Floats:
        """Its logarithm at any values of the kept coordinates."""
        return self._evaluated(points)[0]

    def slopes(self, x: Floats) -> Floats | None:
        """The gradients at whole points, if they are known, and the points alone are too few to show its shape."""
        return self._evaluated(x)[1] if len(x) < _DRAWS_A_DIMENSION * x.shape[1] else None

    def whole(self, points: Floats) -> Floats:
        """Values of the kept coordinates, with 0 for any others."""
        x = np.zeros((*points.shape[:-1], len(self.posterior.periodic)))
        x[..., self.kept] = points
        return x

    def anchor(self, x: Floats) -> Floats:
        """A point with the labels that suit this function, given draws (n, size)."""
        return x[0]  # type: ignore[no-any-return]


class WithoutUnits(Integrand):
    """Each unit's effects are integrated out by importance sampling, so that errors do not multiply over the units.

    At a draw, its own effects count as one of the samples. The noise then adds to the error, but gives no bias.
    """

    def __init__(self, layout: Layout, x: Floats, rng: np.random.Generator) -> None:
        self.posterior, self._layout = layout.target, layout
        self.kept = np.setdiff1d(np.arange(layout.size), layout.units.index)
        self._modes = modes_among(layout, [layout.centred(point) for point in x[:: -(-len(x) // 50)]])
        with np.errstate(all="ignore"):
            weights = self._weights(self._modes.point, _TRIAL_SAMPLES, rng, own=False)
            variances = np.exp(logsumexp(2 * weights, axis=0) - 2 * logsumexp(weights, axis=0)) * len(weights) - 1
        self.passes = 1 + int(np.clip(np.nansum(variances), 2, _MOST_SAMPLES))

    def _weights(self, point: Floats, count: int, rng: np.random.Generator, *, own: bool) -> Floats:
        layout, prior = self._layout, self._layout.unit_precision(point)
        proposal = self._modes.proposal(point, prior)
        samples = [proposal.at(proposal.offer(rng)) for _ in range(count - own)] + [
            layout.padded(point, prior, rng)
        ] * own
        return np.array([log_weights(layout, point, prior, proposal, one)[: layout.n_units] for one in samples])

    def _height(self, x: Floats, rng: np.random.Generator, *, own: bool) -> float:
        layout, point, spreads = self._layout, self._layout.centred(x), x[self._layout.spreads]
        found, sd, effects = layout.evaluate(point), layout.sds(spreads)[0], point[layout.top.index[:, 0]]
        top = layout.precision(layout.top, spreads, sd)
        prior = (top.log_det - effects @ top.matrix @ effects) / 2 + np.log(top.sd).sum()
        weights = self._weights(point, self.passes - 1, rng, own=own)
        units = (logsumexp(weights, axis=0) - np.log(len(weights))).sum() - found.units.sum()
        height = found.height + prior + units + (layout.size - len(self.kept)) * np.log(2 * np.pi) / 2
        return float(height) if np.isfinite(height) else -np.inf

    def _heights(self, whole: Callable[[int], Floats], n: int, rng: np.random.Generator, *, own: bool) -> Floats:
        generators = rng.spawn(n)

        def height(number: int) -> float:
            with np.errstate(all="ignore"):
                return self._height(whole(number), generators[number], own=own)

        return np.array(list(each(height, range(n), "Integrating out effects", threads=self.posterior.is_heavy)))

    def at_draws(self, x: Floats, rng: np.random.Generator) -> Floats:
        return self._heights(x.__getitem__, len(x), rng, own=True)

    def at_offers(self, points: Floats, rng: np.random.Generator) -> Floats:
        return self._heights(lambda number: self.whole(points[number]), len(points), rng, own=False)

    def slopes(self, x: Floats) -> None:
        return None

    def anchor(self, x: Floats) -> Floats:
        return self._layout.standardised(self._modes.point)


class Correlated(Integrand):
    """For effects that are correlated, and belong to no units."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout.target)
        self._layout = layout

    @cached_property
    def _effects(self) -> Bools:
        return self._layout.owner[:-1] >= 0

    def _evaluated(self, x: Floats) -> tuple[Floats, Floats]:
        heights, slopes = super()._evaluated(x)
        return heights + (x[:, self._effects] ** 2).sum(axis=1) / 2 + list(map(self._layout.log_prior, x)), slopes

    def slopes(self, x: Floats) -> None:
        return None


def integrand_of(target: Target, x: Floats, rng: np.random.Generator) -> Integrand:
    """For a posterior with these draws (chain, draw, size)."""
    if not target.bound.has_groups or target.bound.with_own_prior:
        return Integrand(target)
    layout = cheapest_layout(target)
    return WithoutUnits(layout, np.concatenate(x), rng) if layout.n_units else Correlated(layout)
