"""The relabelled copies of a point: choosing one of them, and adding up their priors where those differ."""

from itertools import permutations, product

import numpy as np
from scipy.special import logsumexp

from bayes_hmm.arrays import Bools, Floats, Ints
from bayes_hmm.inference.evidence.integrands import Integrand, Posterior
from bayes_hmm.relabel import Symmetry, align
from bayes_hmm.results.labelling import informative_rows
from bayes_hmm.running import each

_REFERENCE_DRAWS, _AT_ONCE = 40, 200
_MOST_COPIES, _NUMBERS_AT_ONCE = 720, 2_000_000


class OneCopy:
    """The points whose state probabilities match the posterior's mean ones best without any relabelling.

    Each point has exactly one copy among them. This serves where relabelling is no linear map of the coordinates.
    """

    def __init__(self, integrand: Integrand, x: Floats, symmetry: Symmetry) -> None:
        self._integrand, self._symmetry, points = integrand, symmetry, np.concatenate(x)
        anchor = self._smooth(integrand.anchor(points)[integrand.kept])
        self._rows = informative_rows(anchor)
        self._reference = anchor[self._rows]
        some = np.array(list(map(self._probabilities, points[:: -(-len(points) // _REFERENCE_DRAWS), integrand.kept])))
        self._reference = np.take_along_axis(some, align(some, self._reference, symmetry)[:, None], axis=2).mean(axis=0)

    def _smooth(self, point: Floats) -> Floats:
        return self._integrand.posterior.smooth(self._integrand.whole(point))

    def _probabilities(self, point: Floats) -> Floats:
        try:
            return self._smooth(point)[self._rows]  # type: ignore[no-any-return]
        except ValueError:  # the data are impossible there, so it counts for nothing in any order
            return self._reference

    def _orders(self, points: Floats) -> Ints:
        def some(first: int) -> Ints:
            p = np.array(list(map(self._probabilities, points[first : first + _AT_ONCE])))
            return align(p, self._reference, self._symmetry)

        found = each(some, range(0, len(points), _AT_ONCE), "Relabelling", threads=self._integrand.posterior.is_heavy)
        return np.concatenate(list(found))

    def holds(self, points: Floats) -> Bools:
        return (self._orders(points) == np.arange(self._symmetry.n_states)).all(axis=1)  # type: ignore[no-any-return]

    def moved_inside(self, x: Floats) -> Floats:
        orders = self._orders(np.concatenate(x)[:, self._integrand.kept])
        return self._integrand.posterior.permute(x, orders.reshape(*x.shape[:2], -1))


class PriorOfCopies:
    """For priors that tell apart states which the likelihood does not: `symmetry` is that of the likelihood alone.

    Every labelling is then a mode, and a fit samples only the heaviest few. They differ by their priors alone.
    """

    def __init__(self, posterior: Posterior, symmetry: Symmetry) -> None:
        if symmetry.size > _MOST_COPIES:
            raise ValueError(
                f"The priors differ between states that are otherwise alike, so each of {symmetry.size:,} labellings "
                f"adds to the marginal likelihood, and the limit is {_MOST_COPIES}. Give all states the same priors."
            )
        self._posterior, self._orders = posterior, np.empty((symmetry.size, symmetry.n_states), dtype=np.int64)
        members, ways = np.concatenate(symmetry.classes), product(symmetry.cosets, *map(permutations, symmetry.classes))
        for order, (coset, *within) in zip(self._orders, ways, strict=True):
            order[members] = np.array(coset)[np.concatenate(within)]

    def log_gain(self, x: Floats) -> Floats:
        """At points (n, size), the logarithm of the copies' mean prior over the point's own."""
        posterior, (n, _), gains = self._posterior, self._orders.shape, []
        for some in np.array_split(x, min(1 + n * x.size // _NUMBERS_AT_ONCE, len(x))) if len(x) else ():
            copies = posterior.permute(np.repeat(some, n, axis=0), np.tile(self._orders, (len(some), 1)))
            priors = np.nan_to_num(posterior.log_priors(copies), nan=-np.inf, neginf=-np.inf).reshape(len(some), n)
            gains.append(logsumexp(priors, axis=1) - np.log(n) - posterior.log_priors(some))
        return np.nan_to_num(np.concatenate([np.zeros(0), *gains]), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
