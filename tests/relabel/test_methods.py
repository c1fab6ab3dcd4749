import tracemalloc

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from bayes_hmm.relabel import (
    Symmetry,
    align,
    compose,
    invert,
    permute,
    permute_array,
    permute_labels,
    stephens,
)
from bayes_hmm.relabel.kl import solve_stephens
from bayes_hmm.relabel.matching import solve_ecr, solve_ecr_iterative, solve_order, solve_pivot

ROTATIONS = Symmetry([[0], [1], [2]], [[1, 2, 0], [2, 0, 1]])
FULL = Symmetry.full(3)


def probabilities(n_draws, n_obs, n_states, signal=3.0):
    noise = np.random.default_rng(0).normal(size=(n_draws, n_obs, n_states))
    return softmax(signal * np.eye(n_states)[np.arange(n_obs) % n_states] + noise, axis=2)


def undoes(scramble, permutations):
    return len(np.unique(compose(scramble, permutations), axis=0)) == 1


def test_stephens_and_ecr_reproduce_label_switching(reference):
    frame, spec = reference("stephens")
    p = frame[["p0", "p1", "p2"]].to_numpy().reshape(200, 60, 3)
    for dtype in (np.float64, np.float32):
        np.testing.assert_array_equal(stephens(p.astype(dtype)), spec["stephens"]["permutations"])
    solution = solve_stephens(p)
    assert solution.losses[-1] == pytest.approx(spec["stephens"]["total_kl"], rel=1e-10)

    ecr = solve_ecr(frame["z"].to_numpy().reshape(200, 60), FULL)
    np.testing.assert_array_equal(ecr.permutations, spec["ecr"]["permutations"])
    assert ecr.losses[-1] == 200 * 60 - spec["ecr"]["total_matches_with_pivot"]


@pytest.mark.parametrize("group", [FULL, ROTATIONS, Symmetry([[0, 2], [1, 3]]), Symmetry.full(12)], ids=str)
def test_every_method_undoes_random_switching_within_the_group(group):
    rng, n = np.random.default_rng(1), group.n_states
    scramble = group.random(rng, 40)
    p = permute_array(probabilities(40, 120, n), scramble, 2)
    means = permute_array(rng.normal(np.arange(n), 0.05, (40, n)), scramble, 1)
    for solution in (
        solve_stephens(p, group),
        solve_ecr(p.argmax(axis=2), group),
        solve_ecr_iterative(p.argmax(axis=2), group),
        solve_pivot(means, group),
        solve_order(means, group),
    ):
        assert undoes(scramble, solution.permutations)
        assert all(map(group.contains, solution.permutations))
        assert (np.diff(solution.losses) <= 0).all()


def test_a_switch_outside_the_group_is_not_made():
    p = permute_array(probabilities(10, 30, 3), [[1, 0, 2]] * 3 + [[0, 1, 2]] * 7, 2)
    assert not all(map(ROTATIONS.contains, stephens(p)))
    assert all(map(ROTATIONS.contains, stephens(p, ROTATIONS)))


@pytest.mark.parametrize("others", [[[1, 0]], [[1, 0, 2]], [[1, 2, 0], [2, 0, 1]]])
def test_chains_whose_labels_cancel_exactly_do_not_stall(others):
    n = len(others[0])
    scramble = np.repeat([list(range(n)), *others], 20, axis=0)
    p = permute_array(np.tile(probabilities(20, 300, n), (len(others) + 1, 1, 1)), scramble, 2)
    assert undoes(scramble, stephens(p))
    assert undoes(scramble, solve_ecr_iterative(p.argmax(axis=2), Symmetry.full(n)).permutations)


def test_iterative_ecr_recovers_from_a_poor_pivot():
    labels = probabilities(60, 30, 3, signal=2.0).argmax(axis=2)
    scramble = FULL.random(np.random.default_rng(2), 60)
    labels, pivot = permute_labels(labels, scramble), np.array([0, 1, 2] + [0] * 27)
    assert not undoes(scramble, solve_ecr(labels, FULL, pivot).permutations)
    assert undoes(scramble, solve_ecr_iterative(labels, FULL, pivot).permutations)


def test_pivotal_reordering_does_not_depend_on_units():
    values = np.random.default_rng(0).normal(size=(50, 3, 2))
    rescaled = values * [1e-6, 1e6] + [5, 0]
    np.testing.assert_array_equal(solve_pivot(values, FULL).permutations, solve_pivot(rescaled, FULL).permutations)


