from itertools import groupby, product

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

import bayes_hmm as bh
from bayes_hmm.results.episodes import find_runs

VALUES = dict(initial=[0.5, 0.5], transition=[[0.8, 0.2], [0.3, 0.7]], y_mu=[0, 100], y_sigma=[1, 1])


@given(st.lists(st.lists(st.integers(-1, 2), min_size=1, max_size=12), min_size=1, max_size=4))
def test_runs_are_groups_within_each_sequence(sequences):
    expected, row = [], 0
    for sequence in sequences:
        for state, group in groupby(sequence):
            length = len(list(group))
            expected += [(state, row, length)] * (state >= 0)
            row += length
    starts = np.cumsum([0, *map(len, sequences)])[:-1]
    assert list(zip(*find_runs(np.concatenate(sequences), starts), strict=True)) == expected


def test_episodes_start_at_the_callers_labels_and_are_cut_by_sequences():
    frame = pd.DataFrame({"id": list("ababaab"), "y": [0, 100, 100, 100, 0, 0, 100]}, index=list("tuvwxyz"))
    table = bh.HMM(["low", "high"], {"y": bh.Normal()}, sequence="id").fix(**VALUES).episodes(frame, random_seed=0)
    assert table.drop(columns=["chain", "draw"]).to_numpy().tolist() == [
        ["a", "low", "t", 1, True, False],
        ["a", "high", "v", 1, False, False],
        ["a", "low", "x", 2, False, True],
        ["b", "high", "u", 3, True, True],
    ]


def test_episodes_start_at_times_and_count_skipped_steps():
    days = pd.date_range("2024-01-01", periods=8).delete(2)
    frame = pd.DataFrame({"day": days, "y": [0, 0, 0, 100, 100, 100, 100]})[::-1]
    sticky = VALUES | {"transition": [[1 - 1e-9, 1e-9], [1e-9, 1 - 1e-9]]}
    table = bh.HMM(2, {"y": bh.Normal()}, time="day").fix(frame, **sticky).episodes(frame, random_seed=0)
    assert table["start"].tolist() == [pd.Timestamp("2024-01-01"), pd.Timestamp("2024-01-05")]
    assert table["length"].tolist() == [4, 4]


def test_the_number_of_episodes_has_the_mean_that_enumeration_gives():
    y, transition = np.array([0.2, 0.9, -0.3, 0.6]), np.array(VALUES["transition"])
    paths = np.array(list(product([0, 1], repeat=len(y))))
    weights = transition[paths[:, :-1], paths[:, 1:]].prod(axis=1) * np.exp(-0.5 * ((y - paths) ** 2).sum(axis=1))
    expected = np.average(1 + (np.diff(paths) != 0).sum(axis=1), weights=weights)
    frame = pd.DataFrame({"id": np.repeat(np.arange(5000), len(y)), "y": np.tile(y, 5000)})
    fit = bh.HMM(2, {"y": bh.Normal()}, sequence="id").fix(**VALUES | {"y_mu": [0, 1]})
    assert abs(len(fit.episodes(frame, random_seed=1)) / 5000 - expected) < 0.04
