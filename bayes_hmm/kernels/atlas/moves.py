"""Sweeps of one chain. Each is a Hamiltonian trajectory along the axes of a nearby chart, and then some jumps.

A step drifts by sin(step) and kicks by tan(step / 2). That is exact for a standard normal distribution at any step, and
for a flat one, and it is the usual leapfrog when steps are small.
"""

import numpy as np

from bayes_hmm._backend.calling import call_density
from bayes_hmm._backend.linking import B1, F1, F2, F3, I1, Out1, Out2, inlined, routine
from bayes_hmm.kernels.atlas.charts import Charts, Labels, Room, carry, locate, match_loosely, reorder, room
from bayes_hmm.kernels.markov.paths import pick

DIVERGENT, ROUGH = 1000.0, 5.0
"""An error in energy that ends a trajectory, and one at its start that calls for finer steps."""
FINER, _LEVELS = 3, 4
"""How many times smaller the next size of step is, and how many such sizes there are."""
STATISTICS = ("lp", "energy", "acceptance_rate", "diverging", "jump_rate", "move_rate")
_N_STATISTICS = len(STATISTICS)

Addresses = tuple[int, int]
Phase = tuple[F1, F1, F1]
Moving = tuple[Out1, Out1, Out1]
"""A point, the gradient there, and a momentum."""
Paths = tuple[F2, F1, I1, B1, F2]
"""For each sweep: the momentum, the step, their number, whether it takes a fine chart, and 2 + states uniforms."""
Offers = tuple[F2, I1, B1, F2]
"""For each jump: a point, the chart that it was drawn from, whether to keep the present place, and two uniforms."""
Frames = tuple[F3, F3]
"""For each chart, the matrix from its standard coordinates to the points, and the inverse of that."""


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
    density: Addresses, axes: F2, start: Phase, height: float, step: float, n_steps: int, rough: float, end: Moving
) -> tuple[float, float, bool]:
    """Fills in the end. Gives its height, the energy lost, and whether the way back would start smoothly.

    The loss is -inf if it diverged, and NaN if its own start was rough: an error above that within two steps.
    """
    (x, slope, momentum), drift, kick = end, np.sin(step), np.tan(step / 2)
    _copy(start[0], x)
    _copy(start[1], slope)
    _copy(start[2], momentum)
    energy, gain, before, earlier = _kick(axes, slope, 0.0, momentum) - height, 0.0, 0.0, 0.0
    for done in range(n_steps):
        _kick(axes, slope, kick, momentum)
        for i in range(len(axes)):
            for j in range(len(x)):
                x[j] += drift * momentum[i] * axes[i, j]
        height = call_density(density, x, slope)
        gain, before, earlier = energy + height - _kick(axes, slope, kick, momentum), gain, before
        if done < 2 and rough < DIVERGENT and not abs(gain) < rough:
            return height, np.nan, False
        if not abs(gain) < DIVERGENT:
            return height, -np.inf, False
    return height, gain, max(abs(gain - before), abs(gain - earlier)) < rough


@routine
def _propose(
    density: Addresses, axes: F2, start: Phase, height: float, step: float, n_steps: int, end: Moving, spare: Moving
) -> tuple[float, float, int, bool]:
    """A trajectory with the largest steps whose start is not rough, so that a chain does not stick in a narrow place.

    Gives its end's height, the energy lost, its level of fineness, and whether the way back would choose the same.
    """
    reached, gain, level, returns = height, np.nan, -1, False
    while np.isnan(gain):
        level += 1
        rough, count = ROUGH if level < _LEVELS else np.inf, n_steps * min(level + 1, 2)
        reached, gain, returns = _trajectory(density, axes, start, height, step / FINER**level, count, rough, end)
    for i in range(len(axes)):
        end[2][i] = -end[2][i]
    for coarser in range(level):
        if returns:
            size, count = step / FINER**coarser, min(n_steps * min(coarser + 1, 2), 2)
            returns = np.isnan(_trajectory(density, axes, end, reached, size, count, ROUGH, spare)[1])
    return reached, gain, level, returns


@inlined
def _times(x: F1, matrix: F2, out: Out1) -> None:
    """Adds the product."""
    for i in range(len(x)):
        for j in range(len(out)):
            out[j] += x[i] * matrix[i, j]


