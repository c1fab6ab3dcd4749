"""The hidden semi-Markov model."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from bayes_hmm.arguments import COLUMN, Rule, brief, checked_init, one_of
from bayes_hmm.binding.age_limits import SizedHSMM
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.data.reader import Reader
from bayes_hmm.dwell.laws import DwellLaw, NegativeBinomial
from bayes_hmm.dynamics.semi_markov import NAMED_STARTS, SemiMarkovDynamics
from bayes_hmm.fit import Fit
from bayes_hmm.fit.semi_markov import SemiMarkovFit
from bayes_hmm.model import DiscreteTimeModel
from bayes_hmm.parameters.labelled import places
from bayes_hmm.parameters.predictors import BindingContext


@checked_init
@dataclass(frozen=True, repr=False, eq=False)
class HSMM(DiscreteTimeModel):
    """A hidden semi-Markov model, for states whose episodes have a typical length.

    The length of an episode follows a dwell distribution. When it ends, the matrix `jump` picks another state. The
    other parameters are `initial`, `dwell_<parameter>` and `<column>_<parameter>`. A model holds no data and never
    changes: `fit`, `fit_mle` and `fix` each return a `SemiMarkovFit`.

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
    time : column name, optional
        Each row's time. Rows are sorted by it, and a skipped step is a missing observation. By default rows are taken
        in the order given, one step apart.
    known : column name, optional
        Holds the state on the rows where it is known, and is empty on the others.
    codes : dict, optional
        Further values of the `known` column, each with the states that it stands for: `{"alive": ["well", "ill"]}`.
    allowed : list of pairs of states, optional
        The only moves (from, to) between different states. By default, all. A state with no way out is absorbing, and
        has no dwell parameters.
    transitions : formula or dict of formulas, optional
        Covariates of `jump`, such as "~ wind". Row t's covariates act on the move from t to t + 1. A dict's key is a
        pair of states, or a tuple of pairs that share their coefficients. Each move keeps its own intercept.
    initial : "estimate", "stationary", probabilities or formula, default "estimate"
        The distribution of each sequence's first state. "stationary" is the long-run one. Probabilities are a list, or
        a dict or Series by state that may leave out those of 0.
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
        Covariates that advance with time, such as age: by 1 in a step, or in one unit of a numeric time column.
        A dict gives other rates, and a rate of 0 holds a covariate still. The column of a cyclic spline is a clock by
        itself, if it goes round steadily in the data.
    weights : column name, optional
        How many sequences each one stands for. Its log-likelihood is multiplied by this number.
    step : number or length of time, optional
        The time from one row to the next, such as "30min". It needs `time`, from which it is read by default.
    dwell : distribution from bh.dwell, or list or dict of them, default bh.dwell.NegativeBinomial()
        The dwell distribution of all states, or one for each. An absorbing state takes none: leave it out of a dict, or
        give it None in a list.
    start : "equilibrium", "entry" or column name, default "equilibrium"
        How long a sequence's first episode has lasted at its first row. "equilibrium" means that the record starts at a
        random moment, and "entry" that the episode starts with it. If you know how many steps it has lasted, name a
        column that holds this number in each sequence's first row. There, 1 means that the episode has just begun.
    end : "censored" or "complete", default "censored"
        Whether a sequence's last episode may go on, or ends with the last row.

    Examples
    --------
    >>> import bayes_hmm as bh
    >>> model = bh.HSMM(2, {"count": bh.Poisson()}, dwell=bh.dwell.Poisson())
    >>> fit = model.fix(initial=[0.5, 0.5], count_mu=[15, 26], dwell_mu=[11, 7])
    >>> fit.dwell_times()["dwell_mean"].values.round(1)  # dwell_mu and the minimum of one step
    array([[[12.,  8.]]])
    """

    _: KW_ONLY
    dwell: DwellLaw | Sequence[DwellLaw | None] | Mapping[Any, DwellLaw] = field(default=NegativeBinomial())
    start: Hashable = "equilibrium"
    end: str = "censored"

    fit_class: ClassVar[type[Fit]] = SemiMarkovFit
    bound_class: ClassVar[type[BoundParts]] = SizedHSMM

    def __post_init__(self) -> None:
        one_of("censored", "complete").check("end", self.end)
        Rule("'equilibrium', 'entry' or the name of a column", COLUMN.holds).check("start", self.start)
        super().__post_init__()

    def _laws(self) -> list[DwellLaw | None]:
        """Each state's dwell distribution, or None if it is never left."""
        states, given = self._state_names, self.dwell
        if isinstance(given, Mapping):
            found = places("dwell", list(given), states).tolist()
            if len(set(found)) < len(found):
                raise ValueError(f"dwell names a state twice, in {list(given)}.")
            by_place = dict(zip(found, given.values(), strict=True))
            laws = [by_place.get(k) for k in range(len(states))]
        else:
            laws = list(given) if isinstance(given, list | tuple) else [given] * len(states)  # type: ignore[list-item]
        left = (self._allowed() & ~np.eye(len(states), dtype=bool)).any(axis=1)
        if len(laws) != len(states) or not all(isinstance(laws[k], DwellLaw) for k in np.flatnonzero(left)):
            raise TypeError(
                "dwell must be a distribution such as bh.dwell.Poisson(), or a list or dict with one for each state "
                f"that can be left, not {brief(self.dwell)}."
            )
        if not isinstance(given, DwellLaw) and (idle := [k for k in np.flatnonzero(~left) if laws[k] is not None]):
            raise ValueError(
                f"dwell has an entry for state {states.tolist()[idle[0]]!r}, which allowed gives no way out. Leave it "
                "out of a dict, or give it None in a list."
            )
        return [law if leaves else None for law, leaves in zip(laws, left, strict=True)]

    def _formulas_of_dynamics(self) -> list[Any]:
        return super()._formulas_of_dynamics() + [text for law in self._laws() if law for text in law.formulas.values()]

    def _reader(self) -> Reader:
        reader = super()._reader()
        if self.start in (*NAMED_STARTS, *reader.covariates):
            return reader
        return replace(reader, covariates=(*reader.covariates, self.start))

    def _dynamics(self, context: BindingContext) -> SemiMarkovDynamics:
        texts = np.array(list(map(repr, given := self._laws())))
        laws = [law and law.in_order(context.states, texts == repr(law)) for law in given]
        return SemiMarkovDynamics(context, self._allowed(), self.initial, self.transitions, laws, self.start, self.end)

    def _notes(self) -> list[str]:
        lines = []
        for state, law in zip(self._state_names, self._laws(), strict=True):
            if law is None:
                lines.append(f"State {state} is never left.")
            elif law.maximum is not None:
                lines.append(
                    f"State {state} lasts {law!r}: a hard maximum of {law.maximum} steps is part of the model."
                )
            elif law.extent is not None:
                lines.append(f"State {state} lasts {law!r}: no maximum; its geometric tail needs no age limit.")
            else:
                lines.append(f"State {state} lasts {law!r}: no maximum; its age limit grows until it changes nothing.")
        return lines
