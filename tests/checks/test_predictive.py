import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import bayes_hmm as bh
from bayes_hmm.checks.discrepancy import joint_p_value, p_values
from bayes_hmm.checks.serial import autocorrelation

VALUES = dict(initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.1, 0.9]], y_mu=[0, 3], y_sigma=[1, 1])


def fixed(states=2, *, changes=None, **options):
    return bh.HMM(states, {"y": bh.Normal()}, **options).fix(**VALUES | (changes or {}))


def record(dwells, separation=3, seed=0):
    states = np.repeat(np.arange(len(dwells)) % 2, dwells)
    return pd.DataFrame({"y": np.random.default_rng(seed).normal(separation * states)})


REGULAR = record(1 + np.random.default_rng(1).poisson(9, 150))


@given(st.lists(st.integers(1, 40), min_size=2, max_size=30))
def test_observed_statistics_are_those_of_the_runs(dwells):
    fit = fixed(changes={"y_mu": [0, 100]})
    check = fit.check_durations(record(dwells, 100), statistics={"first": lambda x: x[0]}, draws=20, random_seed=0)
    for state in (0, 1):
        x = np.array(dwells[state::2])
        quantiles = np.quantile(x, [0.1, 0.5, 0.9], method="inverted_cdf")
        expected = [len(x), x.mean(), x.std() / x.mean(), *quantiles, np.mean(x == 1), x.max(), x[0]]
        np.testing.assert_allclose(check.table.loc[state, "observed"], expected, atol=1e-7)
        curves = check.curves.sel(state=state, part="observed")
        low, high = curves["duration"].values[:, None], curves["duration_end"].values[:, None]
        ending, reaching = ((x >= low) & (x < high)).sum(axis=1), (x >= low).sum(axis=1)
        at_risk = np.clip(x - low + 1, 0, high - low).sum(axis=1)
        np.testing.assert_allclose(curves["survival"], reaching / len(x))
        np.testing.assert_allclose(curves["pmf"], ending / len(x) / (high - low).ravel())
        np.testing.assert_allclose(curves["hazard"], ending / np.where(reaching >= 3, at_risk, np.nan))


@pytest.mark.parametrize("decoder", ["viterbi", "marginal", "sample", lambda frame: frame["y"] > 1.5])
def test_regular_dwells_are_flagged_and_markov_ones_pass(decoder):
    fit = fixed(changes={"y_mu": [0, 5]})
    regular = record(1 + np.random.default_rng(1).poisson(9, 300), 5)
    assert not fit.check_durations(regular, decoder=decoder, draws=100, random_seed=0).ok
    markov = record(np.random.default_rng(2).geometric(0.1, 300), 5)
    assert fit.check_durations(markov, decoder=decoder, draws=100, random_seed=0).ok


def test_replicates_are_decoded_and_not_compared_by_their_hidden_paths():
    fit = fixed(changes={"y_mu": [0, 1]})
    check = fit.check_durations(fit.simulate(5000, random_seed=3), draws=100, random_seed=0)
    assert check.ok
    assert check.table.loc[(0, "mean"), "lower"] > 1.5 * 10  # Viterbi merges episodes whose true mean is 10


def test_each_draw_decodes_both_of_its_records():
    """The second draw has the labels swapped, so the real record's runs change state with it."""
    one = fixed(changes={"y_mu": [0, 100]})
    posterior = xr.concat([one.posterior, fixed(changes={"y_mu": [100, 0]}).posterior], "draw")
    fit = bh.Fit(one.model, one._bound, None, {"posterior": posterior.assign_coords(draw=[0, 1])}, "bootstrap")
    seen = []
    fit.check_durations(record([777] * 3, 100), statistics={"spy": lambda x: seen.append(x.tolist()) or 0}, draws=20)
    assert (seen[0], seen[-4]) == ([777, 777], [777])


@pytest.mark.parametrize("method", ["check_durations", "check_observations"])
def test_p_values_are_uniform_under_the_model_with_short_sequences_and_missing_cells(method):
    fit = fixed(sequence="id")
    like = pd.DataFrame({"id": np.repeat(np.arange(20), 8), "y": np.where(np.arange(160) % 7, 0, np.nan)})
    frames = [fit.simulate(like=like, random_seed=seed) for seed in range(80)]
    p = np.array([getattr(fit, method)(f, draws=39, random_seed=100 + i).p_value for i, f in enumerate(frames)])
    assert np.mean(p <= 0.1) < 0.2
    assert 0.4 < p.mean() < 0.62


