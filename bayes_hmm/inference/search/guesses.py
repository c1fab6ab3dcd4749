"""From a guess at each row's state to starting values, and from the data to what such a guess should look at."""

from typing import Any

import numpy as np

from bayes_hmm.arrays import Bools, Floats
from bayes_hmm.binding.base import Observed
from bayes_hmm.emissions.stream import Stream
from bayes_hmm.inference.search.regression import Line, Regression
from bayes_hmm.parameters.roles import Sample, is_wild

_MOST_SLOPE_FEATURES = 6


class StreamGuesser:
    """One emission's starting values, and its `features`: columns in which rows of the same state lie close together.

    A state sees a value less what covariates, groups and lags make of it. So where the emission's mean has any of
    those, the features are the residuals of one regression through all rows, and each state gets a regression of its
    own. `slopes` are further features, which differ between states whose slopes do. `wild` marks the rows that hold a
    value far from the rest, by a looser rule than that of the priors, since it only shapes the starts.
    """

    def __init__(self, stream: Stream, observed: Observed) -> None:
        records, values, family = observed.records, observed.values[stream.column], stream.family
        self._stream, self._rows = stream, stream.scored(records, values)
        summarised = stream.summarised(records, values)
        self._y, self._key = summarised[self._rows], next(iter(family.roles))
        self._predictor, self._regressions = stream.predictors[self._key], list[tuple[Regression, Line]]()
        self._blocks: list[tuple[str, slice | int]] = []
        self.wild = self._on_all_rows(_any_wild(self._y), False)
        with np.errstate(all="ignore"):
            self.features = np.where(self._rows[:, None], family.features(summarised), np.nan)
        self.slopes = self.features[:, :0]
        if self._predictor.design is not None or family.ar:
            self._regress(observed, family.leads_with_mean)

    def _on_all_rows(self, values: Any, fill: Any) -> Any:
        full = np.full((len(self._rows), *values.shape[1:]), fill)
        full[self._rows] = values
        return full

    def _design(self, observed: Observed) -> tuple[Floats, Floats, list[tuple[Any, int]]]:
        """The terms and lags, the splines' bases, and the groups. `_blocks` notes where the last two go."""
        inputs, name, n_rows = observed.inputs, self._predictor.name, len(self._y)
        terms, bases, groups = [np.zeros((n_rows, 0))], [np.zeros((n_rows, 0))], list[tuple[Any, int]]()
        if self._stream.family.ar:
            terms.append(inputs[f"{self._stream.name}_lags"].T[self._rows])
        if self._predictor.design is not None:
            index = inputs[f"{name}_row"][self._rows]
            terms.append(inputs[f"{name}_x"].T[index])
            for own in (own for own in self._predictor.blocks if own.is_intercept or not own.grouping):
                block, weights = own.name, own.z
                x, before = inputs[f"{block}_x"].T[index], 1 + sum(part.shape[1] for part in (*terms, *bases))
                self._blocks.append((block, len(groups) if x.ndim == 1 else slice(before, before + x.shape[1])))
                groups += [(x, weights.shape[-1])] if x.ndim == 1 else []
                bases += [] if x.ndim == 1 else [x]
        return np.hstack(terms), np.hstack(bases), groups

    def _regress(self, observed: Observed, is_mean: bool) -> None:
        """An emission that has no mean, such as that of an angle, has its features regressed instead."""
        terms, bases, groups = self._design(observed)
        self.wild[self._rows] |= _any_wild(terms)
        tame = ~self.wild[self._rows] | self.wild[self._rows].all()
        self._sizes = np.concatenate([[1.0], [Sample(x).spread for x in terms.T], np.ones(bases.shape[1])])
        dense = np.column_stack([np.ones(len(terms)), terms, bases]) / self._sizes
        ridge = np.where(np.arange(dense.shape[1]) <= terms.shape[1], 1e-3, 0.1)
        responses, link = self.features[self._rows], ((-np.inf, np.inf), True)
        if is_mean:
            n_means = self._predictor.base.shape[-1] if len(self._stream.family.columns(self._stream.column)) > 1 else 1
            responses = self._y.reshape(len(terms), -1)[:, :n_means]
            link = self._predictor.base.support, self._stream.family.support.discrete
        residuals = np.full(responses.shape, np.nan)
        for column, y in enumerate(responses.T):
            seen = ~np.isnan(y)
            regression = Regression(np.where(seen, y, y[seen][0] if seen.any() else 0.5), dense, ridge, groups, *link)
            line = regression.pooled(1.0 * (tame & seen))
            residuals[seen, column] = regression.residuals(line)[seen]
            self._regressions += [(regression, line)] if is_mean else []
        self.wild[self._rows] |= _any_wild(residuals)
        self.features = np.column_stack([self._on_all_rows(residuals, np.nan), self.features[:, responses.shape[1] :]])
        products = residuals[:, :1] * dense[:, 1 : 1 + min(terms.shape[1], _MOST_SLOPE_FEATURES)]
        self.slopes = self._on_all_rows(np.sign(products) * np.sqrt(np.abs(products)), np.nan)

    def guess(self, weights: Floats) -> dict[str, Any]:
        """Starting values, given each row's weight in each state."""
        family, predictors, weights = self._stream.family, self._stream.predictors, weights[self._rows]
        y, found = self._lines(weights) if self._regressions else (self._y, {})
        guess: dict[str, Any] = {}
        for key, value in family.guess(Sample(y, weights)).items():
            guess |= predictors[key].guess(value)
        shapes = {p.name: p.shape for p in self._stream.parameters}
        return {k: np.median(v, axis=0) if np.ndim(v) > len(shapes[k]) else v for k, v in (guess | found).items()}

    def _lines(self, weights: Floats) -> tuple[Floats, dict[str, Floats]]:
        """The values as they would be at typical covariates, and the parameters of each state's regression."""
        y, state, rows = self._y.reshape(len(weights), -1).copy(), weights.argmax(axis=1), np.arange(len(weights))
        columns = []
        for column, (regression, pooled) in enumerate(self._regressions):
            seen = ~np.isnan(y[:, column])
            lines = [regression.fitted(w * seen, pooled) for w in weights.T]
            slopes = np.array([line.slopes for line in lines]) / self._sizes
            effects = [np.array(group) for group in zip(*(line.effects for line in lines), strict=True)]
            typical = regression.mean(slopes[:, 0] + sum(group.mean(axis=1) for group in effects))
            fitted = regression.mean(np.array([line.linear for line in lines])[state, rows])
            y[:, column] += typical[state] - fitted
            columns.append(self._named(typical, slopes, effects))
        by_column = len(self._stream.family.columns(self._stream.column)) > 1
        found = {k: np.stack([c[k] for c in columns], axis=1) if by_column else v for k, v in columns[0].items()}
        return y.reshape(self._y.shape), found

    def _named(self, typical: Floats, slopes: Floats, effects: list[Floats]) -> dict[str, Floats]:
        predictor, n_lags = self._predictor, self._stream.family.ar
        found = {predictor.base.name: typical}
        if n_lags:
            found[f"{self._stream.name}_ar"] = slopes[:, 1 : 1 + n_lags]
        if predictor.design is not None and predictor.design.terms:
            found[f"{predictor.name}_coef"] = slopes[:, 1 + n_lags :][:, : len(predictor.design.terms)]
        for block, place in self._blocks:
            own = (
                slopes[:, place] if isinstance(place, slice) else effects[place] - effects[place].mean(axis=1)[:, None]
            )
            sd = np.sqrt((own**2).mean(axis=1)) + 1e-3 * np.mean(predictor.base.scale)
            found |= {f"{block}_sd": sd, f"{block}_z": own / sd[:, None]}
        return found


def _any_wild(columns: Floats) -> Bools:
    wild = np.zeros(len(columns), dtype=bool)
    for column in np.atleast_2d(columns.T):
        wild |= is_wild(column) | is_wild(column, share=0.05, ranges=2)
    return wild
