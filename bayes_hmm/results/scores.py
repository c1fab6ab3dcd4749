"""Pointwise predictive terms that are valid for a time series, and the scores built on them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import correlate
from scipy.special import logsumexp

from bayes_hmm.arrays import CHAIN, DRAW, OBS, Bools, Floats, Ints
from bayes_hmm.binding.base import Observed
from bayes_hmm.chains.base import log
from bayes_hmm.data.records import Records
from bayes_hmm.kernels.rows import scale_emissions
from bayes_hmm.results.draws import Draw, Draws
from bayes_hmm.results.lagged_terms import lagged_terms
from bayes_hmm.results.states import by_draw, log_likelihood, row_labels

MOST_TERMS = 50_000_000


def log_predictive(probabilities: Floats, log_emission: Floats) -> Floats:
    """log sum_k P(k) p(y_t | k) for each row."""
    scaled, top = scale_emissions(log_emission)
    term = log(np.einsum("tk,tk->t", probabilities, scaled)) + top
    if (lost := term < top - 600).any():
        term[lost] = logsumexp(log(probabilities[lost]) + log_emission[lost], axis=1)
    return term


def scored_rows(draws: Draws, observed: Observed) -> Bools:
    """The rows that have a term: those with an observation that the likelihood does not condition on."""
    chain, log_emission = draws.bound.evaluate(draws[0], observed)
    scored = (log_emission != 0).any(axis=1)
    if "known_log" in observed.inputs:  # exact states are ruled out even where nothing was recorded
        scored &= np.any([~np.isnan(y).reshape(len(y), -1).all(axis=1) for y in observed.values.values()], axis=0)
    first = log_emission[starts := observed.records.starts]
    scored[starts] &= ((first != 0) & (chain.initial > 0)).any(axis=1)
    return scored  # type: ignore[no-any-return]


def time_order(records: Records, kept: Bools) -> Ints:
    """What puts the terms of the `kept` rows, which come in the caller's order, in order of sequence and time."""
    return np.argsort(np.arange(records.n_rows)[records.positions][kept[records.positions]])