@routine
def _same_place(
    labels: Labels, charts: Charts, frames: Frames, x: F1, uniform: float, there: int, end: Out1, space: Room
) -> None:
    """Draw a chart for the point. If that is not the one `there`, `end` gets the same standard coordinates on that."""
    chances, away, z, centres = np.empty(len(charts[2])), np.empty(len(x)), np.empty(len(x)), charts[0]
    locate(labels, charts, x, -1, chances, space)
    here = pick(chances, len(chances), uniform)
    if here != there:
        _copy(x, away)
        carry(labels, charts, here, away, space)
        for i in range(len(x)):
            away[i], z[i], end[i] = away[i] - centres[here, i], 0.0, centres[there, i]
        _times(away, frames[1][here], z)
        _times(z, frames[0][there], end)


@routine
def sweeps(
    density: Addresses, labels: Labels, fine: Charts, fine_axes: F3, frames: Frames, coarse: Charts, coarse_axes: F3,
    start: F1, start_slope: F1, height: float, paths: Paths, offers: Offers, thin: int,
) -> tuple[Out2, Out2, Out2]:  # fmt: skip
    """The point, the gradient and the `STATISTICS` after every `thin` sweeps. Rates are averaged over those.

    A divergence counts only if it also happens with three sizes of finer steps, which a chain there would take.
    """
    (momenta, steps, counts, finely, uniforms), (points, sources, keeping, lots) = paths, offers
    n_kept, n_jumps, n = len(steps) // thin, len(points) // len(steps), len(start)
    kept, kept_slopes, statistics = np.empty((n_kept, n)), np.empty((n_kept, n)), np.zeros((n_kept, _N_STATISTICS))
    x, slope, end, end_slope = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    _copy(start, x)
    _copy(start_slope, slope)
    chances, space = np.empty(max(len(fine_axes), len(coarse_axes))), room(labels)
    momentum, spare = np.empty(n), (np.empty(n), np.empty(n), np.empty(n))
    spoiled = np.empty(len(chances))
    cover = locate(labels, fine, x, -1, chances, space)
    for sweep in range(len(steps)):
        row, charts = statistics[sweep // thin], fine if finely[sweep] else coarse
        locate(labels, charts, x, -1, chances, space)
        _copy(chances, spoiled)
        chart = pick(spoiled, len(charts[2]), uniforms[sweep, 0])
        axes = fine_axes[chart] if finely[sweep] else coarse_axes[chart]
        before = np.log(chances[chart]) + match_loosely(labels, charts, chart, uniforms[sweep, 2:], space)
        reorder(labels, x, False, space)
        reorder(labels, slope, True, space)
        setting, far = (density, axes, (x, slope, momenta[sweep]), height), (end, end_slope, momentum)
        reached, gain, level, returns = _propose(*setting, steps[sweep], counts[sweep], far, spare)
        _copy(momenta[sweep], spare[0])
        row[1] = _kick(axes, slope, 0.0, spare[0]) - height
        row[2] += (level == 0) * np.exp(min(gain, 0.0)) / thin
        if returns:
            locate(labels, charts, end, -1, chances, space)
            after = np.log(chances[chart]) + match_loosely(labels, charts, chart, uniforms[sweep, :0], space)
            if np.log(uniforms[sweep, 1]) < gain + after - before:
                covered = locate(labels, fine, end, -1, chances, space)
                if not np.isnan(covered):
                    x, end, slope, end_slope, height, cover = end, x, end_slope, slope, reached, covered
                    row[5] += 1 / thin
        elif gain == -np.inf and (sweep + 1) % thin == 0:
            for finer in range(1, _LEVELS):
                if gain == -np.inf:
                    size, count = steps[sweep] / FINER ** (level + finer), counts[sweep] * min(level + 1, 2)
                    gain = _trajectory(*setting, size, count * FINER**finer, np.inf, far)[1]
            row[3] = gain == -np.inf
        for jump in range(sweep * n_jumps, (sweep + 1) * n_jumps):
            _copy(points[jump], end)
            if keeping[jump]:
                _same_place(labels, fine, frames, x, lots[jump, 1], sources[jump], end, space)
            covered = locate(labels, fine, end, sources[jump], chances, space)
            if not np.isnan(covered):
                reached = call_density(density, end, end_slope)
                if np.log(lots[jump, 0]) < reached - covered - height + cover:
                    x, end, slope, end_slope, height, cover = end, x, end_slope, slope, reached, covered
                    row[4] += 1 / (thin * n_jumps)
        _copy(x, kept[sweep // thin])
        _copy(slope, kept_slopes[sweep // thin])
        row[0] = height
    return kept, kept_slopes, statistics
