"""Tuning and running the chains of a multilevel posterior."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from bayes_hmm.arrays import Array, Floats
from bayes_hmm.inference.metric import balanced_axes
from bayes_hmm.inference.multilevel.approximation import Integrated, effects_of, spread_scale
from bayes_hmm.inference.multilevel.chain import Chain, Fold, Tuning
from bayes_hmm.inference.multilevel.transport import Curvature, Frame, Quadratic
from bayes_hmm.inference.multilevel.unit_modes import UnitModes
from bayes_hmm.inference.sampling import Chains, SamplerOptions, side_by_side

_WINDOWS = (0.1, 0.25, 0.45, 0.85, 1.0)
"""Where the stages of tuning end. The quadratic is fitted after the first three, and the axes after the first four."""
_FEWEST_TO_LEARN, _CURVATURES, _LONGEST = 10, 8, 6.0
_RARE_JUMPS, _JUMPS, _TWO_MODES = 0.2, 4.0, 0.002


class Sampler(Chains):
    """Chains that start around an approximation. `tune` them, and then `run` them as often as is needed."""

    def __init__(self, start: Integrated, options: SamplerOptions, rng: np.random.Generator) -> None:
        self._layout, self._options, self._rng = (layout := start.layout), options, rng
        scale = np.append(1.2 * spread_scale(layout), np.ones(len(layout.top.index)))
        fold, scales = Fold.around(layout, start.frame.spreads[None]), np.ones(layout.units.index.shape)
        self.tuning = Tuning(start.quadratic, fold, np.diag(scale), 1.0, scales, start.modes, _jumps(start.modes))
        self._chains = [self._dispersed(start, own) for own in rng.spawn(options.chains)]

    def _dispersed(self, start: Integrated, rng: np.random.Generator) -> Chain:
        """Wider than the approximation, unless the posterior is far lower there than that says."""
        layout, n = self._layout, len(start.frame.spreads)
        here = start.frame.locate(start.point, effects_of(layout, start.point))
        move = 1.5 * rng.standard_normal(len(self.tuning.axes)) @ self.tuning.axes
        with np.errstate(all="ignore"):
            lowest = start.frame.density(here, layout.evaluate(here.point))[0] - 5 * len(move) - 10
            for share in (*0.6 ** np.arange(12), 0.0):
                frame = Frame(start.quadratic, start.frame.spreads + share * move[:n])
                place = frame.place(here.top + share * move[n:], here.units)
                if frame.density(place, layout.evaluate(place.point))[0] > lowest:
                    break
        return Chain(place, rng)

    def tune(self, *, refit: bool = True) -> None:
        """Unless it may `refit` the quadratic, it learns only the steps and the axes."""
        tune, chains = self._options.tune, self._chains
        ends = np.rint(tune * np.array([0, *_WINDOWS])).astype(int)
        with side_by_side("Tuning", len(chains), tune, self._options.shown) as repeat:
            for stage, length in enumerate(np.diff(ends)):
                window = _Window(self.tuning, chains, length, self._options.target_accept, refit and stage < 3)
                repeat(window.sweep, length)
                if length >= _FEWEST_TO_LEARN and stage < len(_WINDOWS) - 1:
                    with np.errstate(all="ignore"):
                        self.tuning = window.learned(self._rng if stage in (1, 2) else None)
        steps = (
            np.exp(np.log([getattr(chain, name) for chain in chains]).mean(axis=0)) for name in ("step", "unit_steps")
        )
        step, unit_steps = steps
        for chain in chains:
            chain.step, chain.unit_steps = step, unit_steps
            with np.errstate(all="ignore"):
                chain.use(self.tuning)

    def traced(self, sweeps: int) -> dict[str, Floats]:
        """The chains' standard coordinates and forces (chain, sweep, ...)."""
        traces = [list[dict[str, Floats]]() for _ in self._chains]

        def sweep(number: int) -> int:
            self._chains[number].sweep(self._options.target_accept)
            traces[number].append({k: self._chains[number].trace[k] for k in ("population", "force", "units")})
            return 1

        with side_by_side("Correcting", len(traces), sweeps, self._options.shown) as repeat:
            repeat(sweep, sweeps)
        return {name: np.array([[trace[name] for trace in own] for own in traces]) for name in traces[0][0]}

    def _advance(self, number: int, draws: int, thin: int) -> tuple[Floats, dict[str, Array]]:
        chain, diverged = self._chains[number], False
        for _ in range(thin):
            chain.sweep(self._options.target_accept)
            diverged |= bool(chain.statistics["diverging"])
        x, height = chain.draw()
        return x[None], {
            k: np.array([v]) for k, v in (chain.statistics | {"diverging": diverged, "lp": height}).items()
        }


