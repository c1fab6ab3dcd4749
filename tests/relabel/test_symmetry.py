import json
import math
import pickle
from dataclasses import asdict
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayes_hmm.relabel import Symmetry, find_symmetry
from bayes_hmm.relabel.solution import Solution


def cycle(n):
    return np.eye(n, dtype=bool) | np.roll(np.eye(n, dtype=bool), 1, axis=1)


def keeps(matrix):
    return lambda p: np.array_equal(matrix[np.ix_(p, p)], matrix)


def members(matrix):
    return [p for p in permutations(range(len(matrix))) if keeps(matrix)(p)]


# Each group is that of a matrix; its zeros are the impossible moves.
MATRICES = {
    "full": np.ones((4, 4)),
    "none": np.triu(np.ones((4, 4))),
    "classes": np.ones((5, 5)) + np.diag([0, 1, 0, 1, 0]),
    "rotations": cycle(5),
    "ring": cycle(5) | cycle(5).T,
    "cycle of pairs": np.kron(np.ones((2, 2)), cycle(3)),
    "alternating priors": cycle(6) + np.diag([0, 1] * 3),
}
each_group = pytest.mark.parametrize("matrix", MATRICES.values(), ids=MATRICES)


@each_group
def test_search_finds_the_whole_group_and_nothing_else(matrix):
    group = find_symmetry(keeps(matrix), matrix > 0)
    assert [p for p in permutations(range(len(matrix))) if group.contains(p)] == members(matrix)
    assert group.size == len(members(matrix))
    assert group.is_trivial == (group.size == 1)
    assert Symmetry(**json.loads(json.dumps(asdict(group)))) == group == pickle.loads(pickle.dumps(group))


@given(st.integers(0, 10**6), st.integers(2, 5))
def test_search_on_random_symmetric_patterns(seed, n):
    rng = np.random.default_rng(seed)
    pattern, shuffle = rng.random((n, n)) < 0.25, rng.permutation(n)
    for _ in range(6):
        pattern |= pattern[np.ix_(shuffle, shuffle)]
    assert find_symmetry(lambda p: True, pattern).size == len(members(pattern))


@each_group
def test_best_ordering_and_ambiguity_match_brute_force(matrix):
    group, n, rng = find_symmetry(keeps(matrix), matrix > 0), len(matrix), np.random.default_rng(0)
    listed = np.array(members(matrix))
    cost = rng.random((50, n, n))
    prices = cost[:, np.arange(n), listed].sum(axis=2)
    np.testing.assert_array_equal(group.best(cost), listed[prices.argmin(axis=1)])
    ranked = np.sort(np.column_stack([prices, np.full(50, np.inf)]), axis=1)
    ambiguity = Solution.in_one_step(group.best(cost), cost).ambiguity(group)
    np.testing.assert_allclose(ambiguity, ranked[:, 0] / ranked[:, 1])

    keys = rng.choice([0.0, 1.0, 2.0, np.inf, np.nan], size=(50, n))
    for row, ordering in zip(keys, group.ordering(keys), strict=True):
        ranks = np.nan_to_num(row, nan=9, posinf=8)
        assert tuple(ranks[ordering]) == min(map(tuple, ranks[listed]))
        assert group.contains(ordering)
        np.testing.assert_array_equal(group.ordering(row[ordering]), np.arange(n))


@each_group
def test_random_members_are_uniform_and_ties_keep_the_identity(matrix):
    group, n = find_symmetry(keeps(matrix), matrix > 0), len(matrix)
    seen, counts = np.unique(group.random(np.random.default_rng(1), 400 * group.size), axis=0, return_counts=True)
    np.testing.assert_array_equal(seen, members(matrix))
    assert np.abs(counts - 400).max() < 80
    np.testing.assert_array_equal(group.best(np.ones((1, n, n))), [np.arange(n)])


@pytest.mark.parametrize(
    ("pattern", "size", "most_calls"), [(np.ones((12, 12)), math.factorial(12), 2), (cycle(12), 12, 1)]
)
def test_twelve_states_take_few_checks(pattern, size, most_calls):
    calls = []
    assert find_symmetry(lambda p: calls.append(p) or True, pattern).size == size
    assert 1 <= len(calls) <= most_calls


def test_a_huge_search_is_capped_and_leaves_a_valid_subgroup():
    calls = []
    assert find_symmetry(lambda p: bool(calls.append(p)), np.eye(12)).is_trivial
    assert len(calls) <= 66 + 100
    triangles = np.kron(np.eye(5), cycle(3))
    group = find_symmetry(lambda p: True, triangles)
    assert group.size >= 3**5
    assert all(map(keeps(triangles), group.random(np.random.default_rng(0), 100)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Symmetry([[0, 1], [1]]), "exactly once"),
        (lambda: Symmetry.full(0), "n_states must be a whole number"),
        (lambda: Symmetry([[0], [1], [2]], [[1, 2, 0]]), "closed under"),
        (lambda: Symmetry([[0, 1], [2]], [[0, 2, 1]]), "onto classes"),
        (lambda: Symmetry.full(2).contains([0, 1, 2]), "of 2 states"),
        (lambda: Symmetry.full(2).best(np.zeros((2, 2))), "shape"),
        (lambda: Symmetry.full(2).best(np.full((1, 2, 2), np.nan)), "finite"),
        (lambda: Symmetry.full(2).ordering([1, 2, 3, 4]), "shape"),
        (lambda: find_symmetry(lambda p: True, np.ones((2, 3))), "square"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
