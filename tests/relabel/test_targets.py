"""Aligning to a target with another number of states."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayes_hmm as bh
from bayes_hmm.relabel import Symmetry, align, counterparts
from tests.support.normal import THREE, TWO

RARE = np.where(np.arange(200) % 20 == 0, 0.4, 0.03)
TARGET = np.column_stack([1 - RARE, RARE])
SPLIT = np.column_stack([RARE, 0.45 * (1 - RARE), 0.55 * (1 - RARE)])


def test_a_faint_rare_state_keeps_its_label_when_the_common_one_is_split():
    assert counterparts(SPLIT, TARGET).tolist() == [1, -1, 0]
    assert align(SPLIT, TARGET).tolist() == [2, 0, 1]
    assert counterparts(TARGET, SPLIT).tolist() == [2, 0]
    assert align(TARGET, SPLIT).tolist() == [1, 0]


def test_each_draw_is_put_back_with_its_spare_states_last_and_the_largest_first():
    p = np.column_stack([0.7 * (1 - RARE), RARE, 0.2 * (1 - RARE), 0.1 * (1 - RARE)])
    orders = Symmetry.full(4).random(np.random.default_rng(0), 20)
    assert (align(np.array([p[:, order] for order in orders]), TARGET) == np.argsort(orders)).all()


def test_a_state_that_cannot_move_keeps_its_place():
    assert align(SPLIT, TARGET, Symmetry([[0], [1, 2]])).tolist() == [0, 2, 1]


def test_a_single_state_is_matched_with_the_largest():
    assert counterparts(SPLIT, np.ones((200, 1))).tolist() == [-1, -1, 0]
    assert counterparts(np.ones((200, 1)), SPLIT).tolist() == [2]


@pytest.mark.parametrize("kind", ["HMM", "HSMM"])
def test_fits_are_aligned_across_numbers_of_states_and_kinds(kind):
    if kind == "HMM":
        two = TWO.fix(initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.1, 0.9]], y_mu=[4, 0], y_sigma=1)
    else:
        two = bh.HSMM(2, {"y": bh.Normal()}).fix(initial=[0.5, 0.5], dwell_mu=9, dwell_alpha=5, y_mu=[4, 0], y_sigma=1)
    data = two.simulate(200, random_seed=1)
    chain = {"initial": np.ones(3) / 3, "transition": 0.05 + 0.85 * np.eye(3), "y_sigma": 1}
    assert_allclose(THREE.fix(data, **chain, y_mu=[0, 9, 4]).align(two).posterior["y_mu"].squeeze(), [4, 0, 9])
    fitted = two.model.fix(data, **{name: two.posterior[name].values[0, 0] for name in two.priors})
    assert_allclose(fitted.align(THREE.fix(**chain, y_mu=[0, 9, 4])).posterior["y_mu"].squeeze(), [0, 4])
