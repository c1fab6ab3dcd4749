"""The scaled forward algorithm as one would write it by hand in PyTensor."""

import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from benchmarks.graphs import compile_gradient
from benchmarks.timing import Evaluation, checked_seconds
from benchmarks.workloads import Workload


def forward(initial: TensorVariable, transition: TensorVariable, log_emission: TensorVariable) -> TensorVariable:
    """`log_emission` is `(rows, states)`, or `(rows, sequences, states)` to step all sequences at once."""
    peak = pytensor.gradient.disconnected_grad(log_emission.max(-1, keepdims=True))
    emission = pt.exp(log_emission - peak)

    def step(row: TensorVariable, matrix: TensorVariable, predicted: TensorVariable) -> list[TensorVariable]:
        joint = predicted * row
        total = joint.sum(-1, keepdims=True)
        return [(joint / total) @ matrix, total]

    varying = transition.ndim == 3
    _, totals = pytensor.scan(
        step if varying else lambda row, predicted, matrix: step(row, matrix, predicted),
        sequences=[emission, transition] if varying else [emission],
        outputs_info=[initial * pt.ones_like(emission[0]), None],
        non_sequences=[] if varying else [transition],
        return_updates=False,
    )
    return pt.log(totals).sum() + peak.sum()


def gradient_seconds(workload: Workload, expected: Evaluation) -> float:
    def loglik(initial: TensorVariable, transition: TensorVariable, stacked: TensorVariable) -> TensorVariable:
        if len(workload.y) > 1:
            stacked = stacked.reshape((*workload.y.shape, workload.states)).swapaxes(0, 1)
        return forward(initial, transition, stacked)

    return checked_seconds(compile_gradient(workload, loglik), expected)
