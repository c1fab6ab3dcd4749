"""Pointwise predictive terms that are valid for a time series, and the scores built on them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from bayes_hmm.arrays import CHAIN, DRAW, OBS, Array, Bools, Floats, Ints
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.weights import row_weights, sequence_weights
from bayes_hmm.chains.base import log
from bayes_hmm.data.weights import MAX_COPIED_ROWS, repeated
from bayes_hmm.errors import DataError
from bayes_hmm.kernels.rows import scale_emissions
from bayes_hmm.results.draws import Draw, Draws
from bayes_hmm.results.lagged_sums import lagged_sums
from bayes_hmm.results.lagged_terms import lagged_terms
from bayes_hmm.results.states import by_draw, log_path_probability, row_labels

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


def log_certainty(estimate: Draws, observed: Observed) -> float:
    """The log probability of the Viterbi path given the data, at the rows where something was observed."""
    scored = scored_rows(estimate, observed)

    def by_sequence(draw: Draw) -> Floats:
        return log_path_probability(draw, np.where(scored, draw.hidden.viterbi(draw.log_emission), -1))

    return float(sequence_weights(observed) @ estimate.mean(by_sequence, observed, "Weighing the path"))


@dataclass(frozen=True)
class Entries:
    """The entries of a pointwise score: one for each copy of a row or of a sequence, in the caller's order.

    Each is a `share` of the term numbered `term`, since a weight that is not whole is split into equal parts below 1.
    `order` puts the entries of rows in order of sequence, copy and time, and `lengths` counts them in each copy.
    """

    term: Ints
    share: Floats
    order: Ints | None = None
    lengths: Ints | None = None

    @classmethod
    def of(cls, observed: Observed, kept: Bools | None = None) -> Self:
        """For the `kept` rows, or else for the sequences."""
        records = observed.records
        rows = None if kept is None else np.arange(records.n_rows)[records.positions][kept[records.positions]]
        weights = sequence_weights(observed) if rows is None else row_weights(observed)[rows]
        counts = np.ceil(weights * (1 - 1e-9))
        if counts.sum() > max(MAX_COPIED_ROWS, len(counts)):
            raise DataError(
                f"With its weights, the score would have {counts.sum():,.0f} terms, and the limit is "
                f"{MAX_COPIED_ROWS:,}. Compare the results of fit_mle by information_criteria()."
            )
        term, copy = repeated(counts.astype(np.int64))
        if rows is None:
            return cls(term, (weights / counts)[term])
        series = records.sequence_of_row[rows[term]] * int(counts.max(initial=1)) + copy
        return cls(term, (weights / counts)[term], np.lexsort((rows[term], series)), np.unique_counts(series).counts)

    @property
    def layout(self) -> dict[str, Any]:
        """The arguments of `sum_error` for these entries."""
        return {name: array for name, array in vars(self).items() if name != "term" and array is not None}


def sum_error(
    terms: Floats, order: Ints | None = None, share: Floats | None = None, lengths: Ints | None = None
) -> float:
    """The standard error of the sum of terms that are independent or, if they have an `order`, a time series.

    Autocovariances within series of these `lengths` are summed until a pair of them is not positive (Geyer's initial
    positive sequence). About the mean of all series, they also take in whatever the rows of one have in common. A term
    that is a `share` of a whole one counts as that share of a case.
    """
    share = np.ones(len(terms)) if share is None else share
    centred = ((terms - share * terms.sum() / share.sum()) / np.sqrt(share))[slice(None) if order is None else order]
    n, total = len(centred), float(centred @ centred)
    if order is None or n < 4 or not total > 0:
        return float(np.sqrt(total))
    lengths = np.array([n]) if lengths is None else lengths
    pairs = lagged_sums(centred, lengths, 2 * max(n // 8, 1) - 1).reshape(-1, 2).sum(axis=1)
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
    """The term of one copy of each row or sequence."""
    if by == "sequence":
        if len(observed.records.lengths) < 2 and sequence_weights(observed)[0] <= 1:
            raise ValueError("There is one sequence, so none can be left out. Use by='row'.")
        values = draws.stack(lambda draw: draw.hidden.loglik(draw.log_emission), observed, "Log-likelihoods")
        return by_draw(values, draws, "log_likelihood", sequence=observed.records.sequences)
    records, terms = observed.records, leave_out_terms(draws, observed)
    kept = scored_rows(draws, observed)[records.positions]
    rows = np.arange(records.n_rows)[records.positions][kept]
    values = draws.stack(lambda draw: terms(draw)[rows], observed, "Leaving rows out")
    return by_draw(values, draws, "log_likelihood", **{OBS: row_labels(records)[kept]})


def reweighed(terms: xr.DataArray, counts: Array) -> Any:
    """ArviZ's leave-one-out score from terms (chain, draw, entry), each of which the likelihood has so many times."""
    import arviz_stats  # slow to import

    # A term that no parameter affects needs no reweighting, but smoothing its weights would divide by zero.
    terms = terms + 1e-12 * xr.DataArray(np.random.default_rng(0).random(terms.shape[:2]), dims=(CHAIN, DRAW))
    total = terms.dot(xr.DataArray(counts, dims=terms.dims[2:]))
    efficiency = float(arviz_stats.ess(total, method="mean")) / total.size
    tree = xr.DataTree.from_dict(
        {"posterior": total.to_dataset(name="total"), "log_likelihood": terms.to_dataset(name="y")}
    )
    return arviz_stats.loo(tree, pointwise=True, reff=min(efficiency, 1.0))


def loo(draws: Draws, observed: Observed, by: str, thinned: bool) -> Any:
    if not thinned:
        units = observed.records.n_rows if by == "row" else len(observed.records.lengths)
        draws = draws.thin(max(MOST_TERMS // units, 400))
    entries = Entries.of(observed, scored_rows(draws, observed) if by == "row" else None)
    terms = pointwise(draws, observed, by)
    counts = np.bincount(entries.term)
    terms = terms * entries.share[np.cumsum(counts) - 1]
    result = reweighed(terms, counts)
    if observed.weights is not None:  # the copies of a term have one score, which was worked out once
        fitted = logsumexp(terms.values, axis=(0, 1)) - np.log(len(draws))
        result.elpd_i, result.pareto_k = result.elpd_i[entries.term], result.pareto_k[entries.term]
        result.elpd, result.n_data_points, result.log_weights = float(result.elpd_i.sum()), len(entries.term), None
        result.p = float(fitted @ counts) - result.elpd
    result.se = sum_error(result.elpd_i.values, **entries.layout)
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
    return FutureScore(terms, refits, sum_error(terms.to_numpy(), **Entries.of(observed, ~np.isnan(by_row)).layout))
