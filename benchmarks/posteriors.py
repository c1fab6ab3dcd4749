"""The efficiency of a sampler. Both environments import this."""

from collections.abc import Iterable, Mapping
from typing import Any

import arviz as az
import numpy as np


def smallest_ess(variables: Iterable[np.ndarray]) -> float:
    """The least bulk ESS of any entry of arrays `(chain, draw, ...)`, leaving out structural constants."""
    entries = np.concatenate([np.reshape(draws, (*draws.shape[:2], -1)) for draws in variables], axis=-1)
    free = entries[..., np.ptp(entries, axis=(0, 1)) > 1e-12]
    return float(az.ess(az.from_dict({"posterior": {"free": free}}), method="bulk")["free"].min())


def unlabelled(draws: Mapping[str, Any]) -> np.ndarray:
    """A normal HMM's means, spreads and chances to stay as (chain, draw, entry), with each draw sorted by the mean."""
    mu, sigma, transition = (np.asarray(draws[name]) for name in ("y_mu", "y_sigma", "transition"))
    by_state = mu, sigma, np.diagonal(transition, axis1=-2, axis2=-1)
    return np.concatenate([np.take_along_axis(values, mu.argsort(axis=-1), -1) for values in by_state], axis=-1)
