"""Families that need a number from the data at each row: a total, or a further argument of a custom distribution."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayes_hmm as bh
from bayes_hmm._backend.compiled import interpreted

CHAIN = dict(initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.2, 0.8]])


def fixed(emissions, data=None, **parameters):
    return bh.HMM(2, emissions).fix(data, **CHAIN, **parameters)


def log_emission(fit, frame):
    return fit._bound.evaluate(fit._draws()[0], fit._data(frame))[1]


class TestBetaBinomial:
    @pytest.fixture(scope="class")
    @staticmethod
    def every_count():
        """The log probabilities and the cdf of the counts from -1 to n + 1."""
        y, given = pt.dvector(), {name: pt.dscalar() for name in ("n", "p", "nu")}
        family = bh.BetaBinomial("n")
        function = interpreted([y, *given.values()], [family.logp(y[1:], **given), family.cdf(y, **given)])
        return lambda n, p, nu: function(np.arange(-1.0, n + 2), n, p, nu)

    @given(n=st.sampled_from([0, 1, 7, 3000]), p=st.floats(0.001, 0.999), log_nu=st.floats(-5, 12))
    def test_density_and_cdf_are_scipys(self, every_count, n, p, log_nu):
        logs, cdf = every_count(n, p, nu := np.exp(log_nu))
        expected = stats.betabinom(n, p * nu, (1 - p) * nu).logpmf(np.arange(n + 2))
        np.testing.assert_allclose(logs, expected, rtol=1e-9, atol=1e-8)
        np.testing.assert_allclose(cdf, np.append(0, np.exp(expected).cumsum()), atol=1e-8)

    @pytest.mark.parametrize(("p", "nu"), [(0.3, 1e15), (0.0, 5.0), (1.0, 5.0)])
    def test_its_limits_are_binomial(self, every_count, p, nu):
        logs, cdf = every_count(20, p, nu)
        np.testing.assert_allclose(logs, stats.binom(20, p).logpmf(np.arange(22)), atol=1e-11)
        np.testing.assert_allclose(cdf, stats.binom(20, p).cdf(np.arange(-1, 22)), atol=1e-11)


class TestMultinomial:
    key, p = ("a", "b", "c"), np.array([[0.6, 0.4, 0], [0.1, 0.3, 0.6]])
    frame = pd.DataFrame(
        {"a": [3, 0, 2, np.nan, np.nan, 0], "b": [2, 1, np.nan, np.nan, np.nan, 0], "c": [0, 4, 1, 0, np.nan, 0]}
    ).assign(n=[5, 5, 7, 3, 8, 0])

    def test_missing_columns_share_what_is_left_of_a_given_total(self):
        fit = fixed({self.key: bh.Multinomial("n")}, a_b_c_p=self.p)
        rows = [[3, 2, 0], [0, 1, 4], [2, 4, 1]]
        expected = [[stats.multinomial(sum(y), p).pmf(y) for p in self.p] for y in rows]
        expected += [stats.binom(3, self.p[:, 2]).pmf(0), [1, 1], [1, 1]]
        np.testing.assert_allclose(np.exp(log_emission(fit, self.frame)), expected, rtol=1e-12)

    def test_without_a_total_the_columns_that_are_there_keep_their_sum(self):
        fit = fixed({self.key: bh.Multinomial()}, a_b_c_p=self.p)
        expected = [[stats.multinomial(5, p).pmf(y) for p in self.p] for y in ([3, 2, 0], [0, 1, 4])]
        expected += [stats.binom(3, [1, 1 / 7]).pmf(2), [1, 1], [1, 1], [1, 1]]
        np.testing.assert_allclose(np.exp(log_emission(fit, self.frame)), expected, rtol=1e-12)
        real, again = self.frame[list(self.key)], fit.simulate(like=self.frame, random_seed=0)[list(self.key)]
        assert again.isna().equals(real.isna())
        assert again.sum(axis=1).equals(real.sum(axis=1))
        for call in (lambda: fit.forecast(2, self.frame), lambda: fit.simulate(5)):
            with pytest.raises(bh.DataError, match=r"Multinomial\(n\)"):
                call()

    def test_draws_have_the_mean_and_the_covariance(self):
        frame = fixed({self.key: bh.Multinomial(10)}, a_b_c_p=self.p).simulate(20_000, random_seed=0)
        for state, rows in frame.groupby("hidden_state")[list(self.key)]:
            np.testing.assert_allclose(rows.mean(), 10 * self.p[state], atol=0.06)
            np.testing.assert_allclose(rows.cov(), stats.multinomial(10, self.p[state]).cov(), atol=0.12)

    def test_a_formula_acts_on_the_log_odds(self):
        frame = pd.DataFrame({"a": [3, 1], "b": [2, 6], "x": [0.5, -2]})
        fit = fixed({("a", "b"): bh.Multinomial(p="~ x")}, a_b_p=[[0.5, 0.5], [0.2, 0.8]], a_b_p_coef=[[1, 0], [0, 2]])
        odds = [1, 0.25] * np.exp(np.outer(frame.x, [1, -2]))
        expected = stats.binom([[5], [7]], odds / (1 + odds)).logpmf([[3], [1]])
        np.testing.assert_allclose(log_emission(fit, frame), expected)

    @pytest.mark.parametrize(
        ("change", "message"),
        [({"n": 4}, "add up to 5, and n = 'n' = 4"), ({"n": 6}, "add up to 5"), ({"a": 0.5}, "not a count")],
    )
    def test_counts_that_do_not_make_the_total_are_refused(self, change, message):
        with pytest.raises(bh.DataError, match=message):
            fixed({self.key: bh.Multinomial("n")}, a_b_c_p=self.p).log_likelihood(self.frame.assign(**change))

    def test_it_needs_several_columns(self):
        with pytest.raises(ValueError, match="tuple of 2 to"):
            bh.HMM(2, {"a": bh.Multinomial()})


class TestCustomColumns:
    roles = {"alpha": "positive", "beta": "positive"}

    @pytest.fixture(scope="class")
    @classmethod
    def reads(cls):
        design = pd.DataFrame({"coverage": np.random.default_rng(0).integers(0, 30, 600)})
        family = bh.Custom(pm.BetaBinomial, cls.roles, n="coverage")
        truth = fixed({"y": family}, y_alpha=[1, 8], y_beta=[6, 2])
        frame = truth.simulate(like=design, random_seed=1).astype({"y": float, "coverage": float})
        frame.loc[::9, ["y", "coverage"]] = np.nan
        return truth, frame

    def test_the_density_is_scipys_and_the_search_finds_the_states(self, reads, tmp_path):
        truth, frame = reads
        expected = stats.betabinom(frame[["coverage"]], [1, 8], [6, 2]).logpmf(frame[["y"]])
        np.testing.assert_allclose(log_emission(truth, frame), np.nan_to_num(expected), atol=1e-10)
        truth.model.fit_mle(frame, random_seed=0).save(tmp_path / "fit.nc")
        assert bh.load(tmp_path / "fit.nc").log_likelihood().sum() > truth.log_likelihood(frame).sum()

    def test_what_pymc_cannot_do_and_what_it_would_round_are_refused(self, reads):
        truth, frame = reads
        with pytest.raises(NotImplementedError, match="no pseudo-residuals"):
            truth.residuals(frame)
        for cell in (np.nan, 30.5):
            with pytest.raises(bh.DataError, match=r"row 1.*must be a whole number"):
                truth.log_likelihood(frame.assign(coverage=frame.coverage.mask(frame.index == 1, cell)))

    def test_a_function_gets_its_column_and_is_recognised_at_loading(self, tmp_path):
        def model(power):
            family = bh.Custom(lambda mu, hours: pm.Poisson.dist(mu * hours**power), {"mu": "size"}, "count", hours="h")
            return bh.HMM(2, {"y": family})

        frame, fit = pd.DataFrame({"y": [1, 4], "h": [0.5, 2.5]}), model(1).fix(**CHAIN, y_mu=[1, 3])
        expected = stats.poisson(np.outer(frame.h, [1, 3])).logpmf(frame[["y"]])
        np.testing.assert_allclose(log_emission(fit, frame), expected)
        fit.save(tmp_path / "fit.nc")
        assert bh.load(tmp_path / "fit.nc", model=model(1)).forecast(data=frame, future={"h": [0.0]}).y.item() == 0
        with pytest.raises(ValueError, match="custom distribution"):
            bh.load(tmp_path / "fit.nc", model=model(2))

    @pytest.mark.parametrize(
        ("known", "message"),
        [
            ({}, "a role, or else a number or a column"),
            ({"n": 5, "trials": 5}, "Custom got"),
            ({"n": "~ x"}, "add it to roles"),
            ({"n": [5, 6]}, "a finite number, or the name of a column"),
            ({"n": 5.5}, "whole number"),
            ({"n": 5, "shared": ["n"]}, "no parameter 'n'"),
        ],
    )
    def test_a_further_argument_is_one_of_the_distributions_and_a_number_or_a_column(self, known, message):
        with pytest.raises((TypeError, ValueError), match=message):
            bh.Custom(pm.BetaBinomial, self.roles, **known)