def test_ties_are_no_evidence_and_one_stark_statistic_among_many_is():
    rng = np.random.default_rng(0)
    replicated = np.column_stack([np.ones(200), rng.normal(size=(200, 60))])
    real = np.tile(np.append(1, rng.normal(size=60)), (200, 1))
    assert p_values(real, replicated)[0] == 1
    assert joint_p_value(real[:, :1], replicated[:, :1]) == 1
    assert joint_p_value(real, replicated) > 0.05
    for column in (0, 1):
        stark = np.where(np.arange(61) == column, 7, real)
        assert joint_p_value(stark, replicated) == 1 / 201
        assert p_values(stark, replicated)[column] == 2 / 201


def test_a_users_decoder_gets_frames_like_the_data_and_may_use_its_own_labels():
    frame = REGULAR[:200].assign(t=range(200), note="kept").sample(frac=1, random_state=0)
    frame.loc[[5, 6], "y"] = np.nan
    frames = []

    def rule(given):
        frames.append(given)
        ordered = given.sort_values("t")["y"]
        return ordered.gt(1.5).map({True: "up", False: "down"}).where(ordered.notna())

    check = fixed(time="t").check_durations(frame, decoder=rule, draws=20, random_seed=0)
    pd.testing.assert_frame_equal(frames[0], frame)
    for replicate in frames[1:]:
        pd.testing.assert_frame_equal(replicate.assign(y=replicate["y"].isna()), frame.assign(y=frame["y"].isna()))
    assert len({replicate["y"].sum() for replicate in frames}) == 21
    up = frame.sort_values("t")["y"] > 1.5
    assert check.table.loc[("up", "episodes"), "observed"] == (up & ~up.shift(fill_value=False)).sum()


def test_a_state_that_is_never_decoded_has_no_lengths():
    check = fixed(changes={"y_mu": [0, 100]}).check_durations(record([200]), draws=50, random_seed=0)
    assert check.table.loc[(1, "episodes"), "observed"] == 0
    assert check.table.loc[(1, "mean"), ["observed", "p_value"]].isna().all()
    assert not check.ok


