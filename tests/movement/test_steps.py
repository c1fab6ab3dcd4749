import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.spatial.transform import Rotation

import bayes_hmm as bh

NAN, PI, DEGREE = np.nan, np.pi, 6371.0088 * np.pi / 180
SEEDS = st.integers(0, 10**6)
HOURS = pd.date_range("2024-03-30 20:00", periods=12, freq="h", tz="Europe/Oslo")


def flat(data, **options):
    return bh.steps_and_angles(data, x="x", y="y", **options)


def globe(*points):
    return bh.steps_and_angles(np.array(points, dtype=float), longitude="lon", latitude="lat")


def walk(times):
    return pd.DataFrame({"t": times, "x": np.arange(len(times)) ** 2, "y": np.arange(len(times)) % 3})


def assert_same_angles(ours, theirs, atol=1e-9):
    assert_allclose(np.exp(1j * np.asarray(ours)), np.exp(1j * np.asarray(theirs)), atol=atol)


def test_elk_have_the_steps_and_angles_of_movehmm(reference):
    elk = reference("elk")[0].rename(columns={"easting_km": "x", "northing_km": "y", "angle": "theirs"})
    ours = flat(elk, sequence="id")
    assert_allclose(ours["step"], ours["step_km"], atol=1e-9)
    assert_allclose(ours["angle"], ours["theirs"], atol=1e-8)
    assert (ours["step"] == 0).sum() == 1


def test_left_is_positive_and_a_stop_has_no_angles():
    found = flat({"x": [0, 1, 1, 2, 1, 1, 1, 1], "y": [0, 0, 1, 1, 1, 1, 3, 6]})
    assert_array_equal(found["step"], [1, 1, 1, 1, 0, 2, 3, NAN])
    assert_array_equal(found["angle"], [NAN, PI / 2, -PI / 2, PI, NAN, NAN, 0, NAN])


def test_closed_forms_on_the_sphere():
    octant = globe((0, 0), (90, 0), (33, 90), (0, 0), (90, 0))
    assert_allclose(octant["step"], [90 * DEGREE] * 4 + [NAN])
    assert_allclose(octant["angle"], [NAN, *[PI / 2] * 3, NAN])
    for straight in ([(179, 0), (-179, 0), (183, 0)], [(10, 87), (10, 89), (-170, 89)]):
        assert_allclose(globe(*straight).loc[1, ["step", "angle"]], [2 * DEGREE, 0], atol=1e-9)
    parallel = globe((0, 60), (20, 60), (40, 60)).loc[1]  # Napier's rules, in half of the triangle with the pole
    assert parallel["step"] == pytest.approx(2 * np.degrees(np.arcsin(0.5 * np.sin(np.radians(10)))) * DEGREE)
    assert parallel["angle"] == pytest.approx(2 * np.arctan(np.sin(np.radians(60)) * np.tan(np.radians(10))))
    assert globe((5, 50), (5, 50 + 1e-6))["step"][0] == pytest.approx(1e-6 * DEGREE, rel=1e-6)
    assert globe((5, 50), (5.01, 50.02), (5, 50))["angle"][1] == PI
    still = globe((179, 5), (180, 5), (-180, 5), (0, 90), (77, 90), (0, 0))
    assert (still["step"] == 0).tolist() == [False, True, False, True, False, False]
    assert still["angle"].isna().all()


@given(SEEDS)
def test_a_walk_on_the_globe_gives_back_its_steps_and_turns(seed):
    rng = np.random.default_rng(seed)
    arcs, turns = 10 ** rng.uniform(-5, 0.4, 12), rng.uniform(-PI, PI, 12)
    pose, places = Rotation.random(rng=rng), []  # the walker's x points up, y ahead and z to the left
    for arc, turn in zip(arcs, turns, strict=True):
        places.append(pose.apply([1, 0, 0]))
        pose = pose * Rotation.from_rotvec([turn, 0, 0]) * Rotation.from_rotvec([0, 0, arc])
    x, y, z = np.transpose(places)
    found = globe(*np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]).T)
    assert_allclose(found["step"][:-1], np.degrees(arcs[:-1]) * DEGREE, rtol=1e-8)
    assert_same_angles(found["angle"][1:-1], turns[1:-1], 1e-8)


