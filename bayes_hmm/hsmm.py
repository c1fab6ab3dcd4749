"""The hidden semi-Markov model."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from bayes_hmm.arguments import COLUMN, Rule, brief, checked_init, one_of
from bayes_hmm.binding.hsmm import BoundHSMM
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.data.reader import Reader
from bayes_hmm.dwell.laws import DwellLaw, NegativeBinomial
from bayes_hmm.dynamics.semi_markov import NAMED_STARTS, SemiMarkovDynamics
from bayes_hmm.fit import Fit
from bayes_hmm.fit.semi_markov import SemiMarkovFit
from bayes_hmm.inference.age_limits import maximise_at_limits, sample_at_limits, settled_peaks
from bayes_hmm.inference.search.rounds import search
from bayes_hmm.inference.target import Target
from bayes_hmm.model import DiscreteTimeModel
from bayes_hmm.parameters.labelled import places
from bayes_hmm.parameters.predictors import BindingContext


@checked_init
@dataclass(frozen=True, repr=False, eq=False)
class HSMM(DiscreteTimeModel):
    """A hidden semi-Markov model: an episode's length follows a `dwell` law, and then `jump` picks another state.

    It takes the options of `HMM`. `transitions` is a formula on `jump`. A state that `allowed` gives no way out
    is absorbing, and has no dwell parameters.

    Parameters
    ----------
    dwell : a law from `bh.dwell`, or a list or dict with one for each state
        An absorbing state takes no law: leave it out of a dict, or give it None in a list.
    start : "equilibrium", "entry" or a column name
        The age of a sequence's first episode: that at a random instant, 1, or what the column has in the first row.
    end : "censored" or "complete"
        Whether a sequence's last episode may go on, or ends with it.

    Examples
    --------
    >>> fit = bh.HSMM(2, {"wait": bh.Normal()}, dwell=bh.dwell.Poisson()).fit(df, random_seed=1)
    """

    _: KW_ONLY
    dwell: DwellLaw | Sequence[DwellLaw | None] | Mapping[Any, DwellLaw] = field(default=NegativeBinomial())
    start: Hashable = "equilibrium"
    end: str = "censored"

    fit_class: ClassVar[type[Fit]] = SemiMarkovFit
    bound_class: ClassVar[type[BoundParts]] = BoundHSMM
    _sample = staticmethod(sample_at_limits)
    _maximise = staticmethod(maximise_at_limits)

    def __post_init__(self) -> None:
        one_of("censored", "complete").check("end", self.end)
        Rule("'equilibrium', 'entry' or the name of a column", COLUMN.holds).check("start", self.start)
        super().__post_init__()

    def _laws(self) -> list[DwellLaw | None]:
        """Each state's law, or None if it is never left."""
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
                "dwell must be a law such as bh.dwell.Poisson(), or a list or dict with one for each state that can "
                f"be left, not {brief(self.dwell)}."
            )
        if not isinstance(given, DwellLaw) and (idle := [k for k in np.flatnonzero(~left) if laws[k] is not None]):
            raise ValueError(
                f"dwell has a law for state {states.tolist()[idle[0]]!r}, which allowed gives no way out. Leave it out "
                "of a dict, or give it None in a list."
            )
        return [law if leaves else None for law, leaves in zip(laws, left, strict=True)]

    def _formulas(self) -> list[Any]:
        return super()._formulas() + [text for law in self._laws() if law for text in law.formulas.values()]

    def _reader(self) -> Reader:
        reader = super()._reader()
        if self.start in (*NAMED_STARTS, *reader.covariates):
            return reader
        return replace(reader, covariates=(*reader.covariates, self.start))

    def _dynamics(self, context: BindingContext) -> SemiMarkovDynamics:
        texts = np.array(list(map(repr, given := self._laws())))
        laws = [law and law.in_order(context.states, texts == repr(law)) for law in given]
        return SemiMarkovDynamics(context, self._allowed(), self.initial, self.transitions, laws, self.start, self.end)

    def _settled(self, target: Target) -> Target:
        rng = np.random.default_rng(0)
        return settled_peaks(target, search(target, None, rng, race=True, shown=None), rng)[0]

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
