"""EM for Markov chains in discrete time (Baum-Welch) and in continuous time.

Each step raises the expected log-likelihood of the hidden path and the data together, so the likelihood never
falls. Parameters with a closed form take it, and the others a few quasi-Newton steps. Priors play no part.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from scipy.optimize import minimize
from scipy.special import xlogy

from bayes_hmm.arrays import Floats
from bayes_hmm.binding.base import Observed, Values
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.binding.weights import row_weights, sequence_weights
from bayes_hmm.chains.base import HiddenChain
from bayes_hmm.data.records import naming_rows
from bayes_hmm.emissions import families
from bayes_hmm.emissions.categorical import Categorical
from bayes_hmm.emissions.stream import Stream
from bayes_hmm.inference.labelled_draws import posterior_dataset
from bayes_hmm.inference.optimise import Peak
from bayes_hmm.inference.target import Target
from bayes_hmm.parameters.base import Parameter
from bayes_hmm.parameters.priors import Prior
from bayes_hmm.parameters.roles import Sample
from bayes_hmm.results.draws import Draws

STEP = "step"
MAX_NUMERICAL = 100
_NUMERICAL_ITERATIONS = 8
_PLAIN_MEANS = (families.Poisson, families.Exponential, families.Bernoulli, families.Binomial)


@dataclass(frozen=True)
class _Expected:
    """Given the data: each row's state, and for each matrix of the stack the time in each state and the moves.

    All are multiplied by the weights of the sequences.
    """

    states: Floats
    holding: Floats
    moves: Floats

    def score(self, chain: HiddenChain, log_emission: Floats) -> float:
        """The expected log-likelihood of path and data under other parameters."""
        total = (self.states * np.where(self.states > 0, log_emission, 0.0)).sum()
        total += xlogy(self.states[chain.starts], chain.initial).sum()
        return float(total + chain.expected_log_moves(self.holding, self.moves))


def _ratio(parameter: Parameter, current: Floats, above: Floats, below: Floats) -> Floats:
    """Sums by state, divided, and pooled if the parameter is shared. A fixed or unvisited entry keeps its value."""
    if above.ndim > len(parameter.shape):
        above, below = above.sum(axis=0), below.sum(axis=0)
    with np.errstate(all="ignore"):
        return np.where(parameter.affected & (below > 1e-200), above / below, current)


def _shares(parameter: Parameter, current: Floats, counts: Floats) -> Floats:
    """Counts as probabilities along the last axis. A row with no counts keeps its values."""
    counts = counts.sum(axis=0) if counts.ndim > len(parameter.shape) else counts
    total = counts.sum(axis=-1, keepdims=True)
    return np.where(total > 1e-200, counts / np.maximum(total, 1e-200), current)


def _chain_updates(bound: BoundParts, observed: Observed, values: Values, expected: _Expected) -> dict[str, Floats]:
    """A stationary start ties the first states to the moves, which then have no closed form."""
    plain = {name: p.base for name, p in bound.dynamics.predictors.items() if p.design is None}
    updates = {}
    for name, p in plain.items() if not bound.dynamics.stationary else ():
        if name == "initial":
            updates[name] = _shares(p, values[name], expected.states[observed.records.starts])
        else:
            updates[name] = bound.dynamics.best_moves(values[name], expected.holding.sum(0), expected.moves.sum(0))
    return updates


def _stream_updates(stream: Stream, observed: Observed, values: Values, expected: _Expected) -> dict[str, Floats]:
    """Nothing for a family that has no closed form, or that has formulas or lags."""
    family, kind = stream.family, type(stream.family)
    if family.formulas or family.ar or kind not in (*_PLAIN_MEANS, families.Normal, families.LogNormal, Categorical):
        return {}
    first, *others = (predictor.base for predictor in stream.predictors.values())
    seen = stream.scored(observed.records, observed.values[stream.column])
    y, weights = observed.values[stream.column][seen], expected.states[seen]
    if kind is Categorical:
        counts = np.array([np.bincount(y.astype(int), w, first.shape[-1]) for w in weights.T])
        return {first.name: _shares(first, values[first.name], counts)}
    total = weights.sum(axis=0)
    if kind in _PLAIN_MEANS:
        n = family.extras(observed.records, observed.values[stream.column]).get("n")
        return {first.name: _ratio(first, values[first.name], y @ weights, total if n is None else n[seen] @ weights)}
    y, (spread,) = family.summarised(y, {}), others
    sigma = values[spread.name]
    precision = np.nan_to_num((np.nanmin(sigma) / sigma) ** 2)  # matters only where states share their mean
    mu = _ratio(first, values[first.name], precision * (y @ weights), precision * total)
    variance = _ratio(spread, sigma**2, (weights * np.nan_to_num(y[:, None] - mu) ** 2).sum(axis=0), total)
    floor = np.minimum(Sample(y).resolution if len(y) else 0.0, sigma)  # a state must not collapse onto tied values
    return {first.name: mu, spread.name: np.maximum(np.sqrt(variance), floor)}


def _numerical_updates(
    bound: BoundParts, observed: Observed, values: Values, expected: _Expected, parameters: list[Parameter]
) -> dict[str, Floats]:
    """Values of `parameters` that score higher, if there are any."""
    if (size := sum(p.size for p in parameters)) > MAX_NUMERICAL:
        raise ValueError(f"EM takes {MAX_NUMERICAL} parameters with no closed form, not {size}. Use fit_mle().")
    parameters = [replace(p, prior=Prior("Normal")) for p in parameters]  # a prior's bounds do not hold
    start = np.concatenate([p.start(values[p.name]) for p in parameters])
    steps = np.concatenate([p.steps for p in parameters]) / expected.states.sum() ** 0.5
    stops = np.cumsum([p.size for p in parameters])[:-1]

    def at(z: Floats) -> dict[str, Floats]:
        pieces = np.split(start + z * steps, stops)
        return {p.name: np.array(p.constrain(u), order="C") for p, u in zip(parameters, pieces, strict=True)}

    def loss(z: Floats) -> float:
        gain = expected.score(*bound.evaluate({**values, **at(z)}, observed)) - before
        return -gain if np.isfinite(gain) else 1e6

    with np.errstate(all="ignore"):
        before = expected.score(*bound.evaluate(values, observed))
        options = {"maxiter": _NUMERICAL_ITERATIONS, "eps": 1e-5}
        result = minimize(loss, np.zeros(size), method="L-BFGS-B", options=options)
        return at(result.x) if result.fun < 0 else {}


def _iterate(bound: BoundParts, observed: Observed, values: Values) -> Iterator[tuple[Values, float]]:
    """The given values and those after each step, with their log-likelihoods."""
    if penalised := [p.name for p in bound.free if p.penalised]:
        raise ValueError(f"EM cannot estimate splines or group effects ({penalised[0]}). Use fit().")
    weights, by_row = sequence_weights(observed), row_weights(observed)[:, None]
    while True:
        chain, log_emission = bound.evaluate(values, observed)
        yield values, float(chain.loglik(log_emission) @ weights)
        with naming_rows(observed.records):
            holding, moves = chain.expected_statistics(log_emission, weights)
            expected = _Expected(by_row * chain.smooth(log_emission), holding, moves)
        complete = {**bound.constants, **values}
        updates = _chain_updates(bound, observed, complete, expected)
        for stream in bound.streams:
            updates |= _stream_updates(stream, observed, complete, expected)
        values = {name: np.array(updates.get(name, value), order="C") for name, value in values.items()}
        if rest := [p for p in bound.free if p.name not in updates]:
            values = values | _numerical_updates(bound, observed, values, expected, rest)


def _run(bound: BoundParts, observed: Observed, start: Values, steps: int, tolerance: float) -> tuple[Values, Floats]:
    if not (isinstance(steps, int | np.integer) and steps >= 1 and tolerance >= 0):
        raise ValueError("steps must be a whole number from 1, and tolerance cannot be negative.")
    trace: list[float] = []
    for values, height in _iterate(bound, observed, start):
        trace.append(height)
        if len(trace) > steps or (len(trace) > 1 and abs(trace[-1] - trace[-2]) < tolerance):
            return values, np.array(trace)
    raise AssertionError("the steps never run out")


def improve(draws: Draws, observed: Observed, steps: int, tolerance: float) -> dict[str, xr.Dataset]:
    """The groups of the fit that EM reaches from one draw. The states keep their labels."""
    if len(draws) > 1 or not isinstance(draws.bound, BoundParts):
        raise ValueError("EM starts from one draw of an HMM or a CTHMM: use the model's fix() or fit_mle().")
    values, trace = _run(draws.bound, observed, draws[0], steps, tolerance)
    return {
        "posterior": posterior_dataset(draws.bound, {name: value[None, None] for name, value in values.items()}),
        "trace": xr.Dataset({"log_likelihood": (STEP, trace)}, {STEP: np.arange(len(trace))}),
    }


def climb_by_em(target: Target, x: Floats, iterations: int = 2000, tolerance: float = 1e-7) -> Peak:
    """EM from a point of `target`. The peak's height is its log-likelihood."""
    values, trace = _run(target.bound, target.observed, target.constrain(x), iterations, tolerance)
    exact = target.unconstrain({name: np.where(v == 0, 1e-100, v) for name, v in values.items()})
    return Peak(np.where(np.isfinite(exact), exact, target.start(dict(values))), trace[-1])
