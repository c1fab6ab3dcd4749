"""Several sequence columns must give what one column of pasted ids gives."""

import datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import bayes_hmm as bh
from bayes_hmm.data.ids import as_label, read_ids

IDS = ["person", "day"]
EMISSIONS = {"count": bh.Poisson()}
KINDS = {
    bh.HMM: {"transition": [[0.9, 0.1], [0.2, 0.8]]},
    bh.HSMM: {"dwell_mu": [3, 5], "dwell_alpha": 2},
    bh.CTHMM: {"generator": [[-0.3, 0.3], [0.5, -0.5]]},
}
LABELS = ["ann, 2", "ann, 10", "bob, 2", "cy, 1", "cy, 2"]


def diary():
    rows = [(person, int(day), t) for person, day in (label.split(", ") for label in LABELS) for t in range(8)]
    frame = pd.DataFrame(rows, columns=[*IDS, "t"])
    frame["pasted"] = pd.Categorical(np.repeat(LABELS, 8), LABELS)
    frame["count"] = np.random.default_rng(1).poisson(np.tile([1, 1, 1, 6, 6, 6, 1, 1], 5))
    return frame.assign(w=np.repeat([2, 1, 3, 1, 2], 8), x=np.repeat([0.0, 0, 1, 2, 2], 8)).sample(
        frac=1, random_state=1
    )


def fixed(kind=bh.HMM, sequence=IDS, data=None, **options):
    values = KINDS[kind] | {"count_mu": [1, 6]} | ({} if "initial" in options else {"initial": [0.6, 0.4]})
    return kind(2, EMISSIONS, sequence=sequence, time="t", **options).fix(diary() if data is None else data, **values)


def assert_same(ours, theirs):
    if isinstance(ours, pd.DataFrame):
        assert (ours["person"] + ", " + ours["day"].astype(str) == ours["sequence"]).all()
        pd.testing.assert_frame_equal(ours.drop(columns=IDS), theirs)
    else:
        if "sequence" in ours.dims:
            assert [f"{p}, {d}" for p, d in zip(ours["person"].values, ours["day"].values, strict=True)] == LABELS
        xr.testing.assert_allclose(ours.drop_vars(IDS, errors="ignore"), theirs)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("weights", [None, "w"])
def test_results_are_those_of_pasted_ids(kind, weights):
    ours, theirs = (fixed(kind, sequence, weights=weights) for sequence in (IDS, "pasted"))
    calls = [
        lambda fit: fit.log_likelihood(),
        lambda fit: fit.smooth(),
        lambda fit: fit.path_probability(fit.viterbi()),
        lambda fit: fit.time_budget(),
        lambda fit: fit.forecast(future={"t": [8, 9]}, random_seed=1),
        lambda fit: fit.sample_jumps(random_seed=1) if kind is bh.CTHMM else fit.episodes(random_seed=1),
    ]
    for call in calls + [lambda fit: fit.smooth_at([0.5, 2.5])] * (kind is bh.CTHMM):
        assert_same(call(ours), call(theirs))
    for check in ("check_durations", "check_observations", "check_transitions"):
        assert len({repr(getattr(fit, check)(draws=20, random_seed=1)) for fit in (ours, theirs)}) == 1
    assert ours.log_likelihood().groupby("person").sum()["person"].values.tolist() == ["ann", "bob", "cy"]
    np.testing.assert_allclose(ours.time_budget(IDS)["time"].sum(), theirs.time_budget()["time"].sum())


@given(
    st.lists(st.tuples(*[st.sampled_from(["a", "b", "a, b", "b, a", "1", "10"])] * 2, st.integers(0, 11)), min_size=1)
)
def test_ids_are_the_groups_of_pandas(rows):
    frame = pd.DataFrame(rows)
    ids = read_ids(frame, [0, 1, 2])
    np.testing.assert_array_equal(ids.codes, frame.groupby([0, 1, 2]).ngroup())
    assert ids.labels[ids.codes].tolist() == [as_label(row, 3) for row in rows]
    assert list(ids.parts.iloc[ids.codes].itertuples(index=False, name=None)) == rows


