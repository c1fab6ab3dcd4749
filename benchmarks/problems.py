"""Simulated problems on which a search for modes can go wrong. Each recipe draws its truth afresh from a seed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd

import bayes_hmm as bh

type Rng = np.random.Generator


@dataclass(frozen=True)
class Problem:
    """`wild` values replace as many of the simulated ones in the column `y`."""

    model: Any
    design: pd.DataFrame
    truth: dict[str, Any]
    wild: list[float] = field(default_factory=list)


RECIPES: dict[str, Callable[[Rng], Problem]] = {}


def recipe(make: Callable[[Rng], Problem]) -> Callable[[Rng], Problem]:
    RECIPES[make.__name__] = make
    return make


def simulate(name: str, seed: int) -> tuple[Any, bh.Fit, pd.DataFrame]:
    """The model, its true parameters as a fit, and the data."""
    rng = np.random.default_rng([crc32(name.encode()), seed])
    problem = RECIPES[name](rng)
    truth = problem.model.fix(problem.design, **problem.truth)
    data = truth.simulate(like=problem.design, random_seed=rng)
    if problem.wild:
        data.loc[rng.choice(len(data), len(problem.wild), replace=False), "y"] = problem.wild
    return problem.model, truth, data


def rows(n: int, **columns: Any) -> pd.DataFrame:
    return pd.DataFrame(columns, index=pd.RangeIndex(n))


def panel(rng: Rng, people: int, visits: int) -> pd.DataFrame:
    times = rng.gamma(3, 1 / 3, (people, visits)).cumsum(axis=1)
    return rows(people * visits, id=np.repeat(np.arange(people), visits), t=times.ravel())


def walk(rng: Rng, n: int) -> np.ndarray:
    x = rng.normal(rng.normal(0, 0.1), 1, n).cumsum()
    return (x - x.mean()) / x.std()


def destinations(rng: Rng, k: int) -> np.ndarray:
    moves = rng.gamma(2, size=(k, k)) * (1 - np.eye(k))
    return moves / moves.sum(axis=1, keepdims=True)


def chain(rng: Rng, k: int, low: float = 0.8, high: float = 0.98) -> dict[str, Any]:
    stay = rng.uniform(low, high, k)
    return {"initial": np.full(k, 1 / k), "transition": np.diag(stay) + (1 - stay)[:, None] * destinations(rng, k)}


def rates(rng: Rng, k: int) -> dict[str, Any]:
    return {"initial": np.full(k, 1 / k), "generator": rng.uniform(0.05, 0.4, (k, 1)) * destinations(rng, k)}


def bouts(rng: Rng, k: int) -> dict[str, Any]:
    lengths = {"dwell_mu": rng.uniform(3, 15, k), "dwell_alpha": rng.uniform(2, 8, k)}
    return {"initial": np.full(k, 1 / k), "jump": destinations(rng, k), **lengths}


def levels(rng: Rng, k: int, low: float = 1.5, high: float = 5) -> np.ndarray:
    return rng.uniform(low, high, k).cumsum()


def normal(rng: Rng, k: int) -> dict[str, Any]:
    return {"y_mu": levels(rng, k), "y_sigma": rng.uniform(0.5, 1.3, k)}


def lines(rng: Rng, k: int) -> dict[str, Any]:
    """Regimes that are slight beside the effect of the covariate, and whose lines may cross."""
    noise = 10 ** rng.uniform(-2.5, -0.5)
    slopes = 1 + noise * rng.normal(0, 5, (k, 1))
    return {"y_mu": 3 + noise * levels(rng, k, 0, 5), "y_mu_coef": slopes, "y_sigma": noise}


def wild(rng: Rng, most: int = 3) -> list[float]:
    return list(rng.choice([-999, 300, 9999, 1e6, 1e12], rng.integers(1, most + 1)))


def groups(rng: Rng, k: int, n: int, name: str, sd: float) -> dict[str, Any]:
    """Effects that are much the same in every state."""
    return {f"{name}_id_sd": np.full(k, sd), f"{name}_id_z": rng.normal(size=n) + rng.normal(0, 0.05, (k, n))}


# Plain families


@recipe
def six_states(rng: Rng) -> Problem:
    return Problem(bh.HMM(6, {"y": bh.Normal()}), rows(2000), chain(rng, 6, 0.6) | normal(rng, 6))


@recipe
def three_volatilities(rng: Rng) -> Problem:
    spreads = {"y_mu": rng.normal(0, 0.1, 3), "y_sigma": np.exp(levels(rng, 3, 0.5, 1.2))}
    return Problem(bh.HMM(3, {"y": bh.Normal()}), rows(1500), chain(rng, 3, 0.93, 0.99) | spreads)


@recipe
def a_narrow_state_inside_a_wide_one(rng: Rng) -> Problem:
    truth = {"y_mu": [0, rng.normal(0, 1), 8], "y_sigma": [3, rng.uniform(0.02, 0.3), 1]}
    return Problem(bh.HMM(3, {"y": bh.Normal()}), rows(800), chain(rng, 3, 0.3, 0.9) | truth)


@recipe
def a_rare_state(rng: Rng) -> Problem:
    enter, stay = rng.uniform(0.003, 0.008), rng.uniform(0.2, 0.8)
    matrix = [[0.9 - enter, 0.1, enter], [0.1, 0.9 - enter, enter], [(1 - stay) / 2, (1 - stay) / 2, stay]]
    truth = {"initial": [0.5, 0.5, 0], "transition": matrix, "y_sigma": [1, 1, rng.uniform(0.2, 1)]}
    truth["y_mu"] = [0, 9, rng.choice([-5, 4.5, 14, 500])]
    return Problem(bh.HMM(3, {"y": bh.Normal()}), rows(2000), truth)


@recipe
def states_that_differ_only_in_their_order(rng: Rng) -> Problem:
    cycle = 0.88 * np.roll(np.eye(3), 1, axis=1) + 0.04
    truth = {"initial": [1, 0, 0], "transition": cycle, "y_mu": [0, rng.uniform(0, 0.5), 3], "y_sigma": 1}
    return Problem(bh.HMM(3, {"y": bh.Normal()}), rows(800), truth)


@recipe
def counts_over_orders_of_magnitude(rng: Rng) -> Problem:
    truth = {"y_mu": 0.03 * np.exp(levels(rng, 4, 1, 3)), "y_alpha": rng.uniform(2, 20, 4)}
    return Problem(bh.HMM(4, {"y": bh.NegativeBinomial()}), rows(1000), chain(rng, 4) | truth)


@recipe
def steps_and_turns(rng: Rng) -> Problem:
    mu = 0.01 * np.exp(levels(rng, 3, 0.5, 2.5))
    steps = {"y_mu": mu, "y_sigma": mu * rng.uniform(0.4, 1.1, 3), "y_psi": [0.8, 0.97, 0.99]}
    turns = {"a_mu": rng.choice([0, np.pi], 3), "a_kappa": rng.uniform(0.3, 5, 3)}
    model = bh.HMM(3, {"y": bh.Hurdle(bh.Gamma()), "a": bh.VonMises()})
    return Problem(model, rows(1200), chain(rng, 3, 0.6) | steps | turns)


@recipe
def regimes_of_correlation(rng: Rng) -> Problem:
    corr = [[[1, r], [r, 1]] for r in (rng.uniform(-0.9, -0.3), rng.uniform(0, 0.4), rng.uniform(0.85, 0.98))]
    truth = {"y_z_mu": np.zeros((3, 2)), "y_z_sigma": np.ones((3, 2)), "y_z_corr": corr}
    return Problem(bh.HMM(3, {("y", "z"): bh.MvNormal()}), rows(1200), chain(rng, 3, 0.93) | truth)


@recipe
def stages_in_a_fixed_order(rng: Rng) -> Problem:
    model = bh.HMM(4, {"y": bh.Normal()}, sequence="id", allowed=[(0, 1), (1, 2), (2, 3), (3, 0)])
    moves = {"initial": np.full(4, 0.25), "transition": 0.85 * np.eye(4) + 0.15 * np.roll(np.eye(4), 1, axis=1)}
    truth = {"y_mu": rng.permutation(levels(rng, 4)), "y_sigma": 1}
    return Problem(model, panel(rng, 20, 40), moves | truth)


@recipe
def change_points(rng: Rng) -> Problem:
    model = bh.HMM(5, {"y": bh.Poisson()}, allowed=[(k, k + 1) for k in range(4)], initial=np.eye(5)[0])
    matrix = np.diag([0.985] * 4 + [1]) + 0.015 * np.eye(5, k=1)
    return Problem(model, rows(500), {"transition": matrix, "y_mu": np.exp(rng.uniform(0, 3, 5))})


@recipe
def one_telling_column_among_noisy_ones(rng: Rng) -> Problem:
    model = bh.HMM(3, {"u": bh.StudentT(nu=2), "v": bh.Exponential(), "y": bh.Normal(shared=["sigma"])})
    truth = {"u_mu": 0, "u_sigma": 5, "v_scale": 2, "y_mu": levels(rng, 3, 1.5, 3), "y_sigma": 1}
    return Problem(model, rows(700), chain(rng, 3, 0.2, 0.9) | truth)


# Categories


def letters(rng: Rng, k: int, low: float, high: float) -> Problem:
    truth = chain(rng, k, low, high) | {"y_p": 0.97 * rng.dirichlet(np.full(6, 0.4), k) + 0.005}
    return Problem(bh.HMM(k, {"y": bh.Categorical(range(6))}), rows(2500), truth)


@recipe
def sticky_categories(rng: Rng) -> Problem:
    return letters(rng, 3, 0.8, 0.98)


@recipe
def categories_that_seldom_stay(rng: Rng) -> Problem:
    return letters(rng, 3, 0.0, 0.2)


@recipe
def categories_with_sparse_moves(rng: Rng) -> Problem:
    problem = letters(rng, 4, 0, 1)
    problem.truth["transition"] = 0.96 * rng.dirichlet(np.full(4, 0.25), 4) + 0.01
    return problem


# Wild values


@recipe
def student_t_with_wild_values(rng: Rng) -> Problem:
    truth = chain(rng, 2) | normal(rng, 2) | {"y_nu": 6}
    return Problem(bh.HMM(2, {"y": bh.StudentT()}), rows(600), truth, wild(rng))


@recipe
def student_t_lags_with_wild_values(rng: Rng) -> Problem:
    truth = chain(rng, 2, 0.93) | normal(rng, 2) | {"y_nu": 6, "y_ar": rng.uniform(-0.3, 0.8, (2, 1))}
    return Problem(bh.HMM(2, {"y": bh.StudentT(ar=1)}), rows(800), truth, wild(rng, 2))


@recipe
def student_t_lines_with_wild_values(rng: Rng) -> Problem:
    truth = chain(rng, 2, 0.93) | lines(rng, 2) | {"y_nu": 6}
    return Problem(bh.HMM(2, {"y": bh.StudentT(mu="~ x")}), rows(800, x=walk(rng, 800)), truth, wild(rng))


@recipe
def normal_with_wild_values(rng: Rng) -> Problem:
    return Problem(bh.HMM(3, {"y": bh.Normal()}), rows(600), chain(rng, 3) | normal(rng, 3), wild(rng))


@recipe
def student_t_with_outliers(rng: Rng) -> Problem:
    truth = chain(rng, 3) | normal(rng, 3) | {"y_nu": 3}
    return Problem(bh.HMM(3, {"y": bh.StudentT()}), rows(600), truth, list(rng.normal(0, 60, 20)))


@recipe
def counts_with_a_wild_value(rng: Rng) -> Problem:
    truth = {"y_mu": np.exp(levels(rng, 4, 1, 1.5)), "y_alpha": 8}
    return Problem(bh.HMM(4, {"y": bh.NegativeBinomial()}), rows(1000), chain(rng, 4) | truth, [99_999])


# Formulas and lags


@recipe
def two_lines_on_a_wandering_covariate(rng: Rng) -> Problem:
    model = bh.HMM(2, {"y": bh.Normal(mu="~ x")})
    return Problem(model, rows(600, x=walk(rng, 600)), chain(rng, 2, 0.95, 0.99) | lines(rng, 2))


@recipe
def three_lines_on_a_trend(rng: Rng) -> Problem:
    model = bh.HMM(3, {"y": bh.Normal(mu="~ x")})
    return Problem(model, rows(900, x=np.linspace(-2, 2, 900)), chain(rng, 3, 0.9, 0.98) | lines(rng, 3))


@recipe
def slopes_of_either_sign(rng: Rng) -> Problem:
    design = rows(700, **dict(zip("uvw", rng.normal(size=(3, 700)), strict=True)))
    truth = {"y_mu": [0, 0, 0], "y_mu_coef": rng.normal(0, 2, (3, 3)), "y_sigma": 0.4}
    return Problem(bh.HMM(3, {"y": bh.Normal(mu="~ u + v + w")}), design, chain(rng, 3, 0.3, 0.95) | truth)


@recipe
def counts_that_grow(rng: Rng) -> Problem:
    truth = {"y_mu": 100 * np.exp(levels(rng, 2, 0.2, 0.6)), "y_mu_coef": rng.normal(1.5, 0.1, (2, 1))}
    return Problem(bh.HMM(2, {"y": bh.Poisson(mu="~ x")}), rows(600, x=walk(rng, 600)), chain(rng, 2) | truth)


@recipe
def shares_behind_a_covariate(rng: Rng) -> Problem:
    truth = {"y_p": [0.35, rng.uniform(0.45, 0.6)], "y_p_coef": rng.normal(1.5, 0.3, (2, 1))}
    model = bh.HMM(2, {"y": bh.Binomial(200, p="~ x")})
    return Problem(model, rows(500, x=walk(rng, 500)), chain(rng, 2) | truth)


@recipe
def levels_behind_a_daily_cycle(rng: Rng) -> Problem:
    cycle = {"y_mu_hour_sd": [15, 15], "y_mu_hour_z": np.tile(rng.normal(size=7), (2, 1))}
    model = bh.HMM(2, {"y": bh.Normal(mu="~ s(hour, period=24)")})
    return Problem(model, rows(720, hour=np.arange(720) % 24), chain(rng, 2) | normal(rng, 2) | cycle)


@recipe
def levels_behind_group_effects(rng: Rng) -> Problem:
    model = bh.HMM(2, {"y": bh.Normal(mu="~ (1 | id)")}, sequence="id")
    truth = {"y_mu": [0, rng.uniform(3, 5)], "y_sigma": [1, 0.7]} | groups(rng, 2, 10, "y_mu", rng.uniform(3, 10))
    return Problem(model, panel(rng, 10, 80), chain(rng, 2, 0.8, 0.92) | truth)


@recipe
def amounts_behind_group_effects(rng: Rng) -> Problem:
    model = bh.HMM(2, {"y": bh.Poisson(mu="~ (1 | id)")}, sequence="id")
    truth = {"y_mu": [20, rng.uniform(35, 60)]} | groups(rng, 2, 10, "y_mu", 1.2)
    return Problem(model, panel(rng, 10, 80), chain(rng, 2, 0.8, 0.92) | truth)


@recipe
def regimes_of_persistence(rng: Rng) -> Problem:
    ar = np.column_stack([[rng.uniform(-0.9, -0.3), rng.uniform(0, 0.4), rng.uniform(1, 1.3)], [0, 0.2, -0.35]])
    truth = {"y_mu": rng.normal(0, 0.2, 3), "y_sigma": 1, "y_ar": ar}
    return Problem(bh.HMM(3, {"y": bh.Normal(ar=2)}), rows(1200), chain(rng, 3, 0.94) | truth)


@recipe
def drifts_of_a_random_walk(rng: Rng) -> Problem:
    truth = {"y_mu": levels(rng, 3, 1.5, 3) - 4, "y_sigma": 0.8, "y_ar": [[0.999, 0]] * 3}
    return Problem(bh.HMM(3, {"y": bh.Normal(ar=2)}), rows(900), chain(rng, 3) | truth)


@recipe
def moves_driven_by_a_covariate(rng: Rng) -> Problem:
    slopes = rng.normal(0, 2, (3, 3, 1)) * (1 - np.eye(3))[..., None]
    truth = chain(rng, 3, 0.6, 0.9) | normal(rng, 3) | {"transition_coef": slopes}
    return Problem(bh.HMM(3, {"y": bh.Normal()}, transitions="~ x"), rows(1000, x=rng.normal(size=1000)), truth)


@recipe
def amounts_behind_a_category_and_a_trend(rng: Rng) -> Problem:
    design = rows(800, site=np.repeat(list("abcd"), 200), x=np.tile(np.linspace(-1, 1, 200), 4))
    truth = {"y_mu": levels(rng, 3, 0.3, 0.6), "y_mu_coef": np.tile(rng.normal(0, 3, 7), (3, 1)), "y_sigma": 0.1}
    return Problem(bh.HMM(3, {"y": bh.LogNormal(mu="~ site * x")}), design, chain(rng, 3) | truth)


@recipe
def steps_that_grow_with_a_covariate(rng: Rng) -> Problem:
    mu = np.exp(levels(rng, 2, 0.4, 0.9))
    truth = {"y_mu": mu, "y_sigma": mu / 6, "y_psi": 0.9, "y_mu_coef": [[2], [2]], "y_sigma_coef": [[2], [2]]}
    model = bh.HMM(2, {"y": bh.Hurdle(bh.Gamma(mu="~ x", sigma="~ x"))})
    return Problem(model, rows(600, x=walk(rng, 600)), chain(rng, 2) | truth)


@recipe
def volatility_behind_a_trend(rng: Rng) -> Problem:
    truth = {"y_mu": 0, "y_sigma": [1, rng.uniform(2, 4)], "y_sigma_coef": [[2], [2]]}
    return Problem(bh.HMM(2, {"y": bh.Normal(sigma="~ x")}), rows(600, x=walk(rng, 600)), chain(rng, 2, 0.93) | truth)


@recipe
def two_columns_on_a_trend(rng: Rng) -> Problem:
    truth = {"y_z_mu": [[0, 0], rng.normal(0, 3, 2)], "y_z_sigma": np.ones((2, 2)), "y_z_corr": [[1, 0.5], [0.5, 1]]}
    truth["y_z_mu_coef"] = rng.normal(0, 50, (2, 1)) + rng.normal(size=(2, 2, 1))
    model = bh.HMM(2, {("y", "z"): bh.MvNormal(mu="~ x")})
    return Problem(model, rows(500, x=walk(rng, 500)), chain(rng, 2) | truth)


@recipe
def headings_that_follow_the_wind(rng: Rng) -> Problem:
    truth = {"y_mu": [0, rng.uniform(0.8, 3)], "y_kappa": 15, "y_mu_coef": rng.normal(1, 0.1, (2, 1))}
    return Problem(bh.HMM(2, {"y": bh.VonMises(mu="~ x")}), rows(500, x=walk(rng, 500)), chain(rng, 2) | truth)


@recipe
def three_levels_in_many_short_groups(rng: Rng) -> Problem:
    model = bh.HMM(3, {"y": bh.Normal(mu="~ (1 | id)")}, sequence="id")
    truth = {"y_mu": levels(rng, 3, 4, 6), "y_sigma": 1} | groups(rng, 3, 25, "y_mu", rng.uniform(2, 8))
    return Problem(model, panel(rng, 25, 40), chain(rng, 3, 0.7, 0.92) | truth)


@recipe
def levels_with_effects_of_their_own(rng: Rng) -> Problem:
    model = bh.HMM(2, {"y": bh.Normal(mu="~ (1 | id)")}, sequence="id")
    truth = {"y_mu": [0, 4], "y_sigma": [0.4, 1], "y_mu_id_sd": [3, 3], "y_mu_id_z": rng.normal(size=(2, 10))}
    return Problem(model, panel(rng, 10, 80), chain(rng, 2, 0.8, 0.97) | truth)


@recipe
def answers_behind_a_covariate(rng: Rng) -> Problem:
    truth = {"y_p": 0.9 * rng.dirichlet(np.full(4, 0.5), 2) + 0.025, "y_p_coef": rng.normal(0, 1.5, (2, 4, 1))}
    model = bh.HMM(2, {"y": bh.Categorical(range(4), p="~ x")})
    return Problem(model, rows(1200, x=walk(rng, 1200)), chain(rng, 2) | truth)


# Explicit dwell times


@recipe
def bouts_of_three_kinds(rng: Rng) -> Problem:
    return Problem(bh.HSMM(3, {"y": bh.Normal()}), rows(800), bouts(rng, 3) | normal(rng, 3))


@recipe
def bouts_on_a_wandering_covariate(rng: Rng) -> Problem:
    model = bh.HSMM(2, {"y": bh.Normal(mu="~ x")})
    return Problem(model, rows(600, x=walk(rng, 600)), bouts(rng, 2) | lines(rng, 2))


@recipe
def bouts_with_wild_values(rng: Rng) -> Problem:
    truth = bouts(rng, 2) | normal(rng, 2) | {"y_nu": 6}
    return Problem(bh.HSMM(2, {"y": bh.StudentT()}), rows(600), truth, wild(rng))


@recipe
def bouts_of_faint_signs(rng: Rng) -> Problem:
    truth = {"initial": [0.5, 0.5], "dwell_mu": rng.uniform(3, 20, 2), "y_p": [0.15, rng.uniform(0.5, 0.8)]}
    return Problem(bh.HSMM(2, {"y": bh.Bernoulli()}, dwell=bh.dwell.Poisson()), rows(1000), truth)


# Continuous time


@recipe
def visits_in_four_states(rng: Rng) -> Problem:
    model = bh.CTHMM(4, {"y": bh.Normal()}, sequence="id", time="t")
    return Problem(model, panel(rng, 100, 10), rates(rng, 4) | normal(rng, 4))


@recipe
def visits_behind_a_covariate(rng: Rng) -> Problem:
    model = bh.CTHMM(2, {"y": bh.Normal(mu="~ x")}, sequence="id", time="t")
    design = panel(rng, 80, 8).assign(x=np.repeat(rng.normal(size=80), 8))
    return Problem(model, design, rates(rng, 2) | lines(rng, 2))


@recipe
def visits_behind_group_effects(rng: Rng) -> Problem:
    model = bh.CTHMM(2, {"y": bh.Normal(mu="~ (1 | id)")}, sequence="id", time="t")
    truth = {"y_mu": [0, rng.uniform(3, 6)], "y_sigma": 0.8} | groups(rng, 2, 15, "y_mu", rng.uniform(2, 8))
    return Problem(model, panel(rng, 15, 30), rates(rng, 2) | truth)


@recipe
def misread_stages_of_a_disease(rng: Rng) -> Problem:
    model = bh.CTHMM(3, {"y": bh.Categorical(range(3))}, sequence="id", time="t", allowed=[(0, 1), (1, 0), (1, 2)])
    generator = rng.uniform(0.05, 0.3, (3, 3)) * [[0, 1, 0], [1, 0, 1], [0, 0, 0]]
    readings = (0.7 * np.eye(3) + 0.3 * rng.dirichlet([2, 2, 2], 3))[rng.permutation(3)]
    return Problem(model, panel(rng, 150, 8), {"initial": [0.7, 0.2, 0.1], "generator": generator, "y_p": readings})


@recipe
def a_marker_until_death(rng: Rng) -> Problem:
    moves = [(0, 1), (1, 2), (0, 3), (1, 3), (2, 3)]
    columns = {"sequence": "id", "time": "t", "known": "status"}
    model = bh.CTHMM(4, {"y": bh.LogNormal()}, allowed=moves, exact=[3], **columns)
    generator = rng.uniform(0.5, 1.5, (4, 4)) * [[0, 0.2, 0, 0.02], [0, 0, 0.2, 0.05], [0, 0, 0, 0.2], [0, 0, 0, 0]]
    truth = {"y_mu": rng.permutation(levels(rng, 3, 0.6, 1.5)), "y_sigma": 0.4}
    return Problem(model, panel(rng, 120, 8), {"initial": [0.6, 0.3, 0.1, 0], "generator": generator} | truth)
