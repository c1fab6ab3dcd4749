"""One check that any model must pass, and the models that go through it.

Compiling is the cost, so each model carries several families, laws and kinds of term.
"""

import warnings
from dataclasses import dataclass, field
from itertools import permutations

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import logsumexp

import bayes_hmm as bh
from bayes_hmm.inference.search.starts import Starts
from bayes_hmm.inference.target import Target

SPREADS = 4.5
"""How many posterior standard deviations an estimate may lie from the truth. A case compares hundreds of numbers."""


@dataclass(frozen=True)
class Case:
    """`swap` is a permutation of interchangeable states. The `known` column sometimes reveals the `pinned` states."""

    model: bh.HMM | bh.HSMM | bh.CTHMM
    truth: dict
    swap: list
    lengths: list
    pinned: list = field(default_factory=list)

    def design(self):
        rng, animal = np.random.default_rng(0), np.repeat(np.arange(len(self.lengths)), self.lengths)
        step = np.concatenate([np.arange(length) for length in self.lengths])
        return pd.DataFrame(
            {
                "id": animal,
                "t": step + (rng.uniform(0, 0.8, len(step)) if isinstance(self.model, bh.CTHMM) else 0),
                "hour": step % 24,
                "x": rng.normal(size=len(step)).round(1),
                "kind": np.array(["a", "b"])[animal % 2],
                "herd": animal % 6,
                "trials": rng.integers(5, 12, len(step)),
            }
        ).assign(age=lambda frame: frame.id % 10 + frame.t)

    def fixed(self):
        return self.model.fix(self.design(), **self.truth)

    def simulate(self):
        """Data from the truth, with a few values missing in every column."""
        frame, rng = self.fixed().simulate(like=self.design(), random_seed=1), np.random.default_rng(2)
        for column in self.model._reader().emitted:
            frame[column] = frame[column].mask(rng.random(len(frame)) < 0.03)
        if self.pinned:
            shown = frame.hidden_state.isin(self.pinned) & (rng.random(len(frame)) < 0.2)
            frame[self.model.known] = frame.hidden_state.where(shown)
        return frame


def conform(case):
    truth, frame = case.fixed(), case.simulate()
    algorithms_agree(truth, frame)
    with warnings.catch_warnings(action="ignore", category=bh.FitWarning):  # the chains are short
        fit = case.model.fit(frame, draws=100, tune=100, chains=2, starts=4, random_seed=3, progressbar=False)
    target = Target(fit._bound, fit._data())
    density_is_right(fit, target, case.swap)
    truth_is_recovered(fit, target, truth, frame)
    results_follow(fit, frame)


def algorithms_agree(fit, frame):
    observed = fit._data(frame)
    chain, log_emission = fit._bound.evaluate(fit._draws()[0], observed)
    starts, last = observed.records.starts, observed.records.is_last
    with np.errstate(divide="ignore"):
        by_row = logsumexp(np.log(chain.predict(log_emission)) + log_emission, axis=1)
    np.testing.assert_allclose(fit.log_likelihood(frame).squeeze(), np.add.reduceat(by_row, starts), rtol=1e-9)

    filtered, smoothed, pairs = (method(frame).values for method in (fit.filter, fit.smooth, fit.pairwise))
    np.testing.assert_allclose(filtered[last], smoothed[last], atol=1e-9)
    np.testing.assert_allclose(pairs.sum(axis=2)[~last], smoothed[~last], atol=1e-9)
    np.testing.assert_allclose(pairs.sum(axis=1)[~last], smoothed[1:][~last[:-1]], atol=1e-9)

    def log_probability(path):
        return fit.path_probability(path, frame, log=True).values

    best = log_probability(fit.viterbi(frame))
    for other in (frame.hidden_state, fit.sample_paths(frame, random_seed=0).squeeze()):
        assert np.isfinite(height := log_probability(other)).all()
        assert (height <= best + 1e-7).all()