def test_a_label_does_not_depend_on_how_its_values_are_stored():
    days = ["2024-03-01", datetime.date(2024, 3, 1), pd.Timestamp("2024-03-01", tz="Europe/Oslo")]
    for day, number in zip([*days, np.datetime64("2024-03-01T00:00")], [7, 7.0, " 7", "7.0"], strict=True):
        assert read_ids(pd.DataFrame({"n": [number], "day": [day]}), ["n", "day"]).labels.tolist() == ["7, 2024-03-01"]
        assert as_label((number, day), 2) == "7, 2024-03-01"


def test_other_containers_and_a_list_of_one():
    expected, frame = fixed().log_likelihood(), diary()
    xr.testing.assert_identical(fixed(data=frame.set_index(IDS)).log_likelihood(), expected)
    one = [fixed(sequence=sequence, data=frame[frame.day == 2]).log_likelihood() for sequence in (["person"], "person")]
    xr.testing.assert_identical(*one)
    cube = xr.Dataset({"count": (("person", "day", "hour"), np.arange(12).reshape(2, 2, 3))})
    model = bh.HMM(2, EMISSIONS, sequence=IDS).fix(initial=[0.6, 0.4], count_mu=[1, 6], **KINDS[bh.HMM])
    assert model.log_likelihood(cube).sizes["sequence"] == 4


def test_a_column_named_like_a_dimension_gets_another_name():
    fit = fixed(sequence=["state", "step"], data=diary().rename(columns={"person": "state", "day": "step"}))
    assert fit.forecast(1)["step_value"].values.tolist() == [2, 10, 2, 1, 2]
    assert set(fit.episodes()["state_value"]) == {"ann", "bob", "cy"}


def test_future_names_sequences_by_all_or_some_of_the_columns():
    values = {"initial": [0.6, 0.4], "count_mu": [1, 6], "count_mu_coef": [[0.3], [0.5]], **KINDS[bh.HMM]}
    ours, theirs = (
        bh.HMM(2, {"count": bh.Poisson(mu="~ x")}, sequence=sequence, time="t").fix(diary(), **values)
        for sequence in (IDS, "pasted")
    )
    future = diary().query("t == 0").assign(x=lambda frame: 5 - 2 * frame.x)
    expected = theirs.forecast(future=future[["pasted", "x"]], random_seed=1)
    assert_same(ours.forecast(future=future[[*IDS, "x"]].astype({"day": float}), random_seed=1), expected)
    assert_same(ours.forecast(future=future[["person", "x"]].drop_duplicates(), random_seed=1), expected)
    with pytest.raises(bh.DataError, match=r"'bob, 10' is not one of.*no history"):
        ours.forecast(future={"person": ["bob"], "day": [10], "x": [0]})


@pytest.mark.parametrize("kind", KINDS)
def test_online_follows_each_combination(kind):
    fit, frame = fixed(kind), diary().sort_values("t")
    online, expected = fit.online(frame[(frame.t < 6) & (frame.person != "cy")]), fit.filter()
    for label, row in frame[(frame.t >= 6) | (frame.person == "cy")].iterrows():
        found = online.update(dict(row) | {"day": float(row.day) if row.t % 2 else row.day})
        np.testing.assert_allclose(found, expected.sel(obs=label), atol=1e-6)
    online.forget(("ann", 10))
    online.forget("bob, 2")
    with pytest.raises(bh.DataError, match=r"not following a sequence \('ann', 10\)"):
        online.forget(("ann", 10))
    with pytest.raises(bh.DataError, match=r"'day'.*names no sequence"):
        online.update({"person": "ann", "day": None, "t": 9, "count": 1})


def test_simulated_data_have_every_column_and_copies_keep_their_person():
    assert fixed().simulate([3, 2]).groupby(IDS).size().tolist() == [3, 2]
    fit = fixed(weights="w")
    copies = fit.simulate(like=diary(), random_seed=1)
    assert copies.groupby("person")["day"].nunique().tolist() == [3, 3, 3]
    assert fit.log_likelihood(copies)["sequence"].values.tolist()[:3] == ["ann, 2#1", "ann, 2#2", "ann, 10#1"]


