"""Sweeps of one chain. Each is a Hamiltonian trajectory along the axes of a nearby chart, and then some jumps.

A step drifts by sin(step) and kicks by tan(step / 2). That is exact for a standard normal distribution at any step, and
for a flat one, and it is the usual leapfrog when steps are small.
"""

import numpy as np

from bayes_hmm._backend.calling import call_density
from bayes_hmm._backend.linking import B1, F1, F2, F3, I1, Out1, Out2, inlined, routine
from bayes_hmm.kernels.atlas.charts import Charts, Labels, locate, match_loosely, reorder, room
from bayes_hmm.kernels.markov.paths import pick

DIVERGENT, FINER = 1000.0, 4
"""An error in energy that ends a trajectory, and how many times smaller the next size of step is."""
STATISTICS = ("lp", "energy", "acceptance_rate", "diverging", "jump_rate", "move_rate")
_N_STATISTICS = len(STATISTICS)

Addresses = tuple[int, int]
Paths = tuple[F2, F1, I1, B1, F2]
"""For each sweep: the momentum, the step, their number, whether it takes a fine chart, and 2 + states uniforms."""
Offers = tuple[F2, I1, F1]
"""For each jump: the point, the chart that it was drawn from, and a uniform number."""


@inlined
def _copy(source: F1, destination: Out1) -> None:
    for i in range(len(source)):
        destination[i] = source[i]


@inlined
def _kick(axes: F2, slope: F1, amount: float, momentum: Out1) -> float:
    """Gives the kinetic energy afterwards."""
    kinetic = 0.0
    for i in range(len(axes)):
        force = 0.0
        for j in range(len(slope)):
            force += axes[i, j] * slope[j]
        momentum[i] += amount * force
        kinetic += momentum[i] ** 2 / 2
    return kinetic


@routine
def _trajectory(
    density: Addresses, axes: F2, start: F1, height: float, start_slope: F1, start_momentum: F1, step: float,
    n_steps: int, x: Out1, slope: Out1,
) -> tuple[float, float, float]:  # fmt: skip
    """Fills in the end and its gradient. Gives its height, the first energy, and the energy lost, or -inf."""
    momentum, drift, kick = start_momentum.copy(), np.sin(step), np.tan(step / 2)
    _copy(start, x)
    _copy(start_slope, slope)
    energy, gain = _kick(axes, slope, 0.0, momentum) - height, 0.0
    for _ in range(n_steps):
        _kick(axes, slope, kick, momentum)
        for i in range(len(axes)):
            for j in range(len(x)):
                x[j] += drift * momentum[i] * axes[i, j]
        height = call_density(density, x, slope)
        gain = energy + height - _kick(axes, slope, kick, momentum)
        if not abs(gain) < DIVERGENT:
            return height, energy, -np.inf
    return height, energy, gain


@routine
def sweeps(
    density: Addresses, labels: Labels, fine: Charts, fine_axes: F3, coarse: Charts, coarse_axes: F3, start: F1,
    start_slope: F1, height: float, paths: Paths, offers: Offers, thin: int,
) -> tuple[Out2, Out2, Out2]:  # fmt: skip
    """The point, the gradient and the `STATISTICS` after every `thin` sweeps. Rates are averaged over those.

    A divergence counts only if it also happens with steps that are `FINER`, and then finer again, as some steps are.
    """
    (momenta, steps, counts, finely, uniforms), (points, sources, thresholds) = paths, offers
    n_kept, n_jumps, n = len(steps) // thin, len(points) // len(steps), len(start)
    kept, kept_slopes, statistics = np.empty((n_kept, n)), np.empty((n_kept, n)), np.zeros((n_kept, _N_STATISTICS))
    x, slope, end, end_slope = start.copy(), start_slope.copy(), np.empty(n), np.empty(n)
    chances, space = np.empty(max(len(fine_axes), len(coarse_axes))), room(labels)
    cover = locate(labels, fine, x, -1, chances, space)
    for sweep in range(len(steps)):
        row, charts = statistics[sweep // thin], fine if finely[sweep] else coarse
        locate(labels, charts, x, -1, chances, space)
        chart = pick(chances.copy(), len(charts[2]), uniforms[sweep, 0])
        axes = fine_axes[chart] if finely[sweep] else coarse_axes[chart]
        before = np.log(chances[chart]) + match_loosely(labels, charts, chart, uniforms[sweep, 2:], space)
        reorder(labels, x, False, space)
        reorder(labels, slope, True, space)
        setting = density, axes, x, height, slope, momenta[sweep]
        reached, row[1], gain = _trajectory(*setting, steps[sweep], counts[sweep], end, end_slope)
        row[2] += np.exp(min(gain, 0.0)) / thin
        if gain > -np.inf:
            locate(labels, charts, end, -1, chances, space)
            after = np.log(chances[chart]) + match_loosely(labels, charts, chart, uniforms[sweep, :0], space)
            if np.log(uniforms[sweep, 1]) < gain + after - before:
                covered = locate(labels, fine, end, -1, chances, space)
                if not np.isnan(covered):
                    x, end, slope, end_slope, height, cover = end, x, end_slope, slope, reached, covered
                    row[5] += 1 / thin
        elif (sweep + 1) % thin == 0:
            row[3] = 1.0
            for finer in (FINER, FINER * FINER):
                if row[3]:
                    gain = _trajectory(*setting, steps[sweep] / finer, counts[sweep] * finer, end, end_slope)[2]
                    row[3] = gain == -np.inf
        for jump in range(sweep * n_jumps, (sweep + 1) * n_jumps):
            covered = locate(labels, fine, points[jump], sources[jump], chances, space)
            if not np.isnan(covered):
                _copy(points[jump], end)
                reached = call_density(density, end, end_slope)
                if np.log(thresholds[jump]) < reached - covered - height + cover:
                    x, end, slope, end_slope, height, cover = end, x, end_slope, slope, reached, covered
                    row[4] += 1 / (thin * n_jumps)
        _copy(x, kept[sweep // thin])
        _copy(slope, kept_slopes[sweep // thin])
        row[0] = height
    return kept, kept_slopes, statistics
