"""The efficiency of a sampler. Both environments import this."""

from collections.abc import Iterable

import arviz as az
import numpy as np


def smallest_ess(variables: Iterable[np.ndarray]) -> float:
    """The least bulk ESS of any entry of arrays `(chain, draw, ...)`, leaving out structural constants."""
    entries = np.concatenate([np.reshape(draws, (*draws.shape[:2], -1)) for draws in variables], axis=-1)
    free = entries[..., np.ptp(entries, axis=(0, 1)) > 1e-12]
    return float(az.ess(az.from_dict({"posterior": {"free": free}}), method="bulk")["free"].min())
