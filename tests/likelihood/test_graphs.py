"""Each `forward` gives the textbook's numbers, and a mode without the kernels runs it to the kernels' results."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy.linalg import expm

from bayes_hmm._backend.lowering import Kernel, Lowered
from bayes_hmm.likelihood import ctmc, ctmc_loglik, hmm, hmm_loglik, hsmm, hsmm_loglik, without_kernels

INITIAL, Q = np.array([0.3, 0.7]), np.array([[-0.4, 0.4], [0.1, -0.1]])
P, EMISSION = expm(Q), np.array([[0.9, 0.2], [0.1, 0.8], [0.5, 0.4]])
LEAVE = 1 - np.diag(P)[:, None]
LIKELIHOOD = INITIAL * EMISSION[0] @ P * EMISSION[1] @ P @ EMISSION[2]


def by_row(array):
    return pt.as_tensor(np.array([array] * 3))


@pytest.mark.parametrize("kind", ["hmm", "ctmc", "hsmm"])
def test_one_chain_in_three_forms_has_the_likelihood_of_the_matrix_product(kind):
    rows, opens = pt.as_tensor(np.log(EMISSION)), pt.as_tensor(np.array([True, False, False]))
    log_initial, log_jump = by_row(np.log(INITIAL)), by_row([[-np.inf, 0], [0, -np.inf]])
    hazards = map(by_row, (np.log(LEAVE), np.log1p(-LEAVE), 0 * LEAVE))
    _, score = {
        "hmm": lambda: hmm.forward(log_initial, by_row(np.log(P)), rows, opens, pt.arange(3)),
        "ctmc": lambda: ctmc.forward(log_initial, by_row(Q), by_row([[1.0]]), by_row([[False]]), rows, opens),
        "hsmm": lambda: hsmm.forward(log_initial[..., None], log_jump, *hazards, rows, opens),
    }[kind]()
    assert score.eval(mode=without_kernels()).sum() == pytest.approx(np.log(LIKELIHOOD), rel=1e-12)


@pytest.mark.parametrize(
    "loglik",
    [
        lambda rows: hmm_loglik(INITIAL, P, rows),
        lambda rows: ctmc_loglik(INITIAL, Q, np.arange(3.0), rows),
        lambda rows: hsmm_loglik(INITIAL, 1 - np.eye(2), np.log(LEAVE / (1 - LEAVE)), rows),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_mode_without_kernels_runs_the_graph(loglik):
    total = loglik(rows := pt.dmatrix()).sum()
    plain = pytensor.function([rows], [total, pt.grad(total, rows)], mode=without_kernels())
    assert not any(isinstance(node.op, Kernel | Lowered) for node in plain.maker.fgraph.apply_nodes)
    value, smoothed = plain(np.log(EMISSION))
    assert value == pytest.approx(np.log(LIKELIHOOD), rel=1e-12)
    np.testing.assert_allclose(smoothed[0], INITIAL * EMISSION[0] * (P * EMISSION[1] @ P @ EMISSION[2]) / LIKELIHOOD)
