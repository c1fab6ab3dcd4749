"""One fit made of the posteriors of several imputations."""

import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, wraps
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arrays import CHAIN
from bayes_hmm.checks.diagnosis import Diagnosis, Finding
from bayes_hmm.errors import DataError
from bayes_hmm.fit import Fit
from bayes_hmm.fit.continuous import ContinuousFit
from bayes_hmm.fit.semi_markov import SemiMarkovFit
from bayes_hmm.saving.writing import save_pooled

IMPUTATION = "imputation"
_BY_DRAW = (
    *("log_likelihood", "occupancy", "moves", "time_budget"),
    *("sample_paths", "episodes", "sample_jumps", "forecast"),
)
_AVERAGED = ("filter", "smooth", "pairwise", "smooth_at", "current_episode", "occupied_states")


def interleaved(parts: Sequence[Any]) -> Any:
    """The imputations' results by draw as one. Their chains take turns, so that the first few chains cover them all."""
    numbered = [(part, part[CHAIN] * len(parts) + number) for number, part in enumerate(parts)]
    if isinstance(parts[0], pd.DataFrame):
        table = pd.concat([part.assign(**{CHAIN: chains}) for part, chains in numbered])
        return table.sort_values(CHAIN, kind="stable", ignore_index=True)
    alike = all(part.drop_vars(CHAIN).coords.equals(parts[0].drop_vars(CHAIN).coords) for part in parts)
    labelled = [part.assign_coords({CHAIN: chains.values}) for part, chains in numbered]
    return xr.concat(labelled, CHAIN, join="override" if alike else "outer", fill_value={"time": 0.0}).sortby(CHAIN)


class _NoSingleData(DataError):
    """What was asked for needs one data set."""


def _across_imputations(name: str, method: Any) -> Callable[..., Any]:
    """A method of a pooled fit. Unless it is given data, each draw meets its own imputation, or else it is refused."""

    @wraps(method)
    def call(self: PooledFit, *args: Any, **keywords: Any) -> Any:
        try:
            return method(self, *args, **keywords)
        except _NoSingleData:
            given = inspect.signature(method).bind(self, *args, **keywords)
            if name not in (*_BY_DRAW, *_AVERAGED):
                other = ", or pass it data" if {"data", "like"} & {*given.signature.parameters} else ""
                raise DataError(
                    f"{name} needs one data set, and a pooled fit has one for each imputation. Call it on each fit in "
                    f".imputations{other}."
                ) from None
        options, n = dict(list(given.arguments.items())[1:]), len(self.imputations)
        if options.get("draws") is not None:
            if options["draws"] < n:
                raise ValueError(f"draws must be at least {n}, so that each imputation has one.")
            options["draws"] //= n
        if "random_seed" in options:
            options["random_seed"] = np.random.default_rng(options["random_seed"])
        parts = (getattr(fit, name)(**options) for fit in self.imputations)
        return interleaved(list(parts)) if name in _BY_DRAW else sum(parts) / n

    return call


def _pooling[C: type](kind: C) -> C:
    for name, method in inspect.getmembers(kind, inspect.isfunction):
        if not name.startswith("_"):
            setattr(kind, name, _across_imputations(name, method))
    return kind


class Pooled(Fit):
    """The draws are in the terms of the first imputation's model. `_fitted` has all imputations, to average over."""

    imputations: tuple[Fit, ...]
    _join: Callable[[Sequence[Fit]], Any]

    def _data(self, data: Any = None) -> Any:
        if data is None:
            raise _NoSingleData("A pooled fit has a data set for each imputation. Use one of the fits in .imputations.")
        return super()._data(data)

    @property
    def priors(self) -> Any:
        raise ValueError("Each imputation has default priors of its own. See the priors of the fits in .imputations.")

    @property
    def modes(self) -> pd.DataFrame:
        return pd.concat(dict(enumerate(fit.modes for fit in self.imputations)), names=[IMPUTATION])

    @wraps(Fit.mode)
    def mode(self, number: int) -> Self:
        raise _NoSingleData

    @wraps(Fit.permute)
    def permute(self, permutations: Any) -> Self:
        if np.ndim(permutations) > 1:
            raise ValueError("A pooled fit takes one permutation for all draws.")
        return self._join([fit.permute(permutations) for fit in self.imputations])  # type: ignore[no-any-return]

    @wraps(Fit.summary)
    def summary(self, var_names: Sequence[str] | None = None, *, ci_prob: float = 0.89) -> pd.DataFrame:
        table = super().summary(var_names, ci_prob=ci_prob)
        runs = pd.concat([fit.summary(var_names) for fit in self.imputations]).groupby(level=0)
        return table.assign(**runs.agg({"ess_bulk": "min", "ess_tail": "min", "r_hat": "max"}))

    @cached_property
    def _diagnosis(self) -> Diagnosis:
        """Each kind of finding once, as the first imputation that has it words it."""
        found: dict[tuple[str, bool], dict[int, Finding]] = {}
        for number, fit in enumerate(self.imputations):
            for finding in fit.diagnose():
                found.setdefault((finding.kind, finding.problem), {}).setdefault(number, finding)
        findings = []
        for (number, finding), *others in (list(by_number.items()) for by_number in found.values()):
            also = f" (and likewise in {', '.join(str(other) for other, _ in others)})" if others else ""
            findings.append(replace(finding, message=f"In imputation {number}{also}: {finding.message}"))
        return Diagnosis((*findings, *self._disagreement()))

    def _disagreement(self) -> list[Finding]:
        first, *others = (fit.smooth(draws=20).values for fit in self.imputations)
        apart = np.array([np.abs(p - first).sum(axis=1).mean() / 2 for p in others])
        message = (
            f"Imputations 0 and {apart.argmax() + 1} put about {apart.max():.0%} of the rows in different states, so a "
            "state's name may not mean the same in both."
        )
        advice = "Compare the summaries of the fits in .imputations, and fit again with more starts if they differ."
        return [Finding("imputations_differ", message, advice)] if apart.max() > 0.25 else []

    @cached_property
    def idata(self) -> xr.DataTree:
        return xr.DataTree.from_dict(self._groups)

    @wraps(Fit.save)
    def save(self, path: str | os.PathLike[str]) -> None:
        save_pooled(path, [fit._contents for fit in self.imputations], self.idata)

    def __repr__(self) -> str:
        heading = f"Pooled from {len(self.imputations)} imputations in equal shares; R-hat and ESS are the worst one's"
        return f"{heading}\n{super().__repr__()}"


@_pooling
class PooledFit(Pooled):
    """The result of `pool` for an `HMM`."""


@_pooling
class PooledSemiMarkovFit(Pooled, SemiMarkovFit):
    """The result of `pool` for an `HSMM`."""


@_pooling
class PooledContinuousFit(Pooled, ContinuousFit):
    """The result of `pool` for a `CTHMM`."""


POOLED: dict[type, type[Pooled]] = {
    Fit: PooledFit,
    SemiMarkovFit: PooledSemiMarkovFit,
    ContinuousFit: PooledContinuousFit,
}
