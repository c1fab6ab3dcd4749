"""The hidden Markov model in continuous time."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arguments import checked_init, is_list
from bayes_hmm.arrays import STATE, Bools
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.cthmm import BoundCTHMM, read_follow_up
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.data.reader import Reader
from bayes_hmm.dynamics.continuous import ContinuousDynamics
from bayes_hmm.fit import Fit
from bayes_hmm.fit.continuous import ContinuousFit
from bayes_hmm.model import Model
from bayes_hmm.parameters.labelled import nested, outline, owned, places
from bayes_hmm.parameters.options import check_unit
from bayes_hmm.parameters.predictors import BindingContext


@checked_init
@dataclass(frozen=True, repr=False, eq=False)
class CTHMM(Model):
    """A hidden Markov model in continuous time: a `generator` Q moves the state by exp(Q dt) between rows.

    It takes the options of `Model`, of which it needs `time`. `transitions` acts on the logarithms of the rates.

    Parameters
    ----------
    unit : a length of time, such as "days"
        What rates are per. Dates need it; for a numeric time column it says what the numbers count.
    exact : states
        Absorbing states, such as death, whose rows in the `known` column give the very moment of entry.
    follow_up : a number, a date or a column
        When the visits of those who died would have ended, on the time column's scale. If that holds dates, a
        number counts from each sequence's first row. Replicates and checks use it; the likelihood does not.
    initial : as for `Model`, or probabilities for each sequence in a dict or a frame (sequence, state)
        By default it is estimated. Without emissions, the default is to condition on each first state.

    Examples
    --------
    >>> bh.CTHMM(["well", "ill", "dead"], {"marker": bh.Normal()}, time="years", sequence="patient",
    ...          allowed=[("well", "ill"), ("well", "dead"), ("ill", "dead")], exact=["dead"], known="status")
    """

    _: KW_ONLY
    initial: Any = None
    unit: Any = None
    exact: Sequence[Any] | None = None
    follow_up: Any = None

    fit_class: ClassVar[type[Fit]] = ContinuousFit
    bound_class: ClassVar[type[BoundParts]] = BoundCTHMM

    def __post_init__(self) -> None:
        if self.time is None:
            raise ValueError("A CTHMM needs time=, the column that says when each row was observed.")
        if self.exact is not None:
            exact = owned(self.exact)
            object.__setattr__(self, "exact", list(exact) if is_list(exact) else [exact])
        object.__setattr__(self, "follow_up", read_follow_up(self.follow_up))
        super().__post_init__()
        if self.unit is not None:
            check_unit(self.unit)
        if self.exact and (self.known is None or self.initial == "stationary" or not self._emitting().any()):
            raise ValueError("exact needs a known column that records it, another state, and no stationary start.")
        if leaving := self._state_names[self._allowed().any(axis=1) & ~self._emitting()].tolist():
            raise ValueError(f"An exact state must be absorbing, but allowed has a move out of {leaving[0]!r}.")

    def _read_initial(self, given: Any) -> Any:
        """None stands for the default, and a table has a row of probabilities for each sequence."""
        if isinstance(given, xr.DataArray) and given.ndim == 2:
            given = (given.transpose(..., STATE) if STATE in given.dims else given).to_pandas()
        if isinstance(given, pd.DataFrame):
            given = (given.T if given.index.name == STATE else given).rename_axis(index=None, columns=None)
        if given is None or isinstance(given, str):
            return None if given is None else super()._read_initial(given)
        if not isinstance(given, Mapping | pd.DataFrame) or len(outline(rows := nested("initial", given))) < 2:
            return self._first_law(given)
        keys = {sequence: repr(row) for sequence, row in rows.items()}  # equal rows are checked once
        typed = given if isinstance(given, Mapping) else rows
        laws = {key: self._first_law(typed[sequence]) for key, sequence in {k: s for s, k in keys.items()}.items()}
        return {sequence: owned(laws[key]) for sequence, key in keys.items()}

    def _emitting(self) -> Bools:
        return ~np.isin(np.arange(len(self._state_names)), places("exact", self.exact or [], self._state_names))

    def _allowed(self) -> Bools:
        moves = super()._allowed() & ~np.eye(len(self._state_names), dtype=bool)
        return moves & self._emitting()[:, None] if self.allowed is None else moves

    def _reader(self) -> Reader:
        others = (self.follow_up,) if isinstance(self.follow_up, str) else ()
        return replace(
            super()._reader(), regular=False, exact=tuple(self._state_names[~self._emitting()]), others=others
        )

    def _dynamics(self, context: BindingContext) -> ContinuousDynamics:
        initial = "estimate" if self.initial is None and self.emissions else self.initial
        return ContinuousDynamics(context, self._allowed(), initial, self.transitions, self.unit)

    def _bind(self, *arguments: Any) -> tuple[BoundParts, Observed | None]:
        bound, observed = super()._bind(*arguments)
        assert isinstance(bound, BoundCTHMM)
        bound.follow_up = self.follow_up
        if observed is not None:
            bound.planned_ends(observed)  # refuses a follow_up that does not fit the data
        return bound, observed

    def _notes(self) -> list[str]:
        conditional = self.initial is None and not self.emissions
        rates = f"Rates are per unit of {self.time!r}." if self.unit is None else f"Rates are per unit={self.unit!r}."
        return [rates, *["The likelihood is conditional on each sequence's first state."] * conditional]
