"""The periodically stationary distribution: its kernels, their graphs, and the models that start from it."""

from functools import cache

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.linalg import expm

import bayes_hmm as bh
from bayes_hmm._backend.compiled import interpreted
from bayes_hmm.data.clocks import Clock
from bayes_hmm.data.cycles import Cycles, cycle_steps
from bayes_hmm.likelihood import without_kernels
from bayes_hmm.likelihood.cycles import periodic_ages, periodic_law, periodic_law_of_rates
from tests.support.cycles import expanded, round_the_cycle

OTHERS = 1 - np.eye(3)
WAVE = "sin(2 * pi * hour / 6)"


def markov_graph():
    logits, entries, lengths, places = pt.dtensor3(), pt.lvector(), pt.lvector(), pt.lvector()
    laws = periodic_law(pt.special.softmax(logits, axis=-1), entries, lengths, places)
    return [logits, entries, lengths, places], [laws, pt.grad(pt.sin(7 * laws).sum(), logits)]


def semi_markov_graph(recurrent):
    logits, odds, layout = pt.dtensor3(), pt.dtensor3(), [pt.lvector() for _ in range(4)]
    jump = pt.exp(odds) * OTHERS * recurrent
    weights = periodic_ages(
        logits, jump / jump.sum(axis=-1, keepdims=True), layout[0], np.array(recurrent), *layout[1:]
    )
    return [logits, odds, *layout], [weights, *pt.grad(pt.sin(7 * weights).sum(), [logits, odds])]


@cache
def kernels(*recurrent):
    return interpreted(*(semi_markov_graph(recurrent) if recurrent else markov_graph()))


def assert_slope(function, arguments, which, slope, rng):
    step = 1e-6 * rng.normal(size=slope.shape)
    moved = ([x + sign * step if i == which else x for i, x in enumerate(arguments)] for sign in (1, -1))
    up, down = (np.sin(7 * function(*at)[0]).sum() for at in moved)
    assert (slope * step).sum() == pytest.approx((up - down) / 2, rel=1e-5, abs=1e-12)


@given(st.integers(0, 10**6), st.lists(st.integers(1, 9), min_size=1, max_size=3))
def test_a_markov_chain_has_the_law_of_many_turns(seed, lengths):
    rng, lengths = np.random.default_rng(seed), np.array(lengths)
    logits, entries = 2 * rng.normal(size=(5, 3, 3)), rng.integers(5, size=lengths.sum())
    arguments = logits, entries, lengths, np.arange(len(entries))
    laws, slope = kernels()(*arguments)
    cycles = np.split(special.softmax(logits, axis=-1)[entries], lengths.cumsum()[:-1])
    assert_allclose(laws, np.concatenate([round_the_cycle(cycle) for cycle in cycles]), rtol=1e-9)
    assert_slope(kernels(), arguments, 0, slope, rng)


def test_rates_that_are_constant_in_pieces_have_the_law_of_their_exponentials():
    rng, logs, spans = np.random.default_rng(0), pt.dtensor3(), np.array([0.5, 2, 0.1, 30, 1])
    rates, entries = pt.exp(logs) * OTHERS, np.array([0, 1, 2, 1, 0])
    layout = map(pt.as_tensor, (entries, spans, np.array([5]), np.arange(5)))
    laws = periodic_law_of_rates(generators := rates - np.eye(3) * rates.sum(axis=-1, keepdims=True), *layout)
    graph = [logs], [laws, pt.grad(pt.sin(7 * laws).sum(), logs), generators]
    found, slope, stack = (function := interpreted(*graph))(at := rng.normal(size=(3, 3, 3)) - 1)
    assert_allclose(found, round_the_cycle(expm(stack[entries] * spans[:, None, None])), rtol=1e-10)
    assert_slope(function, [at], 0, slope, rng)
    assert_allclose(pytensor.function(*graph, mode=without_kernels())(at)[1], slope, atol=1e-10)


def episodes(rng, steps, n_ages, level=-1.0):
    entries = rng.integers(7, size=2 * steps)
    logits, ages = level + 2 * rng.normal(size=(7, 3, n_ages)), rng.integers(1, n_ages + 1, size=3)
    return logits, rng.normal(size=(7, 3, 3)), ages, entries, np.array([steps, steps]), np.arange(2 * steps)