def test_align_inverts_a_three_cycle_against_hard_labels():
    p, truth = probabilities(4, 30, 3)[..., [1, 2, 0]], np.eye(3, dtype=int)[np.arange(30) % 3]
    assert align(p, truth).tolist() == [[2, 0, 1]] * 4
    assert align(p[0], truth).tolist() == [2, 0, 1]
    assert align(p[0], truth, Symmetry.none(3)).tolist() == [0, 1, 2]


def test_stephens_does_not_copy_its_input():
    p = probabilities(200, 1000, 3).astype(np.float32)
    stephens(p[:2])
    tracemalloc.start()
    stephens(p)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < p.nbytes / 5


@given(st.integers(0, 10**6), st.integers(1, 5))
def test_permutations_compose_and_invert(seed, n):
    rng = np.random.default_rng(seed)
    a, b = Symmetry.full(n).random(rng, 12).reshape(2, 6, n)
    x, z = rng.random((6, n, 2, n)), rng.integers(n, size=(6, 9), dtype=np.int8)
    once = permute_array(x, a, (1, -1))
    np.testing.assert_array_equal(once[3], x[3][a[3]][..., a[3]])
    np.testing.assert_array_equal(permute_array(once, b, (1, 3)), permute_array(x, compose(a, b), (1, 3)))
    np.testing.assert_array_equal(permute_array(once, invert(a), (1, 3)), x)
    np.testing.assert_array_equal(np.take_along_axis(a, permute_labels(z, a), 1), z)


def test_permute_moves_every_state_axis_and_keeps_the_rest():
    rng, names = np.random.default_rng(0), ["a", "b", "c"]
    draws = xr.Dataset(
        {
            "mu": (("state", "draw", "chain"), rng.random((3, 4, 2)), {"units": "m"}),
            "transition": (("chain", "draw", "from_state", "to_state"), rng.random((2, 4, 3, 3))),
            "other": (("chain", "draw", "term"), rng.random((2, 4, 3))),
        },
        coords={"state": names, "from_state": names},
    )
    permutations = FULL.random(rng, 8).reshape(2, 4, 3)
    permutations[1, 2] = order = [1, 2, 0]
    before = draws.isel(chain=1, draw=2)
    for result in (permute(draws, permutations), permute(draws, order)):
        after = result.isel(chain=1, draw=2)
        np.testing.assert_array_equal(after["mu"], before["mu"].values[order])
        np.testing.assert_array_equal(after["transition"], before["transition"].values[np.ix_(order, order)])
        xr.testing.assert_identical(result["other"], draws["other"])
        assert list(result["state"]) == names
        assert result["mu"].attrs == {"units": "m"}


HALVES = np.full((2, 4, 2), 0.5)
TWO_STATES = xr.Dataset({"mu": (("chain", "draw", "state"), HALVES)})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: stephens(HALVES[0]), "shape"),
        (lambda: stephens(HALVES[:0]), "none empty"),
        (lambda: stephens(HALVES * np.nan), "sum to 1"),
        (lambda: stephens(HALVES + np.array([1, -1])), "non-negative"),
        (lambda: stephens(HALVES.reshape(2, 2, 4)), "last axis"),
        (lambda: stephens(HALVES, FULL), "of 3 states"),
        (lambda: align(HALVES, HALVES[0, :3]), "same rows"),
        (lambda: invert([1, 2]), "every label"),
        (lambda: invert([0.0, 1.0]), "integer"),
        (lambda: permute(TWO_STATES, [0, 1, 2]), "'mu'"),
        (lambda: permute(TWO_STATES, [[0, 1]]), "chain, draw, state"),
        (lambda: permute_array(HALVES, [[0, 1]] * 2, 0), "not an axis"),
        (lambda: solve_ecr([[1, 2, 3]], FULL), "from 0 to 2"),
        (lambda: solve_ecr([[0.5, 1]], FULL), "whole"),
        (lambda: solve_ecr([[0, 1]], FULL, pivot=5), "pivot"),
        (lambda: solve_pivot([[0, 1, np.nan]], FULL), "finite"),
        (lambda: solve_order(np.ones((2, 3, 2)), FULL), "one number"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