@given(SEEDS)
def test_untidy_fixes_give_what_remains_of_the_true_walks(seed):
    rng, n = np.random.default_rng(seed), 30
    tables, steps, angles = [], [], []
    for animal in "ab":
        lengths, turns = rng.gamma(2, size=n), rng.uniform(-PI, PI, n)
        places = np.append(0, (lengths * np.exp(1j * turns.cumsum())).cumsum()[:-1])
        seconds = rng.integers(10**5) + 7200 * np.arange(n) + rng.integers(-600, 600, n)
        seen = np.r_[True, rng.random(n - 2) < 0.8, True]
        table = pd.DataFrame({"id": animal, "t": HOURS[0] + pd.to_timedelta(seconds, "s"), "row": np.arange(n)})
        table = table.assign(x=np.where(seen, places.real, NAN), y=places.imag)
        tables.append(table[seen | (rng.random(n) < 0.3)])
        leaves = seen & np.append(seen[1:], False)
        steps += [*np.where(leaves, lengths, NAN)]
        angles += [*np.where(leaves & np.append(False, seen[:-1]), turns, NAN)]
    fixes = pd.concat([*tables, tables[0][:3]]).sample(frac=1, random_state=seed)
    before = fixes.copy()
    found = flat(fixes, time="t", sequence="id", every="2h")
    assert_frame_equal(fixes, before)
    assert_allclose(found["step"], steps)
    assert_same_angles(found["angle"], angles)
    assert found["id"].tolist() == ["a"] * n + ["b"] * n
    assert (found.groupby("id")["t"].diff().dropna() == pd.Timedelta("2h")).all()
    assert (found["t"] - found["fix_time"]).abs().max() <= pd.Timedelta("12min")
    assert (found["row"] == found.index % n).all()


def test_due_times_are_round_unless_the_tag_keeps_others():
    late = HOURS + pd.to_timedelta(np.arange(12) * 7 % 90, "s")
    assert flat(walk(late), time="t", every="1h")["t"].tolist() == HOURS.tolist()
    for times in (HOURS + pd.Timedelta("23min"), HOURS.tz_convert("Asia/Kathmandu"), HOURS - HOURS[0], [3, 10, 17]):
        assert flat(walk(times), time="t")["t"].tolist() == list(times)
    assert_allclose(flat(walk([0.1, 0.2, 0.3, 0.6, 0.7]), time="t")["t"], np.arange(1, 8) / 10)


@pytest.mark.parametrize("start", ["2024-03-30 20:00", "2024-10-26 20:00"])
def test_a_change_of_the_clocks_is_no_gap(start):
    times = pd.date_range(start, periods=12, freq="h", tz="Europe/Oslo")
    for written in (times, [time.isoformat() for time in times]):
        found = flat(walk(written), time="t")
        assert found["t"].tolist() == times.tolist()
        assert_array_equal(found["step"], flat(walk(times))["step"])


def test_dropping_keeps_the_nearest_fix_and_thins():
    fixes = walk([0, 0.97, 1.01, 2.4, 3, 4])
    found = flat(fixes, time="t", every=1, off_grid="drop")
    assert_array_equal(found["fix_time"], [0, 1.01, NAN, 3, 4])
    assert flat(fixes.drop(1), time="t", every=1, tolerance=0.45)["step"].count() == 4
    thinned = flat(walk(HOURS.tz_convert("UTC")), time="t", every="3h", off_grid="drop")
    assert thinned["t"].dt.hour.tolist() == [21, 0, 3, 6]
    assert_array_equal(thinned["step"], flat(walk(HOURS)[2::3])["step"])
    failed = fixes.assign(x=fixes.x.mask(fixes.t.isin([1.01, 2.4])))
    assert_array_equal(flat(failed, time="t", every=1)["fix_time"], [0, 0.97, NAN, 3, 4])


