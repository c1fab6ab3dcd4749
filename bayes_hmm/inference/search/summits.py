"""Telling that a climb is about to reach a peak that is already known, so that it need not be finished."""

from dataclasses import replace
from functools import cached_property
from itertools import permutations

import numpy as np

from bayes_hmm.arrays import Floats
from bayes_hmm.inference.optimise import Peak, climb
from bayes_hmm.inference.target import Target

_NEAR, _MISFIT = 3.0, 0.25
"""How far below the peak a point may be, in log density, and by what share of that it may be off the parabola."""
_SLACK = 0.01
"""What a far more patient climb may gain on a peak. More is the sign of a ridge or a saddle, where climbs part ways."""
_MOST_STATES_RELABELLED = 5


class Summit:
    """A peak, with its relabelled copies if there are few."""

    def __init__(self, target: Target, peak: Peak) -> None:
        self.peak, self.symmetry = replace(peak, starts=1), target.symmetry(peak.x)
        self._target, self._copies = target, peak.x[None]
        if self.symmetry.size > 1 and (n_states := self.symmetry.n_states) <= _MOST_STATES_RELABELLED:
            orders = np.array([order for order in permutations(range(n_states)) if self.symmetry.contains(order)])
            self._copies = target.permute(np.tile(peak.x, (len(orders), 1)), orders)

    @cached_property
    def is_sharp(self) -> bool:
        """Whether the peak is a true top, and not merely where a climb gave up."""
        return climb(self._target, self.peak.x, tolerance=1e-7, iterations=30).height < self.peak.height + _SLACK

    def reached(self, x: Floats, height: float, slope: Floats) -> Peak | None:
        """The peak, if the density on the line from x to its nearest copy is a parabola that has its top there.

        A ridge, a saddle or another peak gives the wrong slope at x, or the wrong height half way.
        """
        drop = self.peak.height - height
        if not 0 < drop < _NEAR:
            return None
        ways = self._copies - x
        way = ways[np.argmin(((ways / self._target.per_row) ** 2).sum(axis=1))]
        if not abs(slope @ way / 2 - drop) < _MISFIT * drop:
            return None
        half_way = self.peak.height - self._target.density()(x + way / 2)[0]
        return self.peak if abs(4 * half_way - drop) < _MISFIT * drop else None