@given(st.integers(0, 10**6), st.integers(1, 30), st.integers(1, 12), st.sampled_from([-14.0, -4.0, 0.0, 4.0]))
def test_a_semi_markov_chain_has_the_law_of_its_expanded_chain(seed, steps, n_ages, level):
    rng, function = np.random.default_rng(seed), kernels(True, True, True)
    logits, odds, ages, entries, *_ = arguments = episodes(rng, steps, n_ages, level)
    weights, *slopes = function(*arguments)
    used = np.take_along_axis(logits, np.minimum(np.arange(n_ages), ages[:, None] - 1)[None], axis=-1)
    jumps = special.softmax(np.where(OTHERS, odds, -np.inf), axis=-1)
    matrices = np.array([expanded(special.expit(used[m]), jumps[m]) for m in entries])
    wanted = np.concatenate([round_the_cycle(cycle) for cycle in np.split(matrices, 2)])
    assert_allclose(weights.reshape(wanted.shape), wanted, rtol=1e-7)
    for which, slope in enumerate(slopes):
        assert_slope(function, arguments, which, slope, rng)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_graphs_give_what_the_kernels_do():
    rng = np.random.default_rng(1)
    markov = rng.normal(size=(4, 3, 3)), rng.integers(4, size=7), np.array([3, 4]), np.array([0, 2, 3, 6])
    cases = [((), markov_graph(), markov)]
    cases += [(r, semi_markov_graph(r), episodes(rng, 4, 6)) for r in [(True, True, True), (False, True, True)]]
    for recurrent, graph, arguments in cases:
        plain = pytensor.function(*graph, mode=without_kernels())
        for ours, defined in zip(kernels(*recurrent)(*arguments), plain(*arguments), strict=True):
            assert_allclose(ours, defined, rtol=1e-8, atol=1e-11)


def test_episodes_of_one_length_that_divides_the_cycle_still_have_a_law():
    logits = np.where(np.arange(4) < 3, -np.inf, np.inf) * np.ones((1, 3, 1))
    layout = np.full(3, 4), np.zeros(12, dtype=int), np.array([12]), np.array([5])
    weights, *slopes = kernels(True, True, True)(logits, np.zeros((1, 3, 3)), *layout)
    assert_allclose(weights, 1 / 12)
    assert all(np.isfinite(slope).all() for slope in slopes)


