"""States that the data do not need are named and not counted, and real ones are left alone."""

import itertools

import numpy as np
import pytest
from scipy import stats

import bayes_hmm as bh
from bayes_hmm.checks.redundancy import SPARE
from tests.support.normal import THREE, by_gibbs, simulate

CHAIN = {"initial": [0.5, 0.3, 0.2], "transition": [[0.6, 0.3, 0.1], [0.2, 0.7, 0.1], [0.3, 0.3, 0.4]]}


def spare(fit):
    return [finding for finding in fit.diagnose() if finding.kind in SPARE]


def by_enumeration(y, means, count):
    """The probability of each value of `count`, a function of the path."""
    shares = np.zeros(4)
    for path in map(np.array, itertools.product(range(3), repeat=len(y))):
        prior = CHAIN["initial"][path[0]] * np.array(CHAIN["transition"])[path[:-1], path[1:]].prod()
        shares[count(path)] += prior * stats.norm.pdf(y, np.array(means)[path]).prod()
    return shares[1:] / shares.sum()


@pytest.mark.parametrize("min_rows", [1, 2])
def test_occupied_states_agree_with_a_sum_over_all_paths(min_rows):
    y, means = np.array([0.2, 1.1, 0.4, 1.9, 0.8, 0.1]), [0, 1, 2]
    found = THREE.fix({"y": y}, **CHAIN, y_mu=means, y_sigma=1).occupied_states(
        distinct=False, min_rows=min_rows, random_seed=0
    )
    assert found.index.tolist() == [1, 2, 3]
    expected = by_enumeration(y, means, lambda path: (np.bincount(path) >= min_rows).sum())
    np.testing.assert_allclose(found, expected, atol=0.04)


def test_a_copy_of_a_state_is_occupied_but_not_distinct():
    y, means = np.array([0.2, -1.1, 0.4, 8.9, 7.8, 0.1]), [0, 0, 8]
    fit = THREE.fix({"y": y}, **CHAIN, y_mu=means, y_sigma=1)
    expected = by_enumeration(y, means, lambda path: len(set(path)))
    assert expected[2] > 0.5
    np.testing.assert_allclose(fit.occupied_states(distinct=False, random_seed=0), expected, atol=0.04)
    np.testing.assert_allclose(fit.occupied_states(random_seed=0), [0, 1, 0])


def test_a_weight_counts_towards_the_rows_of_a_state():
    data = {"y": [0.0, 0, 0, 20], "id": [0, 0, 0, 1], "w": [1, 1, 1, 3]}
    model = bh.HMM(3, {"y": bh.Normal()}, sequence="id", weights="w")
    fit = model.fix(data, **CHAIN, y_mu=[0, 20, 40], y_sigma=1)
    assert [fit.occupied_states(min_rows=rows, random_seed=0).idxmax() for rows in (3, 4)] == [2, 1]


@pytest.mark.parametrize(("rows", "extra"), [(100, 1), (400, 1), (1500, 1), (400, 2)])
def test_the_states_too_many_are_named(rows, extra):
    for seed in range(3):
        fit = by_gibbs(bh.HMM(2 + extra, {"y": bh.Normal()}), simulate([0, 3], rows, seed))
        assert len(spare(fit)) == extra
        assert fit.occupied_states(draws=40, random_seed=0).idxmax() == 2


def test_real_states_that_overlap_or_are_rare_are_not_named():
    rare = simulate([0, 3], 1000)
    rare.loc[[*range(200, 204), *range(700, 704)], "y"] = 7 + np.random.default_rng(0).normal(size=8)
    for states, data in ((2, simulate([0, 0.5], 3000, stay=0.99)), (3, simulate([0, 1.5, 3], 800)), (3, rare)):
        fit = by_gibbs(bh.HMM(states, {"y": bh.Normal()}), data, sweeps=1000)
        assert spare(fit) == []
        assert fit.occupied_states(draws=40, random_seed=0).idxmax() == states


@pytest.mark.parametrize("kind", ["HSMM", "CTHMM"])
def test_the_other_kinds_name_a_copy_and_an_unused_state(kind):
    data = simulate([0, 4], 300).assign(t=np.arange(300))
    model = getattr(bh, kind)(3, {"y": bh.Normal()}, time="t")

    def found(means, entry):
        moves = np.array([[0, 1, entry], [1, 0, entry], [1, 1, 0]])
        jumps = {"jump": moves / moves.sum(axis=1, keepdims=True), "dwell_mu": 9, "dwell_alpha": 1}
        dynamics = jumps if kind == "HSMM" else {"generator": 0.1 * (moves - np.diag(moves.sum(axis=1)))}
        return [f.kind for f in spare(model.fix(data, initial=CHAIN["initial"], y_mu=means, y_sigma=1, **dynamics))]

    assert found([0, 4, 4.1], 1) == ["duplicated_state"]
    assert found([0, 4, 9], 0.01) == ["unused_state"]


def test_states_that_emit_alike_by_design_are_only_noted():
    [finding] = spare(THREE.fix(simulate([0, 4], 300), **CHAIN, y_mu=[0, 4, 4], y_sigma=1))
    assert (finding.kind, finding.problem) == ("duplicated_state", False)


def test_known_states_are_distinct_however_alike_they_emit():
    data = simulate([0, 0.01, 4], 300).rename(columns={"hidden_state": "s"})
    data["s"] = data["s"].where(data.index % 10 == 0)
    fit = bh.HMM(3, {"y": bh.Normal()}, known="s").fix(data, **CHAIN, y_mu=[0, 0.01, 4], y_sigma=1)
    assert spare(fit) == []
    assert fit.occupied_states(random_seed=0)[3] == 1


def test_two_halves_of_a_direction_merge_across_the_end_of_the_circle():
    angles = np.random.default_rng(0).vonmises(np.pi, 2, 600)
    halves = {"angle_mu": [np.pi - 0.2, 0.2 - np.pi], "angle_kappa": 2.1}
    fit = bh.HMM(2, {"angle": bh.VonMises()}).fix(
        {"angle": angles}, initial=[0.5, 0.5], transition=np.full((2, 2), 0.5), **halves
    )
    assert [finding.kind for finding in spare(fit)] == ["duplicated_state"]