def test_first_states_by_sequence():
    shares = dict(zip(LABELS, np.column_stack([np.arange(5) / 5, 1 - np.arange(5) / 5]).tolist(), strict=True))
    index = pd.MultiIndex.from_tuples([(person, int(day)) for person, day in (s.split(", ") for s in LABELS)])
    theirs = fixed(bh.CTHMM, "pasted", initial=shares)
    for initial in (shares, dict(zip(index, shares.values(), strict=True)), pd.DataFrame(shares.values(), index)):
        ours = fixed(bh.CTHMM, initial=initial)
        assert_same(ours.log_likelihood(), theirs.log_likelihood())
    xr.testing.assert_allclose(*(fit.time_in_states(2, start="population", over=diary()) for fit in (ours, theirs)))


def test_plots_choose_sequences_by_label_or_tuple():
    def ticks(sequences):
        figure = fixed().plot(panels="probabilities", sequences=sequences)
        return [tick.get_text() for tick in figure.axes[0].get_xticklabels()]

    assert ticks([("ann", 10), "cy, 1"]) == ticks(("ann, 10", "cy, 1")) == ["ann, 10", "cy, 1"]
    assert ticks(("ann", 10)) == ticks("ann, 10")
    with pytest.raises(ValueError, match="'bob, 10' is not one of"):
        ticks([("bob", 10)])


@pytest.mark.filterwarnings("ignore::bayes_hmm.FitWarning")
def test_groups_pooling_and_saving(tmp_path):
    frame = diary().assign(day=lambda d: pd.Timestamp("2024-03-01", tz="Europe/Oslo") + pd.to_timedelta(d.day, "D"))
    model = bh.HMM(2, {"count": bh.Poisson(mu="~ x + (1 | person) + (1 | day)")}, sequence=IDS, time="t")
    options = {"draws": 20, "tune": 50, "chains": 2, "starts": 2, "random_seed": 1, "progressbar": False}
    fits = [model.fit(frame.assign(x=frame.x + shift * frame.w), **options) for shift in (0, 0.1)]
    assert any(list(index) == ["ann", "bob", "cy"] for index in fits[0].posterior.indexes.values())
    for fit in (fits[0], bh.pool(fits)):
        fit.save(tmp_path / "fit.nc")
        loaded = bh.load(tmp_path / "fit.nc")
        assert loaded.model.sequence == IDS
        xr.testing.assert_identical(loaded.log_likelihood(), fit.log_likelihood())
        xr.testing.assert_identical(loaded.idata, fit.idata)
        assert loaded.forecast(1, random_seed=1)["sequence"].values[0] == "ann, 2024-03-03"
    assert fits[0].idata["log_likelihood"]["sequence"].values[0] == "ann, 2024-03-03"


def test_errors_name_the_column_and_the_sequence():
    frame = diary().sort_index()
    cases = {
        "There is no column 'day'": frame.drop(columns="day"),
        "Column 'day', row 9: nan names no sequence": frame.assign(day=frame.day.mask(frame.index == 9)),
        "Column 'person' has.*'Ann', 'ann'": frame.assign(person=frame.person.mask(frame.index == 0, "Ann")),
        "weights 1 and 4 for sequence ann, 10": frame.assign(w=frame.w.mask(frame.index == 9, 4)),
        "two sequences the label 'a, 2'": frame.assign(person=pd.Categorical(np.repeat(["a", "b", "a.", "c", "d"], 8))),
    }
    for message, data in cases.items():
        with pytest.raises(bh.DataError, match=message):
            fixed(data=data, weights="w")
    with pytest.raises(bh.DataError, match=r"give a list: sequence=\['person', 'day'\]"):
        fixed(sequence=tuple(IDS))
    with pytest.raises(ValueError, match="weights must be a column of its own"):
        fixed(weights="day")