def test_reports_are_repeatable_give_advice_and_escape_names():
    fit = fixed(["<b>rest", "active"])
    first, second = (fit.check_durations(REGULAR, draws=50, random_seed=4) for _ in range(2))
    pd.testing.assert_frame_equal(first.table, second.table)
    assert first.n_replicates == 50
    assert "vary less" in first._repr_html_() and "HSMM" in repr(first)
    assert "<b>" not in first._repr_html_() and "&lt;b&gt;rest" in first._repr_html_()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decoder": "best"}, "decoder must be one of"),
        ({"decoder": lambda frame: [0]}, "a state for each"),
        ({"decoder": lambda frame: frame["y"]}, "distinct values"),
        ({"statistics": {"mean": np.mean}}, "statistics must"),
        ({"draws": 10}, "no check could fail"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fixed().check_durations(REGULAR, **options)


def test_memory_does_not_grow_with_draws_times_rows():
    fit = fixed(changes={"transition": [[0.5, 0.5], [0.5, 0.5]]})
    frame = fit.simulate(20_000, random_seed=0)
    fit.check_durations(frame, draws=20)
    tracemalloc.start()
    fit.check_durations(frame, draws=400)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * 20_000 * 4  # half of one float a row and draw


@given(st.lists(st.integers(4, 9), min_size=1, max_size=4), st.integers(0, 99))
def test_autocorrelation_uses_only_seen_pairs_within_a_sequence(lengths, seed):
    rng = np.random.default_rng(seed)
    age, sequence = np.concatenate([np.arange(n) for n in lengths]), np.repeat(range(len(lengths)), lengths)
    y = pd.Series(rng.normal(size=len(age))).mask((age > 2) & (rng.random(len(age)) < 0.3))
    centred = y - y.mean()
    expected = [(centred * centred.groupby(sequence).shift(lag)).mean() / y.var(ddof=0) for lag in (1, 2)]
    np.testing.assert_allclose(autocorrelation(y.to_numpy()[:, None], age, np.array([1, 2])), expected)


def test_wrong_tails_and_wrong_autocorrelation_are_told_apart():
    fit, rng = fixed(), np.random.default_rng(0)
    frame = fit.simulate(3000, random_seed=1)
    right = fit.check_observations(frame, draws=100, random_seed=0)
    assert right.ok
    assert right.table.loc[("y", "acf 1"), "replicated"] == pytest.approx(0.8 * 2.25 / 3.25, abs=0.02)
    shuffled = fit.check_observations(frame.assign(y=rng.permutation(frame["y"])), draws=100, random_seed=0)
    assert not shuffled.ok
    assert "For the autocorrelation" in shuffled._repr_html_() and "For the distribution" not in shuffled._repr_html_()
    heavy = frame.assign(y=3 * frame["hidden_state"] + rng.standard_t(3, 3000) / np.sqrt(3))
    assert "For the distribution" in fit.check_observations(heavy, draws=100, random_seed=0)._repr_html_()


def test_categories_angles_and_vectors_get_their_own_statistics():
    emissions = {"colour": bh.Categorical(["red", "blue"]), "turn": bh.VonMises(), ("a", "b"): bh.MvNormal()}
    fit = bh.HMM(2, emissions).fix(
        initial=[0.5, 0.5],
        transition=VALUES["transition"],
        colour_p=[[0.9, 0.1], [0.3, 0.7]],
        turn_mu=[0, 3],
        turn_kappa=[2, 2],
        a_b_mu=np.zeros((2, 2)),
        a_b_sigma=np.ones((2, 2)),
        a_b_corr=[np.eye(2)] * 2,
    )
    frame = fit.simulate(1000, random_seed=0)
    check = fit.check_observations(frame, draws=100, random_seed=1)
    assert check.ok
    assert check.table.loc[("colour", "share 'red'"), "observed"] == pytest.approx(np.mean(frame["colour"] == "red"))
    turned = fit.check_observations(frame.assign(turn=frame["turn"] % (2 * np.pi)), draws=100, random_seed=1)
    pd.testing.assert_frame_equal(turned.table, check.table)
    linked = fit.check_observations(frame.assign(b=(frame["a"] + frame["b"]) / np.sqrt(2)), draws=100, random_seed=1)
    assert not linked.ok
    assert linked.table["p_value"].idxmin() == ("a", "correlation with b")
    assert len(check.plot().axes) == 8


def test_the_semi_markov_model_of_the_data_passes_where_the_hmm_fails():
    frame = record(1 + np.random.default_rng(5).negative_binomial(8, 8 / 17, 250))
    model = bh.HSMM(2, {"y": bh.Normal()}, dwell=bh.dwell.NegativeBinomial())
    right = model.fix(initial=[0.5, 0.5], y_mu=[0, 3], y_sigma=[1, 1], dwell_mu=[9, 9], dwell_alpha=[8, 8])
    assert right.check_durations(frame, draws=100, random_seed=0).ok
    assert not fixed().check_durations(frame, draws=100, random_seed=0).ok


def test_continuous_time_replicates_may_end_at_other_rows_than_the_data():
    model = bh.CTHMM(
        ["well", "ill", "dead"],
        {"m": bh.Normal()},
        time="years",
        sequence="patient",
        allowed=[("well", "ill"), ("well", "dead"), ("ill", "dead")],
        exact=["dead"],
        known="status",
        initial=[1, 0, 0],
        follow_up=8.0,
    )
    generator = np.array([[-0.25, 0.2, 0.05], [0, -0.3, 0.3], [0, 0, 0]])
    fit, fast = (model.fix(generator=generator * k, m_mu=[0, 3, np.nan], m_sigma=[1, 1, np.nan]) for k in (1, 2))
    frame = fit.simulate([9] * 150, random_seed=1)
    check = fit.check_durations(frame, draws=40, random_seed=0)
    assert check.ok and "not physical sojourns" in check._repr_html_()
    assert check.table.loc[("dead", "episodes"), "observed"] == (frame["status"] == "dead").sum()
    assert not fast.check_durations(frame, draws=40, random_seed=0).ok
