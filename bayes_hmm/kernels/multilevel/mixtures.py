"""A mixture of t distributions for each group. Last axes run over the components, and within them over groups."""

import math

import numpy as np

from bayes_hmm._backend.linking import F2, F3, I1, Out1, Out2, inlined, routine
from bayes_hmm.kernels.multilevel.stacks import times

DEGREES = 12


def log_constant(size: int) -> float:
    """The log density at the centre of a standard t distribution, less that of a standard normal one."""
    return math.lgamma((DEGREES + size) / 2) - math.lgamma(DEGREES / 2) - size / 2 * math.log(DEGREES / 2)


@inlined
def falloff(square: float, size: int) -> float:
    """How its log density changes from the centre to this squared distance."""
    return -(DEGREES + size) / 2 * np.log1p(square / DEGREES)  # type: ignore[no-any-return]


@routine
def placed(means: F2, roots: F3, component: I1, noise: F2) -> Out2:
    """For each group, its component's mean plus the transpose of its inverse root times the noise."""
    size, n = noise.shape
    result = np.empty((size, n))
    for group in range(n):
        at = component[group] * n + group
        if not 0 <= at < means.shape[1] or roots.shape != (size, size, means.shape[1]) or len(means) != size:
            raise ValueError("there is no such component")
        for i in range(size):
            value = means[i, at]
            for j in range(i, size):
                value += roots[j, i, at] * noise[j, group]
            result[i, group] = value
    return result


@routine
def log_density(x: F2, means: F2, precisions: F3, levels: F2) -> Out1:
    """`levels` (components, groups) are the log densities at the means, with the components' shares."""
    (size, n), away = x.shape, np.empty(means.shape)
    if means.shape != (size, levels.size) or levels.shape[1] != n:
        raise ValueError("there must be a mean for each level")
    for i in range(size):
        for component in range(len(levels)):
            for group in range(n):
                away[i, component * n + group] = x[i, group] - means[i, component * n + group]
    pulled, result = times(precisions, away, False), np.full(n, -np.inf)
    for component in range(len(levels)):
        for group in range(n):
            if levels[component, group] > -np.inf:
                square = 0.0
                for i in range(size):
                    square += away[i, component * n + group] * pulled[i, component * n + group]
                result[group] = np.logaddexp(result[group], levels[component, group] + falloff(square, size))
    return result
