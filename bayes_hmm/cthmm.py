"""The hidden Markov model in continuous time."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arguments import COLUMN, checked_init, is_list
from bayes_hmm.arrays import STATE, Bools
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.cthmm import BoundCTHMM
from bayes_hmm.binding.follow_up import is_column, read_follow_up
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.data.clocks import Clocks
from bayes_hmm.data.ids import as_label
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
    """A hidden Markov model in continuous time, for observations at irregular times such as clinic visits.

    The matrix `generator`, Q, holds the rate of each move, and over a gap dt the state moves by exp(Q dt). The other
    parameters are `initial` and `<column>_<parameter>`. A model holds no data and never changes: `fit`, `fit_mle` and
    `fix` each return a `ContinuousFit`.

    Parameters
    ----------
    states : int or list of names
        The number of hidden states, or their names in order.
    emissions : dict, optional
        An emission family for each observed column, such as `{"count": bh.Poisson()}`. Columns are independent given
        the state. A model without emissions needs `known`.
    sequence : column name or list of them, optional
        Says which independent sequence a row belongs to, such as an animal or a patient. By default there is one.
        With a list, such as `["person", "day"]`, each combination is a sequence, with a label such as "ann, 3".
    time : column name
        When each row was observed, as numbers or dates. It is required.
    known : column name, optional
        Holds the state on the rows where it is known, and is empty on the others.
    codes : dict, optional
        Further values of the `known` column, each with the states that it stands for: `{"alive": ["well", "ill"]}`.
    allowed : list of pairs of states, optional
        The only moves (from, to) that have a rate. By default, all but those out of an `exact` state.
    transitions : formula or dict of formulas, optional
        Covariates of the logarithms of the rates, such as "~ age". A row's values hold until the next row, unless they
        are `clocks`. A dict's key is a pair of states, or a tuple of pairs that share their coefficients. Each move
        keeps its own intercept.
    initial : "estimate", "stationary", probabilities or formula, optional
        The distribution of each sequence's first state. Probabilities are a list, or a dict or Series by state that may
        leave out those of 0. To vary them, give a dict by sequence or a frame (sequence, state). By default they are
        estimated; without emissions, the default is to condition on each first state.
    priors : dict, optional
        A PyMC `.dist()` or a `Prior` by parameter name, in the data's units: scalar, or with an entry for each state.
        `describe` lists the names and the default priors.
    order_by : str, optional
        The parameter that puts interchangeable states in order. A leading "-" makes the order falling. By default
        states rise with the location of the first emission.
    ordered : bool, default False
        Make that order a constraint, which holds in every draw. Otherwise it only names the states. It needs
        interchangeable states. If the parameter hardly differs between them, it mixes up their other parameters.
    exogenous : list of column names, optional
        Use it if a check wrongly says that one of these covariates was computed from the observations.
    clocks : list of column names, or dict, optional
        Covariates that advance with time, such as age: by 1 in one unit of time, also between two rows.
        A dict gives other rates, and a rate of 0 holds a covariate still. The column of a cyclic spline is a clock by
        itself, if it goes round steadily in the data.
    weights : column name, optional
        How many sequences each one stands for. Its log-likelihood is multiplied by this number.
    unit : length of time, optional
        The unit of time of the rates, such as "days". Dates need it. For a numeric time column it says what the numbers
        count.
    exact : list of states, optional
        States such as relapse or death, every entry into which has a row in the `known` column at its very moment. A
        row that repeats such a state is a visit within that stay. If it is absorbing, it has no emissions.
    timing : column name, optional
        Says how the gap that ends at each row was observed. "visit" or an empty cell: only the state at the row is
        seen. "path": the state did not change before this row, whose time is that of the change, if it shows one.
        "entry": the row's state was entered at its time, from a state that is not known. These are msm's 1, 2 and 3.
    follow_up : number, date or column name, optional
        When the visits of those who died would have ended, on the time column's scale. If that holds dates, a number
        counts from each sequence's first row. By default it is estimated from the survivors' follow-up. Simulations
        and checks use it; the likelihood does not.

    Examples
    --------
    >>> import bayes_hmm as bh
    >>> model = bh.CTHMM(
    ...     ["well", "ill", "dead"], {"marker": bh.Normal()}, time="years", sequence="patient",
    ...     allowed=[("well", "ill"), ("well", "dead"), ("ill", "dead")], exact=["dead"], known="status",
    ... )
    >>> rates = [[-0.25, 0.2, 0.05], [0, -0.5, 0.5], [0, 0, 0]]
    >>> fit = model.fix(generator=rates, initial=[0.9, 0.1, 0], marker_mu=[0, 3], marker_sigma=1)
    >>> fit.first_passage("dead")["passage_mean"].values.round(1)  # mean years to death, from each state
    array([[[5.6, 2. , 0. ]]])
    """

    _: KW_ONLY
    initial: Any = None
    unit: Any = None
    exact: Sequence[Any] | None = None
    timing: Hashable | None = None
    follow_up: Any = None

    fit_class: ClassVar[type[Fit]] = ContinuousFit
    bound_class: ClassVar[type[BoundParts]] = BoundCTHMM
    _rules = Model._rules | {"timing": COLUMN}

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
        if self.exact and self.known is None:
            raise ValueError("exact needs a known column, in which its states are recorded.")
        if not self._emitting().any():
            raise ValueError("exact names every state. List the moves between them in allowed=.")
        if self.initial == "stationary" and not self._emitting().all():
            raise ValueError("With an exact state that is absorbing, there can be no stationary start.")
        if self.timing is not None and self.timing in (*self._ids, self.time, self.known, *(self.emissions or ())):
            raise ValueError(f"timing must be a column of its own, and not {self.timing!r}.")

    def _read_initial(self, given: Any) -> Any:
        """None stands for the default, and a table has a row of probabilities for each sequence."""
        if isinstance(given, xr.DataArray) and given.ndim == 2:
            given = (given.transpose(..., STATE) if STATE in given.dims else given).to_pandas()
        if isinstance(given, pd.DataFrame):
            given = given.T if given.index.name == STATE else given
            given = given.set_axis(given.index.to_flat_index()).rename_axis(index=None, columns=None)
        if given is None or isinstance(given, str):
            return None if given is None else super()._read_initial(given)
        if not isinstance(given, Mapping | pd.DataFrame) or len(outline(rows := nested("initial", given))) < 2:
            return self._first_law(given)
        keys = {sequence: repr(row) for sequence, row in rows.items()}  # equal rows are checked once
        typed = given if isinstance(given, Mapping) else rows
        laws = {key: self._first_law(typed[sequence]) for key, sequence in {k: s for s, k in keys.items()}.items()}
        by_label = {as_label(sequence, len(self._ids)): owned(laws[key]) for sequence, key in keys.items()}
        if len(by_label) < len(keys):
            raise ValueError("initial names a sequence twice, in different ways. Give each once.")
        return by_label

    def _exact(self) -> Bools:
        return np.isin(np.arange(len(self._state_names)), places("exact", self.exact or [], self._state_names))

    def _emitting(self) -> Bools:
        return ~self._exact() | self._allowed().any(axis=1)

    def _allowed(self) -> Bools:
        moves = super()._allowed() & ~np.eye(len(self._state_names), dtype=bool)
        return moves & ~self._exact()[:, None] if self.allowed is None else moves

    def _reader(self) -> Reader:
        others = [name for name in (self.timing, self.follow_up) if name is self.timing or is_column(name)]
        final = self._state_names[~self._emitting()].tolist()
        final += [code for code, members in (self.codes or {}).items() if final and set(members) <= set(final)]
        return replace(
            super()._reader(),
            regular=False,
            exact=tuple(final),
            others=tuple(name for name in others if name is not None),
            clocks=Clocks(regular=False, unit=self.unit),
        )

    def _dynamics(self, context: BindingContext) -> ContinuousDynamics:
        initial = "estimate" if self.initial is None and self.emissions else self.initial
        options = self.transitions, self.unit, self._exact(), self.timing
        return ContinuousDynamics(context, self._allowed(), initial, *options)

    def _bind(self, *arguments: Any) -> tuple[BoundParts, Observed | None]:
        bound, observed = super()._bind(*arguments)
        assert isinstance(bound, BoundCTHMM)
        bound.follow_up = self.follow_up
        if observed is not None:
            bound.censoring(observed)  # refuses a follow_up that does not fit the data
        return bound, observed

    def _notes(self) -> list[str]:
        conditional = self.initial is None and not self.emissions
        rates = f"Rates are per unit of {self.time!r}." if self.unit is None else f"Rates are per unit={self.unit!r}."
        return [rates, *["The likelihood is conditional on each sequence's first state."] * conditional]
