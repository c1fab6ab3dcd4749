"""The marginal likelihood from posterior draws, by bridge sampling over points without their labels."""

from dataclasses import dataclass
from math import log

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.display import Preformatted
from bayes_hmm.inference.atlas.labels import Labels
from bayes_hmm.inference.bridge import bridged, covering, evaluated
from bayes_hmm.inference.evidence.copies import OneCopy, PriorOfCopies
from bayes_hmm.inference.evidence.integrands import Integrand, Posterior
from bayes_hmm.relabel import Symmetry

MOST_COORDINATES = 1000
_FEWEST_DRAWS, _DRAWS_A_DIMENSION, _LEAST_OVERLAP = 20, 4, 8
_SENSITIVITY_DRAWS = 400


@dataclass(frozen=True, eq=False)
class Evidence(Preformatted):
    """The result of `Fit.marginal_likelihood`: how probable the data are under a model, over its whole prior.

    Between two models of the same data, the difference in `log` is the logarithm of the Bayes factor.

    Attributes
    ----------
    log : float
        The natural logarithm of the marginal likelihood.
    se : float
        The Monte Carlo standard error of `log`.
    prior_sensitivity : pandas.Series
        By parameter, about how much `log` would change if its prior were twice as wide, on the scale on which it is
        sampled: the logarithm of a positive number, or the log odds of a probability. It is the slope at the present
        width, so it says less about larger changes.
    """

    log: float
    se: float
    prior_sensitivity: pd.Series

    def __repr__(self) -> str:
        changes = self.prior_sensitivity
        lines = [f"Log marginal likelihood: {self.log:.2f}, with a Monte Carlo error of {self.se:.2g}"]
        if len(changes):
            lines.append(f"If every prior were twice as wide, it would change by about {changes.sum():+.1f}:")
            lines += [f"  {name:<{max(map(len, changes.index))}}  {change:+.1f}" for name, change in changes.items()]
        return "\n".join(lines)


def evidence(
    integrand: Integrand, x: Floats, symmetry: Symmetry, alike: bool, modes: Ints, work: float, rng: np.random.Generator
) -> Evidence:
    """From relabelled draws (chain, draw, size), and the mode of each. It takes about `work` gradients, or fewer.

    `symmetry` is that of the likelihood, and `alike` says if the priors have it too. The first half of each chain
    shapes the proposal, and only the second meets it.
    """
    posterior, kept = integrand.posterior, integrand.kept
    _require_enough(x, len(kept))
    copies = None if alike else PriorOfCopies(posterior, symmetry)
    sensitivity = _sensitivity(posterior, np.concatenate(x))
    labels, unlabelled = Labels.none(posterior.periodic[kept]), None
    if len(kept) == x.shape[-1] and not symmetry.is_trivial:
        labels = Labels.of(posterior.permute, symmetry, posterior.periodic)
    if not np.isclose(labels.log_copies, log(symmetry.size)):
        labels, unlabelled = Labels.none(posterior.periodic[kept]), OneCopy(integrand, x, symmetry)
        x, modes = unlabelled.moved_inside(x[:, ::2]), modes[:, ::2]  # each costs a further pass
    half = x.shape[1] // 2
    first, of_first = np.concatenate(x[:, :half]), modes[:, :half].ravel()
    shaping = [first[of_first == mode] for mode in np.unique(of_first) if np.sum(of_first == mode) > 3]
    n_points = max(work / integrand.passes, 2 * _FEWEST_DRAWS * len(x))
    met = x[:, half :: max(int(x[..., 0].size / n_points), 1)]
    atlas = covering(
        labels, [(own[:, kept], integrand.slopes(own)) for own in shaping], np.concatenate(met)[:, kept], rng
    )

    def gain(points: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.zeros(len(points)) if copies is None else copies.log_gain(integrand.whole(points))

    def heights_at(points: Floats) -> Floats:
        inside = np.ones(len(points), dtype=bool) if unlabelled is None else unlabelled.holds(points)
        heights = np.full(len(points), -np.inf)
        heights[inside] = integrand.at_offers(points[inside], rng) + gain(points[inside])
        return heights

    heights = integrand.at_draws(flat := np.concatenate(met), rng) + gain(flat[:, kept])
    mass = bridged(heights_at, atlas, met[..., kept], heights.reshape(met.shape[:2]), n_points, rng)
    if not mass.overlap >= _LEAST_OVERLAP:
        raise ValueError(
            "The marginal likelihood cannot be estimated from these draws: they are too few for a posterior of this "
            "shape, or have not converged. Fit again with more draws, or compare models by loo() or kfold()."
        )
    total, se = mass.log + log(symmetry.size) + posterior.log_constant, np.hypot(mass.se, posterior.constant_se)
    return Evidence(float(total), float(se), sensitivity)


def _require_enough(x: Floats, size: int) -> None:
    if size > MOST_COORDINATES:
        raise ValueError(
            f"The marginal likelihood is limited to {MOST_COORDINATES:,} parameters besides the effects of separate "
            f"groups, and this model has {size:,}. Compare models by loo() or kfold()."
        )
    if x.shape[1] < (needed := max(_FEWEST_DRAWS, -(-_DRAWS_A_DIMENSION * size // len(x)))):
        raise ValueError(
            f"The marginal likelihood needs at least {needed} draws a chain, and this fit has {x.shape[1]}."
        )
    if not np.isfinite(x).all():
        raise ValueError(
            "Some draws lie exactly at the end of a parameter's range, such as a probability of 0, so the marginal "
            "likelihood cannot be estimated. Use a prior that is less extreme."
        )


def _sensitivity(posterior: Posterior, x: Floats) -> pd.Series:
    """A prior that is stretched by s about its mode c has the density p(c + (x - c) / s) / s in each coordinate.

    The slope of the log marginal likelihood in log s is the posterior mean of the slope of the logarithm of that.
    """
    x, scale = x[:: -(-len(x) // _SENSITIVITY_DRAWS)], x.std(axis=0)
    start = x[0]

    def loss(z: Floats) -> tuple[float, Floats]:
        height, slope = posterior.prior(start + z * scale)
        return -max(height, -1e10), -slope * scale

    scale = np.maximum(scale, _prior_widths(posterior, start, scale))
    centre = start + scale * minimize(loss, np.zeros(len(scale)), jac=True, method="L-BFGS-B").x
    slopes = -((x - centre) * evaluated(posterior.prior, x, threads=False)[1]).mean(axis=0) - 1
    changes = {name: log(2) * slopes[at].sum() for name, at in posterior.with_priors.items()}
    return pd.Series(changes, dtype=float, name="change")


def _prior_widths(posterior: Posterior, x: Floats, scale: Floats) -> Floats:
    """Roughly, from the prior's curvature, but no more than a hundred times `scale`."""
    step = 0.1 * scale * np.where(np.arange(len(x)) % 2, 1, -1)
    bend = np.abs((posterior.prior(x + step)[1] - posterior.prior(x)[1]) / step)
    return 1 / np.sqrt(bend + (100 * scale) ** -2)  # type: ignore[no-any-return]