def density_is_right(fit, target, swap):
    """The compiled density has the likelihood that decoding uses, its own slope, and no favourite labelling."""
    one = fit._draws(1)
    x = target.unconstrain(one[0])
    likelihood, posterior = target.density(0.0), target.density()
    np.testing.assert_allclose(likelihood(x)[0], fit.log_likelihood(draws=1).sum(), rtol=0, atol=2e-3)
    steps = 1e-4 * np.diag(target.steps)  # short, so as not to straddle one of the Laplace's corners
    differences = [(posterior(x + step)[0] - posterior(x - step)[0]) / 2 for step in steps]
    np.testing.assert_allclose(steps @ posterior(x)[1], differences, rtol=1e-4, atol=1e-9)
    swapped = target.permute(x, np.array(swap))
    assert not np.allclose(swapped, x)
    for density in (likelihood, posterior):
        np.testing.assert_allclose(density(swapped)[0], density(x)[0], rtol=1e-10)


def quantities(bound, values, rows):
    """Every parameter at the covariates of some rows, as (draws, numbers), with angles as points on the circle."""
    values, found = bound.complete(values), {}
    for stream in bound.streams:
        for key, predictor in stream.predictors.items():
            value = stream.at(key, values, rows)
            found[predictor.name] = np.exp(1j * value) if predictor.base.prior.family == "VonMises" else value
    found |= {name: predictor.at(values, rows) for name, predictor in bound.dynamics.predictors.items()}
    found |= {name: value for name, value in values.items() if name.endswith("_ar")}
    return {name: np.nan_to_num(v).reshape(v.shape[0] * v.shape[1], -1) for name, v in found.items()}


def truth_is_recovered(fit, target, truth, frame):
    rows, rng = frame.sample(8, random_state=0), np.random.default_rng(0)
    wanted = quantities(truth._bound, truth._draws().values, rows)
    drawn = quantities(fit._bound, fit._draws().values, rows)

    def missed(estimates):
        errors = {name: np.abs(v.mean(axis=0) - wanted[name][0]) for name, v in estimates.items()}
        return [name for name, error in errors.items() if (error > SPREADS * drawn[name].std(axis=0) + 1e-9).any()]

    assert missed(drawn) == []
    guess = target.constrain(Starts(target).start(0, rng)[None, None])
    assert missed(quantities(fit._bound, guess, rows)) != []
    for name, angles in fit.posterior.items():  # a summary must not tear a direction apart at pi
        if name in drawn and np.iscomplexobj(drawn[name]):
            assert angles.std(("chain", "draw")).max() < 1


def results_follow(fit, frame):
    model = fit.model
    emitted = list(model._reader().emitted)
    replicate = fit.simulate(random_seed=0)
    assert np.isfinite(fit.log_likelihood(replicate, draws=2)).all()
    history = (
        frame[frame.id == frame.id.iloc[-1]]
        .head(12)
        .assign(**{c: lambda f, c=c: f[c].bfill().ffill() for c in emitted})
    )
    future = history.tail(3).assign(t=history.t.max() + np.arange(1, 4))
    forecast = fit.forecast(data=history, future=future[["t", *model._reader().covariates]], draws=4, random_seed=0)
    np.testing.assert_allclose(forecast.probability.sum("state"), 1)
    assert all(forecast[column].sizes["step"] == 3 for column in emitted)
    for check in (fit.check_durations, fit.check_observations, fit.check_transitions):
        assert len(check(draws=40, random_seed=0).table)
    assert np.isfinite(fit.summary()["median"].filter(regex="^(?!dwell_mean)")).all()


