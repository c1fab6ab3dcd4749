"""Running an autoregression forwards."""

import numpy as np

from bayes_hmm._backend.linking import B1, F1, F2, I1, Out1, routine
from bayes_hmm.kernels.rows import check_path


@routine
def recur(values: F1, new: B1, age: I1, path: I1, coefficients: F2, centre: float) -> Out1:
    """Add its state's lag terms to each value that is `new`. Lags before a sequence's start add nothing."""
    if not len(values) == len(new) == len(age) == len(path):
        raise ValueError("values, new, age and path must have one length")
    check_path(path, len(coefficients))
    y = np.empty(len(values))
    for t in range(len(y)):
        y[t] = values[t]
        for lag in range(min(coefficients.shape[1], age[t], t) if new[t] else 0):
            y[t] += coefficients[path[t], lag] * (y[t - 1 - lag] - centre)
    return y