def test_cycles_take_whole_turns_and_rows_on_one_share_it():
    year, week = Clock(1.0, 365.25), Clock(1.0, 7.0)
    assert cycle_steps({"day": year}) == 1461
    assert cycle_steps({"day": year, "weekday": week}) == 7 * 1461
    assert cycle_steps({"hour": Clock(1 / 60, 24.0)}) == 1440
    assert cycle_steps({"hour": Clock(5.0, 24.0)}) == 24
    with pytest.raises(bh.DataError, match=r"'day'.*does not repeat.*clocks=\{'day': 0\}"):
        cycle_steps({"day": Clock(1.0, 365.2425), "weekday": week})
    table = pd.DataFrame({"hour": [3, 23, 3.5, 3, 0.5], "sex": list("fffmf")})
    cycles = Cycles.of(table, {"hour": Clock(1.0, 24.0)})
    assert_allclose(cycles.columns()["hour"][cycles.place], table.hour)
    assert pd.factorize(cycles.place // 24)[0].tolist() == [0, 0, 1, 2, 1]


def first_states(fit, frame):
    """The distribution at each first row: that of the filter when nothing is observed there."""
    opens = ~frame.id.duplicated().to_numpy()
    return fit.filter(frame.assign(y=frame.y.mask(opens))).values[opens]


def frame_of(firsts, n_rows=8, rate=1.0, period=6):
    rng, step = np.random.default_rng(0), np.tile(np.arange(n_rows), len(firsts))
    frame = pd.DataFrame({"id": np.repeat(np.arange(len(firsts)), n_rows), "y": rng.normal(size=len(step))})
    return frame.assign(hour=(np.repeat(firsts, n_rows) + rate * step) % period, x=frame.id % 2 + step / 10, age=3)


@pytest.mark.parametrize(("rate", "steps"), [(1, 6), (1 / 240, 1440), (24 / 1461, 1461)])
def test_an_hmm_starts_from_its_cycle_and_holds_the_other_covariates(rate, steps):
    frame = frame_of(firsts := [0, 4, 2.5, 1], rate=rate)
    model = bh.HMM(
        2, {"y": bh.Normal()}, sequence="id", transitions=f"~ {WAVE} + x", initial="stationary", clocks={"hour": rate}
    )
    slopes = np.array([[[0, 0], [2.0, 1]], [[-1, 0.5], [0, 0]]])
    fit = model.fix(frame, transition=[[0.99, 0.01], [0.02, 0.98]], transition_coef=slopes, y_mu=[0, 1], y_sigma=1)
    for number, law in enumerate(first_states(fit, frame)):
        terms = np.stack([np.sin(np.pi * (firsts[number] + rate * np.arange(steps)) / 3), np.full(steps, number % 2)])
        matrices = special.softmax(np.log([[0.99, 0.01], [0.02, 0.98]])[..., None] + slopes @ terms, axis=1)
        assert_allclose(law, round_the_cycle(np.moveaxis(matrices, -1, 0))[0], rtol=1e-7)


MU, SLOPES, N_AGES = np.array([2.0, 5, 1]), np.array([[1.0, 0.3], [-0.8, 0], [0.2, -0.5]]), 70
JUMP = np.array([[0, 0.3, 0.7], [0.5, 0, 0.5], [0.9, 0.1, 0]])


def step_matrix(hour, x, jump=JUMP):
    law = stats.poisson((MU * np.exp(SLOPES @ [np.sin(np.pi * hour / 3), x]))[:, None])
    return expanded(np.exp(law.logpmf(np.arange(N_AGES)) - law.logsf(np.arange(N_AGES) - 1)), jump)


def bouts(frame, jump=JUMP, **options):
    dwell = bh.dwell.Poisson(mu=f"~ {WAVE} + x")
    model = bh.HSMM(3, {"y": bh.Normal()}, sequence="id", dwell=dwell, clocks=["hour"], **options)
    return model.fix(frame, jump=jump, dwell_mu=MU, dwell_mu_coef=SLOPES, y_mu=[-1, 0, 1], y_sigma=1)


def forward(law, rows, jump=JUMP):
    for row in rows.itertuples():
        law = (law.ravel() * np.repeat(stats.norm.pdf(row.y, [-1, 0, 1]), N_AGES)) @ step_matrix(row.hour, row.x, jump)
    return np.log(law.sum())


@pytest.mark.parametrize(
    ("initial", "start"),
    [("stationary", "equilibrium"), ("stationary", "entry"), ("stationary", "age"), ([0.2, 0.3, 0.5], "equilibrium")],
)
def test_an_hsmm_takes_its_first_state_and_age_from_its_cycle(initial, start):
    frame = frame_of([0, 4, 2.5, 1])
    ours = bouts(frame, initial=initial, start=start).log_likelihood(frame).squeeze()
    for number, rows in frame.groupby("id"):
        law = round_the_cycle([step_matrix(rows.hour.iloc[0] + t, rows.x.iloc[0]) for t in range(6)])[0].reshape(3, -1)
        law = law * {"equilibrium": 1, "entry": np.arange(N_AGES) == 0, "age": np.arange(N_AGES) == 2}[start]
        law = law / law.sum() if initial == "stationary" else law * (initial / law.sum(axis=1))[:, None]
        assert ours[number] == pytest.approx(forward(law, rows), abs=1e-6)


def test_a_state_that_never_comes_back_is_entered_evenly_round_the_cycle():
    frame, jump = frame_of([2]), np.array([[0, 1.0, 0], [0, 0, 1], [0, 1, 0]])
    fit = bouts(frame, jump, initial=[1, 0, 0], allowed=[(0, 1), (1, 2), (2, 1)])
    law = np.zeros((3, N_AGES))
    for t in range(-60, 0):
        law = (law.ravel() @ step_matrix(2 + t, 0, jump)).reshape(3, -1) * [[1], [0], [0]]
        law[0, 0] = 1
    assert fit.log_likelihood(frame).item() == pytest.approx(forward(law / law.sum(), frame, jump), abs=1e-6)


def test_a_cycle_that_is_too_long_for_an_hsmm_is_refused_by_name():
    frame = frame_of([0], rate=6 / 8760)
    model = bh.HSMM(2, {"y": bh.Normal()}, dwell=bh.dwell.Poisson(mu=f"~ {WAVE}"), clocks={"hour": 6 / 8760})
    with pytest.raises(bh.DataError, match=r"'hour', which turns in 8,760 steps.*clocks=\{'hour': 0\}"):
        model.fit(frame)