def test_other_columns_are_kept_and_only_constant_ones_filled():
    fixes = pd.DataFrame({"Id": ["b", "b ", "a", "a"], "piece": 1, "t": [0, 2, 5, 6], "x": 1, "y": [0, 1, 2, 3]})
    fixes = fixes.assign(sex=pd.Categorical(list("ffmm")), event=2**60 + np.arange(4), seen=["rest", None, None, None])
    found = flat(fixes.set_index(["Id", "t"]), time="t", sequence=["id", "piece"])
    assert found["Id"].tolist() == list("aabbb")
    assert found["sex"].tolist() == list("mmfff")
    assert found["sex"].dtype == "category"
    assert (found["event"] - 2**60).tolist() == [2, 3, 0, pd.NA, 1]
    assert found["seen"].notna().tolist() == [False, False, True, False, False]
    assert found.loc[3, ["x", "y", "fix_time"]].isna().all()


def test_polars_and_blank_lines():
    fixes = walk([0.0, 1, 2, 4, 5]).astype(float)
    expected = flat(fixes, time="t")
    assert_frame_equal(flat(pl.from_pandas(fixes), time="t"), expected)
    assert_frame_equal(flat(fixes.reindex([0, 1, 9, 2, 3, 4]), time="t"), expected)


@pytest.mark.parametrize("every", ["1h", "2h", "1D"])
def test_a_model_reads_the_result_row_for_row(every):
    times = pd.date_range(HOURS[0], periods=12, freq=pd.Timedelta(every)).delete([4, 5])
    track = flat(walk(times), time="t")
    emissions = {"step": bh.Gamma(), "angle": bh.VonMises()}
    values = {"step_mu": [1, 9], "step_sigma": 3, "angle_mu": 0, "angle_kappa": 1, "initial": [0.5, 0.5]}
    fits = [bh.HMM(2, emissions, time=t).fix(track, transition=[[0.9, 0.1], [0.2, 0.8]], **values) for t in ("t", None)]
    assert_allclose(*(fit.log_likelihood() for fit in fits))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (walk([0, 1, 1, 2]), {}, "row 2: 1 occurs twice in one track, at different places"),
        (walk([0, 1, 1, 2]), {"off_grid": "drop"}, "occurs twice"),
        (walk([0, 1, 2, 3, 4.02]), {}, "row 4.*usual gaps.*every="),
        (walk([0, 1, 2.4, 3]), {"every": 1}, "row 2: 2.4 is more than 0.1 off"),
        (walk([0, 0.97, 1.01, 2]), {"every": 1}, "row 1: 0.97 is a second fix"),
        (walk([0, NAN, 2]), {}, "row 1.*is not a time"),
        (walk([0, 1, 2, 3, 10**9]), {}, "row 4.*1,000,000,001 rows"),
        (walk([20240228, 20240229, 20240301]), {}, "do not measure time"),
        (walk(["01/02/2024", "02/02/2024"]), {}, "day or its month first"),
        (walk([0]), {}, "No track has two different times"),
        (walk([0, 1]).assign(x=NAN), {}, "No row has both"),
        (walk([0, 1]).assign(x=[0, np.inf]), {}, "row 1.*infinite"),
        (walk([0, 1]).assign(Angle=0), {}, "already have a column 'Angle'"),
        (walk([0, 1]), {"every": "1h"}, "holds numbers, so every must be a number"),
        (walk(HOURS), {"tolerance": 60}, "tolerance must be a length of time"),
        (walk(HOURS), {"tolerance": "30min"}, "under half"),
        (walk(HOURS), {"every": "0h"}, "every must be above 0"),
        (walk(HOURS), {"every": "often"}, "every: 'often'"),
        (walk(HOURS), {"time": None, "every": "1h"}, "need time="),
        (walk(HOURS), {"y": None}, "Name two columns"),
        (walk(HOURS), {"longitude": "x", "latitude": "y"}, "Name two columns"),
        (walk(HOURS), {"y": "x"}, "different columns"),
        (walk(HOURS), {"sequence": "t"}, "different columns"),
        (walk(HOURS), {"x": None, "y": None, "longitude": "y", "latitude": "x"}, "row 10.*100 is not a latitude"),
        (walk(range(30)), {"x": None, "y": None, "longitude": "x", "latitude": "y"}, "361 is not a longitude"),
    ],
)
def test_refusals_name_the_cause(data, options, message):
    with pytest.raises(ValueError, match=message):
        bh.steps_and_angles(data, **{"x": "x", "y": "y", "time": "t"} | options)
