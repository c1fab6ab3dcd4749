"""A workload's value and gradient as a compiled PyTensor function."""

from collections.abc import Callable

import numpy as np
import pytensor
import pytensor.tensor as pt

from benchmarks.timing import Evaluation, best_seconds
from benchmarks.workloads import Workload


def compile_gradient(workload: Workload, loglik: Callable[..., pt.TensorVariable]) -> Callable[[], Evaluation]:
    """`loglik(initial, *dynamics, log_emission)` gets the sequences concatenated, `(rows, states)`."""
    values = workload.parameters
    inputs = [pt.tensor(shape=value.shape) for value in values]
    mu, sigma, *chain = inputs
    y = pytensor.shared(workload.y.ravel())
    log_emission = -0.5 * ((y[:, None] - mu) / sigma) ** 2 - pt.log(sigma * np.sqrt(2 * np.pi))
    total = loglik(*chain, log_emission).sum()
    function = pytensor.function(inputs, [total, *pt.grad(total, inputs)], trust_input=True)
    return lambda: function(*values)


def measure_gradient(workload: Workload, loglik: Callable[..., pt.TensorVariable]) -> tuple[Evaluation, float]:
    """The numbers that the peers must match, and the seconds they take."""
    evaluate = compile_gradient(workload, loglik)
    return [np.copy(output) for output in evaluate()[:2]], best_seconds(evaluate)
