"""What every part of a `Fit` works from: the model, the draws and the data."""

import inspect
import json
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arguments import Rule, checked, is_count
from bayes_hmm.arrays import MODE
from bayes_hmm.binding.base import BoundModel, Observed
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.errors import DataError
from bayes_hmm.inference.multilevel.new_groups import AVERAGED_DRAWS, NewGroups, repeated
from bayes_hmm.inference.standard_errors import StandardErrors
from bayes_hmm.inference.target import Target
from bayes_hmm.parameters.priors import Prior
from bayes_hmm.relabel import Symmetry
from bayes_hmm.results.draws import Draws
from bayes_hmm.results.effects import ratios


class FitBase:
    """`groups` are those of the ArviZ tree that do not follow from the others."""

    def __init_subclass__(cls) -> None:
        """Every public method of a fit holds its arguments to the shared rules, whether or not it has more."""
        for name, method in list(vars(cls).items()):
            if inspect.isfunction(method) and not name.startswith("_") and not hasattr(method, "rules"):
                setattr(cls, name, checked()(method))

    def __init__(
        self,
        model: Any,
        bound: BoundModel,
        observed: Observed | None,
        groups: dict[str, xr.Dataset],
        method: str,
    ) -> None:
        self.model, self.method = model, method
        self._bound, self._groups, self._all_draws = bound, groups, Draws.of(bound, groups["posterior"])
        self._is_resolved = observed is not None and not bound.is_fitted_exactly(observed)
        self._observed = self._resolved(observed) if observed and self._is_resolved else observed

    @cached_property
    def _fitted(self) -> Observed | None:
        """The data. If fitting them needed no resolution, they get one when a result first asks."""
        return self._observed if self._is_resolved or self._observed is None else self._resolved(self._observed)

    def _resolved(self, observed: Observed) -> Observed:
        if not self._bound.is_approximate:
            return observed
        return self._bound.resolved(self._all_draws.tried(), observed, 1e-7 if len(self._all_draws) == 1 else 1e-3)

    def _draws(self, draws: int | None = None) -> Draws:
        return self._all_draws.thin(draws)

    def _data(self, data: Any = None) -> Observed:
        if data is not None:
            return self._resolved(self._bound.read(data))
        if self._fitted is None:
            reader = getattr(self._bound, "reader", None)
            columns = f" with the columns {list(reader.emitted or [reader.known])}" if reader else ""
            raise DataError(f"These parameters were not fitted to observations, so pass data{columns}.")
        return self._fitted

    def _has_new_groups(self, observed: Observed) -> bool:
        """Draws from the prior have not seen any group's rows, so they do not learn from new ones either."""
        return bool(observed.new_groups) and self.method != "prior"

    def _given(self, data: Any, draws: int | None, *, averaged: bool = False) -> tuple[Draws, Observed]:
        """The draws and the data, with the effects of any new groups drawn given their rows.

        A result that is `averaged` over draws needs some hundreds of those, and not thousands.
        """
        if not self._has_new_groups(observed := self._data(data)):
            return self._draws(draws), observed
        least, most = AVERAGED_DRAWS
        chosen = repeated(self._draws(most), least) if averaged and draws is None else self._draws(draws)
        return NewGroups(chosen, observed).learned()

    @property
    def _bound_parts(self) -> BoundParts:
        if not isinstance(self._bound, BoundParts):
            raise TypeError("This needs an HMM, HSMM or CTHMM, not a PyMC model of your own.")
        return self._bound

    @cached_property
    def _errors(self) -> StandardErrors | None:
        """Those of a maximum-likelihood estimate, worked out when a result first asks."""
        if self.method != "mle":
            return None
        return StandardErrors.of(Target(self._bound_parts, self._data()), self.posterior)

    def _ratios(self, name: str, ci_prob: float) -> pd.DataFrame:
        return ratios(self._draws(), name, ci_prob, self._errors.by_variable if self._errors else None)

    def _require(self, method: str, what: str) -> None:
        if self.method == "laplace" and method == "posterior":
            raise ValueError(f"{what} reweighs the draws, so it needs the posterior itself and not method='laplace'.")
        if self.method != method:
            raise ValueError(f"{what} needs the result of {'fit_mle' if method == 'mle' else 'fit'}().")

    def _with_groups(self, groups: Mapping[str, xr.Dataset], method: str | None = None) -> Self:
        """The same model and data, with other draws."""
        return type(self)(self.model, self._bound, self._fitted, dict(groups), method or self.method)

    @property
    def states(self) -> pd.Index:
        """The names of the states, in order, as a `pandas.Index`."""
        return self._bound.states

    @property
    def posterior(self) -> xr.Dataset:
        """The draws, as a Dataset with each parameter as (chain, draw, ...). States are labelled alike in all draws.

        It also has `dwell_mean`, the mean dwell time of each state, unless covariates change that.
        """
        return self._groups["posterior"]

    @property
    def priors(self) -> dict[str, Prior]:
        """Every prior by parameter name, the default ones included, in the form that a model's `priors=` accepts."""
        return self._bound.priors

    @property
    def symmetry(self) -> Symmetry:
        """The permutations of the states that leave the posterior unchanged, as a `bh.relabel.Symmetry`."""
        if "relabelling" in self._groups:
            return Symmetry(**json.loads(self._groups["relabelling"].attrs["symmetry"]))
        target = Target(self._bound_parts, self._data())
        return target.symmetry(np.nan_to_num(target.unconstrain(self._all_draws[0]), posinf=30, neginf=-30))

    @property
    def modes(self) -> pd.DataFrame:
        """A data frame with a row for each mode that was sampled, or for each distinct optimum.

        After `fit` it has each mode's `mass`, which is its share of the probability, and its `log_posterior`, with any
        group effects integrated out. After `fit_mle` it has the `log_likelihood`. `starts` counts the starts of the
        search that reached each.
        """
        return self._groups.get("modes", xr.Dataset(coords={MODE: []})).to_dataframe()

    @checked(number=Rule("a whole number from the index of modes", lambda number: is_count(number, 0)))
    def mode(self, number: int) -> Self:
        """Look at one mode of the posterior alone.

        Parameters
        ----------
        number : int
            The mode, from the index of `modes`.

        Returns
        -------
        Fit
            The whole run of the sampler at that mode.
        """
        if self.method not in ("posterior", "laplace") or number not in self.modes.index:
            raise ValueError(
                f"number must be one of a posterior's modes, {self.modes.index.tolist()}: only those have draws."
            )
        if "mode_posterior" not in self._groups:
            return self
        groups = {
            name: self._groups[f"mode_{name}"].isel({MODE: number})
            for name in ("posterior", "sample_stats", "relabelling")
        }
        return self._with_groups(groups)