def _weights(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


def _moves(n_states, *last):
    """1 at the moves between different states."""
    return (1 - np.eye(n_states)).reshape(n_states, n_states, *[1] * len(last)) * np.ones(last)


def _by_column(**columns):
    return {f"{column}_{name}": value for column, values in columns.items() for name, value in values.items()}


_SERIES = dict(sequence="id", time="t")

CASES = {
    "amounts": Case(
        bh.HMM(
            2,
            {
                "level": bh.LogNormal(),
                "series": bh.Normal(ar=2, mu="~ x"),
                "heavy": bh.StudentT(shared=["nu"]),
                "wait": bh.Exponential(),
                "life": bh.Weibull(),
                "peaked": bh.Custom(pm.Laplace, {"mu": "location", "b": "spread"}),
            },
            transitions="~ s(hour, period=24, df=5)",
            initial="stationary",
            **_SERIES,
        ),
        _by_column(
            level=dict(mu=[0, 1], sigma=[0.6, 0.8]),
            series=dict(mu=[5, 3], mu_coef=[1, -0.5], sigma=[1, 1.5], ar=[[0.5, 0.2], [0.8, -0.1]]),
            heavy=dict(mu=[0, 1], sigma=[1, 2], nu=4),
            wait=dict(scale=[1, 2]),
            life=dict(alpha=[0.9, 2], beta=[3, 2]),
            peaked=dict(mu=[0, -1], b=[1, 2]),
            transition=dict(hour_sd=0.8 * _moves(2), hour_z=_moves(2, 4) * _weights(2, 2, 4)),
        )
        | dict(transition=[[0.85, 0.15], [0.2, 0.8]]),
        swap=[1, 0],
        lengths=[500, 1, 400],
    ),
    "movement": Case(
        bh.HMM(
            3,
            {"step": bh.Hurdle(bh.Gamma(), psi="~ x"), "turn": bh.VonMises(), "heading": bh.WrappedCauchy()},
            transitions="~ x + (1 | herd)",
            **_SERIES,
        ),
        _by_column(
            step=dict(mu=[0.3, 2, 8], sigma=[0.2, 1, 3], psi=[0.7, 0.9, 0.9], psi_coef=[1, 0, -0.5]),
            turn=dict(mu=[np.pi, 1, 0], kappa=[2, 1, 6]),
            heading=dict(mu=[0.5, -3.13, -1], rho=[0.5, 0.7, 0.4]),
            transition=dict(
                coef=_moves(3, 1) * _weights(3, 3, 1) * 0.7,
                herd_sd=0.5 * _moves(3),
                herd_z=_moves(3, 6) * _weights(3, 3, 6),
            ),
        )
        | dict(initial=[0.3, 0.3, 0.4], transition=0.7 * np.eye(3) + 0.1),
        swap=[1, 2, 0],
        lengths=[100] * 12,
    ),
    "illness": Case(
        bh.CTHMM(
            ["well", "ill", "dead"],
            {
                "share": bh.Beta(),
                "grade": bh.Categorical(),
                "sign": bh.Bernoulli(p="~ x * kind"),
                "load": bh.Censored(bh.LogNormal(), lower=0.5, upper="trials"),
                ("t_cells", "b_cells", "other_cells"): bh.Multinomial("trials"),
            },
            transitions="~ kind",
            initial="~ kind",
            known="status",
            exact=["dead"],
            follow_up=15,
            **_SERIES,
        ),
        _by_column(
            share=dict(mu=[0.3, 0.65], nu=[8, 12]),
            load=dict(mu=[0, 1.5], sigma=[1, 0.8]),
            t_cells_b_cells_other_cells=dict(p=[[0.5, 0.3, 0.2], [0.4, 0.3, 0.3]]),
            grade=dict(p=[[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]),
            sign=dict(p=[0.3, 0.6], p_coef=[[1, 0.5, -1], [0, -0.5, 1], [0, 0, 0]]),
            generator=dict(coef=[[0, 0.7, 0.3], [-0.5, 0, 0], [0, 0, 0]]),
            initial=dict(coef=[0.5, -0.5, 0]),
        )
        | dict(initial=[0.6, 0.4, 0], generator=[[-0.22, 0.2, 0.02], [0.15, -0.21, 0.06], [0, 0, 0]]),
        swap=[1, 0, 2],
        lengths=[15] * 120,
    ),
    "relapse": Case(
        bh.CTHMM(
            ["low", "high", "relapsed", "dead"],
            {"level": bh.Normal(shared=["sigma"]), "pain": bh.Ordinal(["none", "mild", "bad", "worst"], mu="~ x")},
            allowed=[*permutations(["low", "high", "relapsed"], 2), ("relapsed", "dead")],
            transitions={("relapsed", "dead"): "~ age"},
            known="status",
            exact=["relapsed", "dead"],
            clocks=["age"],
            timing="how",
            initial=[0.5, 0.5, 0, 0],
            **_SERIES,
        ),
        dict(
            level_mu=[0, 3, 1],
            level_sigma=1,
            **_by_column(pain=dict(mu=[-2, 0, 2], mu_coef=[0.5, 0, -0.5, 0], cutpoints=[-1.5, 0, 2])),
            generator=[[0, 0.2, 0.05, 0], [0.3, 0, 0.25, 0], [0.2, 0.1, 0, 0.1], [0, 0, 0, 0]],
            generator_coef=np.outer([0, 0, 0.1, 0], [0, 0, 0, 1]),
        ),
        swap=[1, 0, 2, 3],
        lengths=[12] * 100,
    ),
    "curves": Case(
        bh.CTHMM(
            2,
            {
                "size": bh.Gamma(mu="~ s(x, df=5)"),
                "catch": bh.ZeroInflated(bh.Poisson(mu="~ I(x**2)")),
                ("east", "north"): bh.MvNormal(mu="~ x"),
            },
            transitions={((0, 1), (1, 0)): "~ x"},
            initial="stationary",
            **_SERIES,
        ),
        _by_column(
            size=dict(mu=[2, 5], sigma=[1, 2], mu_coef=[0.1, -0.1], mu_x_sd=0.2, mu_x_z=_weights(2, 3)),
            catch=dict(mu=[2, 5], mu_coef=[0.2, -0.2], psi=[0.6, 0.8]),
            east_north=dict(
                mu=[[0, 100], [1, 0]],
                mu_coef=[[0.5, 50], [-0.5, 0]],
                sigma=[[1, 100], [2, 50]],
                corr=[[[1, 0.7], [0.7, 1]], [[1, -0.4], [-0.4, 1]]],
            ),
            generator=dict(coef=0.6 * _moves(2)),
        )
        | dict(generator=[[-0.2, 0.2], [0.3, -0.3]]),
        swap=[1, 0],
        lengths=[400, 300],
    ),
    "bouts": Case(
        bh.HSMM(
            5,
            {"level": bh.Normal(shared=["sigma"]), "count": bh.Poisson(), "hits": bh.Binomial("trials")},
            dwell=[
                *[bh.dwell.NegativeBinomial(mu="~ kind")] * 2,
                bh.dwell.Poisson(),
                bh.dwell.Gamma(),
                bh.dwell.Geometric(),
            ],
            known="status",
            **_SERIES,
        ),
        _by_column(
            level=dict(mu=[0, 4, 8, 12, 16], sigma=1),
            count=dict(mu=[1, 3, 2, 6, 4]),
            hits=dict(p=[0.2, 0.7, 0.5, 0.3, 0.8]),
            dwell=dict(
                mu=[3, 6, 4, 5],
                mu_coef=[0.7, -0.7, 0, 0, 0],
                alpha=[2, 4],
                sigma=2.5,
                p=0.3,
            ),
        )
        | dict(initial=np.full(5, 0.2), jump=_moves(5) / 4),
        swap=[1, 0, 2, 3, 4],
        lengths=[300] * 6,
        pinned=[2, 3, 4],
    ),
    "spells": Case(
        bh.HSMM(
            6,
            {
                "level": bh.Normal(sigma=1),
                "count": bh.NegativeBinomial(shared=["alpha"]),
                "hits": bh.BetaBinomial("trials", shared=["nu"]),
                "cover": bh.ZeroOneInflated(bh.Beta(nu=6), shared=["p_one"]),
            },
            dwell=[
                *[bh.dwell.FreeHazard(3)] * 2,
                bh.dwell.FreePmf(maximum=4),
                bh.dwell.Weibull(),
                bh.dwell.LogNormal(),
                bh.dwell.Custom(pm.Exponential, {"scale": pm.LogNormal.dist(1, 1)}, minimum=2),
            ],
            transitions={((0, 2), (1, 2)): "~ kind"},
            start="entry",
            known="status",
            **_SERIES,
        ),
        _by_column(
            level=dict(mu=[0, 4, 8, 12, 16, 20]),
            count=dict(mu=[1, 3, 2, 6, 4, 9], alpha=3),
            hits=dict(p=[0.2, 0.7, 0.5, 0.3, 0.8, 0.4], nu=5),
            cover=dict(mu=[0.3, 0.6, 0.5, 0.2, 0.7, 0.4], psi=[0.6, 0.8, 0.7, 0.9, 0.5, 0.7], p_one=0.3),
            jump=dict(coef=np.outer([1, 1, 0, 0, 0, 0], [0, 0, 1.5, 0, 0, 0])),
            dwell=dict(
                hazard=[[0.1, 0.3, 0.5], [0.4, 0.1, 0.3]],
                p=[[0.1, 0.2, 0.5, 0.2]],
                beta=4,
                alpha=2,
                mu=1,
                sigma=0.5,
                scale=2,
            ),
        )
        | dict(initial=np.full(6, 1 / 6), jump=_moves(6) / 5),
        swap=[1, 0, 2, 3, 4, 5],
        lengths=[300] * 6,
        pinned=[2, 3, 4, 5],
    ),
}
