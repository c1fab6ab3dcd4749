"""The run at one mode: sampled by whichever method suits, repeated or prolonged if need be, and relabelled."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from bayes_hmm.arrays import CHAIN, DRAW, STATE, Array, Floats, Ints
from bayes_hmm.binding.base import Values
from bayes_hmm.checks.convergence import ESS_PER_CHAIN, R_HAT_AIM, R_HAT_FAILED, TOLERATED_DIVERGENCES, run_findings
from bayes_hmm.inference.approximate import around_peak, with_effects_integrated
from bayes_hmm.inference.atlas.sampler import Sampler as AtlasSampler
from bayes_hmm.inference.labelled_draws import posterior_dataset
from bayes_hmm.inference.multilevel.approximation import Integrated
from bayes_hmm.inference.multilevel.sampler import Sampler
from bayes_hmm.inference.nuts import run_nuts
from bayes_hmm.inference.optimise import Laplace
from bayes_hmm.inference.sampling import Chains, Run, SamplerOptions
from bayes_hmm.inference.target import Target
from bayes_hmm.relabel import Symmetry
from bayes_hmm.results.draws import Draws
from bayes_hmm.results.labelling import stephens_permutations
from bayes_hmm.results.summary import worst_mixing
from bayes_hmm.running import say

_FEWEST_PROLONGED = 500
_STEPS_IF_NORMAL = 16
_LONGEST_RETRIED = (100, 30)
"""With more leapfrog steps a draw, smaller steps cost much and seldom help: the model needs changing."""
_DOUBLINGS, _HOPELESS, _R_HAT_MARGIN = 3, 1.3, 0.001

type Approximation = Laplace | Integrated


@dataclass(frozen=True)
class Mode:
    """A run at a mode, its `permutations` (chain, draw, state), and `x`, the points with those applied."""

    laplace: Approximation
    run: Run
    permutations: Ints
    x: Floats
    mass: float = 1.0


def sample_mode(
    target: Target, laplace: Approximation, symmetry: Symmetry, options: SamplerOptions, rng: np.random.Generator
) -> Mode:
    if isinstance(laplace, Integrated):
        if options.approximate:
            return _as_labelled(laplace, symmetry, with_effects_integrated(laplace, options, rng))
        return _sample_by_units(target, laplace, symmetry, options, rng)
    if options.approximate:
        return _as_labelled(laplace, symmetry, around_peak(target, laplace, options, rng))
    return _sample_by_nuts(target, laplace, symmetry, options, rng)


def _as_labelled(laplace: Approximation, symmetry: Symmetry, run: Run) -> Mode:
    return Mode(laplace, run, np.tile(np.arange(symmetry.n_states), (*run.x.shape[:2], 1)), run.x)


def _stay_apart(target: Target, values: Values, peak: Values) -> bool:
    """Whether every two states have an emission's parameter whose ranges, over the draws and the peak, are far apart.

    No labels have switched then, and relabelling, which costs a pass a draw, would change nothing.
    """
    apart = np.eye(len(target.bound.states), dtype=bool)
    for base in (predictor.base for stream in target.bound.streams for predictor in stream.predictors.values()):
        if base.size and base.dims[:1] == (STATE,):
            seen = np.concatenate(
                [own[base.name].reshape(-1, len(apart), base.slots[0].size) for own in (values, peak)]
            )
            low, high = seen.min(axis=0), seen.max(axis=0)
            apart |= (low[:, None] - high > np.minimum((high - low)[:, None], high - low)).any(axis=-1)
    return bool((apart | apart.T).all())


def _is_long(options: SamplerOptions) -> bool:
    """Whether a run is long enough that convergence is what its user is after."""
    return min(options.draws, 250 * options.chains) >= _FEWEST_PROLONGED


def _sample_by_units(
    target: Target, start: Integrated, symmetry: Symmetry, options: SamplerOptions, rng: np.random.Generator
) -> Mode:
    sampler = Sampler(start, options, rng)
    sampler.tune()
    return prolonged(target, start, symmetry, sampler, options)


def prolonged(
    target: Target, start: Approximation, symmetry: Symmetry, sampler: Chains, options: SamplerOptions
) -> Mode:
    """Chains that have not quite converged go on for as long again, and every other draw is kept.

    Those on an atlas learn from a run that stuck or diverged. If that was their first, it is replaced.
    """
    mode, on_atlas = relabelled(target, start, symmetry, sampler.run(options.draws)), isinstance(sampler, AtlasSampler)
    diverged = on_atlas and mode.run.statistics["diverging"].mean() > TOLERATED_DIVERGENCES
    for doubling in range(0 if mode.run.interrupted else _DOUBLINGS if _is_long(options) else int(diverged)):
        ess, r_hat, slowest = worst_mixing(mode.x)
        name = next(p.label for p in target.bound.free if slowest in target.places[p.name])
        reason = f"The worst R-hat is {r_hat:.3f}, and the least ESS is {ess:.0f}, in {name}"
        if r_hat < R_HAT_AIM - _R_HAT_MARGIN and ess > 1.1 * ESS_PER_CHAIN * options.chains:
            if not (on_atlas and (reason := _complaint(target, mode, doubling == 0))):
                break
        elif r_hat > _HOPELESS and (doubling or not on_atlas):
            break
        count = f"{doubling + 1} of at most {_DOUBLINGS} times"
        say(f"{reason}: sampling for longer ({count}). Ctrl-C keeps the draws so far.", options.shown)
        try:
            anew = isinstance(sampler, AtlasSampler) and sampler.learn(mode.run, ess) and not doubling
            if (more := sampler.run(options.draws, 2 if anew else 2**doubling)).interrupted:
                raise KeyboardInterrupt
        except KeyboardInterrupt:
            return replace(mode, run=replace(mode.run, interrupted=True))
        mode = relabelled(target, start, symmetry, more if anew else _thinned(mode.run, more))
    return mode


def _complaint(target: Target, mode: Mode, first: bool) -> str:
    """What the diagnosis would say, which sees tails too. Smaller steps are tried only after the `first` run."""
    kinds = ("r_hat", "ess", "divergences") if first else ("r_hat", "ess")
    statistics = xr.Dataset({name: ((CHAIN, DRAW), values) for name, values in mode.run.statistics.items()})
    findings = run_findings(posterior_dataset(target.bound, target.constrain(mode.x)), statistics)
    return next((finding.message.split(". ")[0].rstrip(".") for finding in findings if finding.kind in kinds), "")


def _sample_by_nuts(
    target: Target, laplace: Laplace, symmetry: Symmetry, options: SamplerOptions, rng: np.random.Generator
) -> Mode:
    """A run with divergences is repeated with smaller steps, and without the normal axes if they did not help.

    One that has nearly converged is made three times as long, and thinned. Ctrl-C during either keeps the last
    whole run, marked as interrupted.
    """
    run = run_nuts(target, laplace, options, rng)
    whiten = float(run.statistics["n_steps"].mean()) < _STEPS_IF_NORMAL

    def whole_run(options: SamplerOptions) -> Run:
        if (further := run_nuts(target, laplace, options, rng, whiten=whiten)).interrupted:
            raise KeyboardInterrupt
        return further

    try:
        for target_accept, longest in zip((0.95, 0.99), _LONGEST_RETRIED, strict=True):
            diverging, steps = (run.statistics[name].mean() for name in ("diverging", "n_steps"))
            settled = run.interrupted or diverging <= TOLERATED_DIVERGENCES or steps > longest
            if not settled and target_accept > options.target_accept:
                again = f"sampling again with smaller steps (target_accept={target_accept})"
                say(f"{diverging:.1%} of the draws diverged: {again}.", options.shown)
                options = replace(options, target_accept=target_accept)
                run = whole_run(options)
        mode = relabelled(target, laplace, symmetry, run)
        long_enough = not run.interrupted and _is_long(options)
        if not (long_enough and R_HAT_AIM < (r_hat := worst_mixing(mode.x)[1]) < R_HAT_FAILED):
            return mode
        say(f"The chains nearly agree (R-hat {r_hat:.3f}): sampling twice as many draws more.", options.shown)
        run = _thinned(run, whole_run(replace(options, draws=2 * options.draws)))
    except KeyboardInterrupt:
        run = replace(run, interrupted=True)
    return relabelled(target, laplace, symmetry, run)


def _thinned(run: Run, more: Run) -> Run:
    """A run and its continuation, thinned to the length of the first. No divergence is dropped."""

    def joined(first: Array, second: Array) -> Array:
        sets = np.concatenate([first, second], axis=1).reshape(*first.shape[:2], -1, *first.shape[2:])
        return sets.any(axis=2) if first.dtype == bool else sets[:, :, 0].copy()  # type: ignore[no-any-return]

    return Run(joined(run.x, more.x), {k: joined(v, more.statistics[k]) for k, v in run.statistics.items()}, False)


def relabelled(target: Target, laplace: Approximation, symmetry: Symmetry, run: Run) -> Mode:
    draws = Draws(
        target.bound,
        target.constrain(run.x),
        {CHAIN: np.arange(len(run.x)), DRAW: np.arange(run.x.shape[1])},
    )
    if _stay_apart(target, draws.values, target.constrain(laplace.peak.x)):
        return _as_labelled(laplace, symmetry, run)
    permutations = stephens_permutations(draws, target.observed, symmetry, target.smooth(laplace.peak.x))
    moved = (permutations != np.arange(symmetry.n_states)).any(axis=-1, keepdims=True)
    return Mode(laplace, run, permutations, np.where(moved, target.permute(run.x, permutations), run.x))