def sum_error(terms: Floats, order: Ints | None = None) -> float:
    """The standard error of the sum of terms that are independent or, if they have an `order`, a time series.

    Autocovariances are summed until a pair of them is not positive (Geyer's initial positive sequence). With the
    sequences laid end to end, they also take in whatever the rows of one sequence have in common.
    """
    centred = (terms if order is None else terms[order]) - terms.mean()
    n, total = len(centred), float(centred @ centred)
    if order is None or n < 4 or not total > 0:
        return float(np.sqrt(total))
    pairs = correlate(centred, centred, method="fft")[n - 1 :][: 2 * max(n // 8, 1)].reshape(-1, 2).sum(axis=1)
    used = int(np.argmin(np.append(pairs > 0, False)))
    lost = max(4 * used - 1, 0) / n  # the share of the variance that centring takes from so many lags
    return float(np.sqrt(max((2 * pairs[:used].sum() - total) / (1 - min(lost, 0.5)), total)))


def forecast_terms(draw: Draw) -> Floats:
    """log p(y_t | earlier rows). These sum to the log-likelihood, but for a complete last episode."""
    return log_predictive(draw.hidden.predict(draw.log_emission), draw.log_emission)


def leave_out_terms(draws: Draws, observed: Observed) -> Callable[[Draw], Floats]:
    """A function that gives log p(y_t | all other rows).

    The time of an exact row is itself observed, and nothing follows it, so its term is its density given the past.
    """
    exact = observed.inputs.get("known_exact", observed.inputs.get("exact", np.zeros(0, dtype=bool)))
    lagged = lagged_terms(draws, observed)

    def terms(draw: Draw) -> Floats:
        table = draw.log_emission
        values = lagged(draw) if lagged else log_predictive(draw.hidden.leave_out(table), table)
        return np.where(exact, forecast_terms(draw), values) if exact.any() else values

    return terms


def pointwise(draws: Draws, observed: Observed, by: str) -> xr.DataArray:
    if by == "sequence":
        if len(observed.records.lengths) < 2:
            raise ValueError("There is one sequence, so none can be left out. Use by='row'.")
        return log_likelihood(draws, observed)
    records, terms = observed.records, leave_out_terms(draws, observed)
    kept = scored_rows(draws, observed)[records.positions]
    rows = np.arange(records.n_rows)[records.positions][kept]
    values = draws.stack(lambda draw: terms(draw)[rows], observed, "Leaving rows out")
    return by_draw(values, draws, "log_likelihood", **{OBS: row_labels(records)[kept]})


def loo(draws: Draws, observed: Observed, by: str, thinned: bool) -> Any:
    import arviz_stats  # slow to import

    if not thinned:
        units = observed.records.n_rows if by == "row" else len(observed.records.lengths)
        draws = draws.thin(max(MOST_TERMS // units, 400))
    terms = pointwise(draws, observed, by)
    # A term that no parameter affects needs no reweighting, but smoothing its weights would divide by zero.
    terms = terms + 1e-12 * xr.DataArray(np.random.default_rng(0).random(draws.shape), dims=(CHAIN, DRAW))
    total = terms.sum(terms.dims[2:])
    efficiency = float(arviz_stats.ess(total, method="mean")) / len(draws)
    tree = xr.DataTree.from_dict(
        {"posterior": total.to_dataset(name="total"), "log_likelihood": terms.to_dataset(name="y")}
    )
    result = arviz_stats.loo(tree, pointwise=True, reff=min(efficiency, 1.0))
    if by == "row":
        result.se = sum_error(result.elpd_i.values, time_order(observed.records, scored_rows(draws, observed)))
    return result


@dataclass(frozen=True)
class FutureScore:
    """The result of `Fit.leave_future_out`: how well the model forecasts one step ahead.

    Attributes
    ----------
    pointwise : pandas.Series
        For each predicted row, log p(y | earlier rows) under a posterior that has seen only those.
    refits : int
        How many times the model was fitted.
    se : float
        The standard error of `elpd`. It allows for the dependence between neighbouring rows.
    """

    pointwise: pd.Series
    refits: int
    se: float

    @property
    def elpd(self) -> float:
        """The total score, which is the sum of `pointwise`. Higher is better."""
        return float(self.pointwise.sum())

    def __repr__(self) -> str:
        basis = f"over {len(self.pointwise)} rows, from {self.refits} fits"
        return f"Leave-future-out: elpd {self.elpd:.1f} (se {self.se:.1f}) {basis}"


def leave_future_out(
    refit: Callable[[Bools], tuple[Draws, Observed]], observed: Observed, scored: Bools, start: float
) -> FutureScore:
    """Rows after the share `start` of each sequence are predicted one by one.

    `refit(rows)` gives the posterior given those rows of the frame, and all the data as it reads them. Later rows
    reweight its draws, until under a fifth of them carry the weight and it is fitted again.
    """
    records = observed.records
    share = records.age / records.lengths[records.sequence_of_row]
    coming = np.flatnonzero((share >= start) & scored)
    coming = coming[np.argsort(share[coming], kind="stable")]
    seen, scores, refits = share < start, list[float](), 0
    if not len(coming):
        raise ValueError("No observed row comes after start. Lower it.")
    while len(scores) < len(coming):
        draws, whole = refit(seen[records.positions])
        rows, refits = coming[len(scores) :][: MOST_TERMS // len(draws)], refits + 1
        terms = draws.stack(lambda d, rows=rows: forecast_terms(d)[rows], whole, "Scoring").reshape(len(draws), -1)  # type: ignore[misc]
        log_weights = np.cumsum(np.pad(terms, [(0, 0), (1, 0)]), axis=1)
        totals = logsumexp(log_weights, axis=0)
        effective = np.exp(2 * totals - logsumexp(2 * log_weights, axis=0))[:-1]
        trusted = int(np.argmin(np.append(effective >= len(draws) / 5, False)))
        scores += np.diff(totals)[:trusted].tolist()
        seen[rows[:trusted]] = True
    by_row = np.full(records.n_rows, np.nan)
    by_row[coming] = scores
    terms = pd.Series(by_row[records.positions], row_labels(records), name="elpd").dropna()
    return FutureScore(terms, refits, sum_error(terms.to_numpy(), time_order(records, ~np.isnan(by_row))))
