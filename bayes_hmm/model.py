"""What the three kinds of model share: their options, and the ways from a model to a `Fit`."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, fields, replace
from html import escape
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pymc as pm

from bayes_hmm.analysis.draws import check_size
from bayes_hmm.arrays import Bools, Seed
from bayes_hmm.components.assembly import Assembly, Description
from bayes_hmm.components.dynamics import Dynamics, Transitions
from bayes_hmm.components.emission import Emission
from bayes_hmm.components.known import Known
from bayes_hmm.components.predictors import Setting
from bayes_hmm.components.priors import Prior
from bayes_hmm.components.process import Observed
from bayes_hmm.components.stream import Stream
from bayes_hmm.data.formulas import read_formula
from bayes_hmm.data.labels import pair_mask
from bayes_hmm.data.reader import Reader
from bayes_hmm.data.times import Grid
from bayes_hmm.errors import FitWarning
from bayes_hmm.fit import Fit
from bayes_hmm.inference.maximum_likelihood import maximise, maximise_by_em
from bayes_hmm.inference.nuts import Settings
from bayes_hmm.inference.posterior import sample_posterior
from bayes_hmm.inference.prior_draws import draw_prior
from bayes_hmm.inference.results import check_order_by, posterior_dataset
from bayes_hmm.inference.target import Target
from bayes_hmm.kernels.compiling import MAX_STATES
from bayes_hmm.printing import describe
from bayes_hmm.running import one_blas_thread

MAX_PARAMETERS = 5000


@dataclass(frozen=True, repr=False, eq=False)
class Model(ABC):
    """An immutable description of a model.

    Parameters
    ----------
    states : int or list of names
    emissions : dict
        An emission family for each observed column. Columns are independent given the state.
    sequence, time, known : column names
        Which independent sequence a row belongs to; its time; and its state where that is known.
    codes : dict
        Further values of the `known` column, each with the set of states that it stands for.
    allowed : pairs of states
        The only moves between different states. By default, all.
    transitions : formula, or dict of formulas
        Covariates of the moves; row t's act on the move from t to t + 1. A key is a pair of states, or a
        tuple of pairs that share their coefficients.
    initial : "estimate", "stationary", probabilities or a formula
    priors : dict
        A PyMC `.dist()` by parameter name, in the data's units: scalar, or with one entry for each state.
    order_by : parameter name
        Orders interchangeable states; a leading "-" makes the order falling. By default, the first
        emission's location.
    """

    states: int | Sequence[Any]
    emissions: Mapping[Any, Emission] | None = None
    _: KW_ONLY
    sequence: Hashable | None = None
    time: Hashable | None = None
    known: Hashable | None = None
    codes: Mapping[Any, Sequence[Any]] | None = None
    allowed: Sequence[Sequence[Any]] | None = None
    transitions: Transitions = None
    initial: Any = "estimate"
    priors: Mapping[str, Any] | None = None
    order_by: str | None = None

    fit_class: ClassVar[type[Fit]] = Fit
    process_class: ClassVar[type[Assembly]] = Assembly
    _sample = staticmethod(sample_posterior)
    _maximise = staticmethod(maximise)

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name == "priors":
                value = {name: Prior.of(prior) for name, prior in (value or {}).items()}
            elif field.name == "emissions":
                value = dict(value) if isinstance(value, Mapping) else value or {}
            elif isinstance(value, np.ndarray | pd.Index | pd.Series):
                value = value.tolist()
            elif isinstance(value, list | dict):
                value = deepcopy(value)
            object.__setattr__(self, field.name, value)
        if not isinstance(self.emissions, dict) or not all(isinstance(e, Emission) for e in self.emissions.values()):
            raise TypeError("emissions must map each column to a family, as in {'count': bh.Poisson()}.")
        if not self.emissions and self.known is None:
            raise ValueError("A model needs emissions, or a known column that holds the states.")
        if self.known in self.emissions or (self.codes and self.known is None):
            raise ValueError("known must be a column of its own, and codes needs one.")
        if isinstance(self.initial, str) and self.initial not in ("estimate", "stationary") and "~" not in self.initial:
            raise ValueError(
                f"initial must be 'estimate', 'stationary', probabilities or a formula, not {self.initial!r}."
            )
        self._reader()
        self._allowed()

    @property
    def state_names(self) -> pd.Index:
        if isinstance(self.states, int | np.integer):
            names: pd.Index = pd.RangeIndex(max(self.states, 0))
        else:
            names = pd.Index([] if isinstance(self.states, str | float) else list(self.states))
        if not 1 <= len(names) <= MAX_STATES or not names.is_unique:
            raise ValueError(
                f"states must be a number from 1 to {MAX_STATES}, or a list of distinct names, not {self.states!r}."
            )
        return names

    def _allowed(self) -> Bools:
        states = self.state_names
        return (
            np.ones((len(states),) * 2, dtype=bool) if self.allowed is None else pair_mask(self.allowed, states, states)
        )

    def _emitting(self) -> Bools:
        return np.ones(len(self.state_names), dtype=bool)

    def _formulas(self) -> list[Any]:
        """Every option that may hold a formula."""
        moves = self.transitions.values() if isinstance(self.transitions, Mapping) else [self.transitions]
        emitted = [text for family in (self.emissions or {}).values() for text in family.formulas.values()]
        return [
            *moves,
            *emitted,
            *([self.initial] if isinstance(self.initial, str) and "~" in self.initial else []),
        ]

    def _reader(self) -> Reader:
        families = self.emissions or {}
        covariates: list[Hashable] = [
            name for text in self._formulas() if text is not None for name in read_formula(text).columns
        ]
        covariates += [name for family in families.values() for name in family.extra_columns]
        emitted = tuple(name for column, family in families.items() for name in family.columns(column))
        if both := [name for name in covariates if name in emitted]:
            raise ValueError(f"{both[0]!r} is both observed and a covariate. Use ar=, or a shifted copy of the column.")
        return Reader(emitted, tuple(dict.fromkeys(covariates)), self.sequence, self.time, self.known)

    @abstractmethod
    def _dynamics(self, setting: Setting) -> Dynamics: ...

    def arguments(self) -> dict[str, Any]:
        """The arguments that differ from their defaults."""
        values = {f.name: (getattr(self, f.name), f.default) for f in fields(self)}
        return {name: value for name, (value, default) in values.items() if value != default and value != {}}

    def _bind(self, data: Any, given: Mapping[str, Any] | None = None) -> tuple[Assembly, Observed | None]:
        """The model's parts with what they learn from `data`, and the data as they read them."""
        reader, states, emitting = self._reader(), self.state_names, self._emitting()
        records, partial = None, False
        if data is not None:
            records, partial = (reader.read(data), False) if given is None else reader.read_design(reader.frame(data))
            reader = replace(reader, grid=records.grid)
        known = None if self.known is None else Known(self.known, self.codes or {}, states, emitting)
        setting = Setting(states, records, emitting, given)
        streams = [Stream(column, family, setting) for column, family in (self.emissions or {}).items()]
        graph_options = {k: v for k, v in self.arguments().items() if k not in ("priors", "order_by")}
        description = Description((type(self), repr(graph_options)), self)
        process = self.process_class(
            description, states, reader, self._dynamics(setting), streams, known, self.priors or {}
        )
        process.setting = setting
        check_order_by(process, self.order_by)
        return process, None if records is None or partial else process.observe(records)

    def _target(self, data: Any) -> Target:
        process, observed = self._bind(self._reader().frame(data))
        assert observed is not None
        if (size := sum(p.size for p in process.free)) > MAX_PARAMETERS:
            raise ValueError(
                f"The model has {size:,} parameters, and the limit is {MAX_PARAMETERS:,}. "
                "Use allowed=, or fewer states or terms."
            )
        check_size(48 * observed.records.n_rows * len(process.states), "One gradient")
        process.check_reachable(observed)
        return Target(process, observed)

    def _checked(self, fit: Fit) -> Fit:
        diagnosis = fit.diagnose()
        if not diagnosis.ok or "modes" in diagnosis.kinds:
            warnings.warn(f"\n{diagnosis!r}", FitWarning, stacklevel=3)
        return fit

    def build(self, data: Any) -> pm.Model:
        """The PyMC model, in which the data and the priors' numbers are data variables.

        The likelihood is a potential. `from_pymc` turns draws of this model into a `Fit`.
        """
        target = self._target(data)
        model = target.process.build(target.observed)
        model.built_from = self, target
        return model

    def fit(
        self,
        data: Any,
        *,
        draws: int = Settings.draws,
        chains: int = Settings.chains,
        tune: int = Settings.tune,
        target_accept: float = Settings.target_accept,
        starts: int | None = None,
        random_seed: Seed = None,
        progressbar: bool = True,
    ) -> Fit:
        """The posterior, relabelled and diagnosed. Problems are reported as a `FitWarning`.

        A search from many `starts` finds the modes, and NUTS samples each that holds a share of the mass. A run
        with divergences is repeated at a higher `target_accept`, and one that has nearly converged is prolonged and
        thinned to `draws`. Ctrl-C keeps the draws so far.
        """
        settings = Settings(draws, tune, chains, target_accept, progressbar)
        return self._checked(self._posterior(data, settings, starts, np.random.default_rng(random_seed)))

    @one_blas_thread
    def _posterior(self, data: Any, settings: Settings, starts: int | None, rng: np.random.Generator) -> Fit:
        target = self._target(data)
        check_size(24 * settings.chains * (settings.draws + settings.tune) * target.size, "The draws")
        groups = self._sample(target, settings, starts, self.order_by, rng)
        return self.fit_class(self, target.process, target.observed, groups, "posterior")

    def _refit(self, data: Any, rng: np.random.Generator, starts: int | None = None, **settings: Any) -> Fit:
        """`fit` as one step of a longer job: it shows nothing, warns of nothing, and Ctrl-C stops the job."""
        settings.pop("progressbar", None)
        fit = self._posterior(data, Settings(**settings), starts, rng)
        if fit._groups["sample_stats"].attrs["interrupted"]:
            raise KeyboardInterrupt
        return fit

    def fit_mle(
        self,
        data: Any,
        *,
        starts: int | None = None,
        method: str = "quasi-newton",
        random_seed: Seed = None,
        progressbar: bool | None = None,
    ) -> Fit:
        """The maximum-likelihood estimate from many `starts`, as a fit with one draw. Priors play no part.

        `modes` lists the distinct optima, and how many starts reached each. With `method="em"` every
        start is climbed by EM, for an `HMM` or a `CTHMM`.
        """
        climbers = {"quasi-newton": self._maximise, "em": maximise_by_em}
        if method not in climbers:
            raise ValueError(f"method must be one of {list(climbers)}, not {method!r}.")
        model = replace(self, priors=None)
        target = model._target(data)
        groups = climbers[method](target, starts, self.order_by, np.random.default_rng(random_seed), progressbar)
        return self._checked(self.fit_class(model, target.process, target.observed, groups, "mle"))

    def fix(self, data: Any = None, **parameters: Any) -> Fit:
        """A fit with one draw: the given value of every parameter. `data` supplies spline bases and levels.

        A parameter with a formula is given at covariates of zero, with its `<parameter>_coef`.
        """
        process, observed = replace(self, priors=None)._bind(data, {k: np.asarray(v) for k, v in parameters.items()})
        by_label = {p.label: p for p in process.parameters}
        if unknown := [name for name in parameters if name not in by_label]:
            raise ValueError(f"The model has no parameter {unknown[0]!r}; fix needs {[p.label for p in process.free]}.")
        if missing := [p.label for p in process.free if p.label not in parameters]:
            raise ValueError(f"fix needs a value for {missing}.")
        values = {by_label[name].name: by_label[name].check(value)[None, None] for name, value in parameters.items()}
        return self.fit_class(self, process, observed, {"posterior": posterior_dataset(process, values)}, "fixed")

    def sample_prior(self, data: Any, *, draws: int = 1000, random_seed: Seed = None) -> Fit:
        """Draws from the prior, as a fit: see its `dwell_times`, `simulate` and `plot`.

        `data` scales the default priors and lends its design.
        """
        target = self._target(data)
        values = draw_prior(target, draws, np.random.default_rng(random_seed))
        groups = {"posterior": posterior_dataset(target.process, values)}
        return self.fit_class(self, target.process, target.observed, groups, "prior")

    def describe(self, data: Any = None) -> str:
        """The parameters with their shapes and priors. With `data`, the default priors show their numbers."""
        return describe(self, data)

    def notes(self) -> list[str]:
        """What else the printed model should say."""
        return []

    def __repr__(self) -> str:
        return self.describe()

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


@dataclass(frozen=True, repr=False, eq=False)
class DiscreteTimeModel(Model):
    """A model whose rows are one `step` apart. By default the step is read from the `time` column."""

    _: KW_ONLY
    step: Any = None

    def _reader(self) -> Reader:
        if self.step is not None and self.time is None:
            raise ValueError("step needs a time column. To report dwell times in a unit, use dwell_times(step=).")
        return replace(super()._reader(), grid=None if self.step is None else Grid.of(self.step))