def _jumps(modes: UnitModes | None) -> float:
    return _JUMPS if modes and modes.second_shares.max() > _TWO_MODES else _RARE_JUMPS


class _Window:
    """One stage of tuning, and what the chains saw in it after its first quarter."""

    def __init__(self, tuning: Tuning, chains: list[Chain], length: int, target_accept: float, refit: bool) -> None:
        self._tuning, self._chains, self._length, self._target_accept = tuning, chains, length, target_accept
        self._done = [0] * len(chains)
        self._traces = [list[dict[str, Floats]]() for _ in chains]
        self._curvatures = [list[Curvature]() for _ in chains]
        count = -(-_CURVATURES // len(chains)) * (refit and length >= _FEWEST_TO_LEARN)
        self._measured = set(length - np.arange(count) * (length * 3 // 4) // max(count, 1))

    def sweep(self, number: int) -> int:
        chain = self._chains[number]
        if not self._done[number]:
            chain.use(self._tuning)
        self._done[number] = done = self._done[number] + 1
        chain.sweep(self._target_accept, 1.5 / (done + 2) ** 0.7)
        if done > self._length // 4:
            self._traces[number].append(dict(chain.trace))
        if done in self._measured:
            self._curvatures[number].append(Curvature.at(self._tuning.quadratic.layout, chain.point))
        return 1

    def _seen(self, name: str) -> Floats:
        return np.array([trace[name] for own in self._traces for trace in own])

    def learned(self, rng: np.random.Generator | None) -> Tuning:
        """With a generator, the units' modes are searched for again."""
        tuning, layout = self._tuning, self._tuning.quadratic.layout
        points, forces, n = self._seen("population"), self._seen("force"), len(layout.spreads)
        scale = (points.var(axis=0) / forces.var(axis=0)) ** 0.25
        scale = np.where(np.isfinite(scale) & (scale > 0), scale, np.linalg.norm(tuning.axes, axis=0))
        if not any(self._curvatures):
            axes = block_diag(np.diag(scale[:n]), balanced_axes(points[:, n:], forces[:, n:], scale[n:]))
            duration = np.clip(2 * (points.std(axis=0) / np.linalg.norm(axes, axis=0)).max() - 1, 1, _LONGEST)
            scales = (
                (self._seen("units").var(axis=0) / self._seen("unit_force").var(axis=0)) ** 0.25
                if layout.n_units
                else tuning.scales
            )
            return replace(tuning, axes=axes, duration=duration, scales=np.nan_to_num(scales, nan=1.0).clip(0.3, 3))
        point = self._seen("point").mean(axis=0)
        curvature = Curvature.mean([c for own in self._curvatures for c in own])
        quadratic, modes = Quadratic.through(layout, curvature, point, self._seen("slope").mean(axis=0)), tuning.modes
        if rng is not None and modes:
            modes = UnitModes.find(layout, point, [*(chain.effects for chain in self._chains[:4]), *modes.effects], rng)
        fold = Fold.around(layout, spreads := self._seen("point")[:, layout.spreads])
        scale[:n] *= np.nan_to_num(fold.forward(spreads).std(axis=0) / points[:, :n].std(axis=0), nan=1.0).clip(0.1, 10)
        scale[n:] = 1.0  # the top's standard coordinates are new
        return Tuning(quadratic, fold, np.diag(scale), tuning.duration, tuning.scales, modes, _jumps(modes))
