"""The ways from a model to a `Fit`, which the three kinds of model share."""

import warnings
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pymc as pm

from bayes_hmm.arguments import LENGTH_OF_TIME, PACKAGE, POSITIVE_NUMBER, checked, naming, one_of
from bayes_hmm.arrays import Seed
from bayes_hmm.data.reader import Reader
from bayes_hmm.data.times import Grid
from bayes_hmm.display import Preformatted
from bayes_hmm.errors import FitWarning
from bayes_hmm.fit import Fit
from bayes_hmm.inference.labelled_draws import posterior_dataset
from bayes_hmm.inference.maximum_likelihood import maximise, maximise_by_em
from bayes_hmm.inference.nuts import SamplerOptions
from bayes_hmm.inference.posterior import sample_posterior
from bayes_hmm.inference.prior_draws import draw_prior
from bayes_hmm.inference.target import Target
from bayes_hmm.parameters.labelled import aligned, has_labels, nested, outline
from bayes_hmm.printing import describe
from bayes_hmm.results.draws import check_size
from bayes_hmm.running import one_blas_thread
from bayes_hmm.specification import Specification

MAX_PARAMETERS = 5000
_ARRAY_BYTES = 200  # what a small array takes, besides its numbers


@dataclass(frozen=True, repr=False, eq=False)
class Model(Specification, Preformatted):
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
        tuple of pairs that share their coefficients. Each move keeps its own intercept.
    initial : "estimate", "stationary", probabilities or a formula
        Probabilities are a list, or a dict or Series by state that may leave out those of 0.
    priors : dict
        A PyMC `.dist()` by parameter name, in the data's units: scalar, or with one entry for each state.
    order_by : parameter name
        Orders interchangeable states; a leading "-" makes the order falling. By default, the first
        emission's location.
    exogenous : column names
        Covariates that were not made from the observations, should a check take them for such.
    """

    fit_class: ClassVar[type[Fit]] = Fit
    _sample = staticmethod(sample_posterior)
    _maximise = staticmethod(maximise)

    def _target(self, data: Any) -> Target:
        bound, observed = self._bind(self._reader().frame(data))
        assert observed is not None
        if (size := sum(p.size for p in bound.free)) > MAX_PARAMETERS:
            raise ValueError(
                f"The model has {size:,} parameters, and the limit is {MAX_PARAMETERS:,}. "
                "Use allowed=, or fewer states or terms."
            )
        check_size(48 * observed.records.n_rows * len(bound.states), "One gradient")
        bound.check_reachable(observed)
        return Target(bound, observed)

    def _prior_target(self, data: Any, draws: int) -> Target:
        """The target, if so many draws from its prior can be held."""
        target = self._target(data)
        check_size(int(draws) * sum(_ARRAY_BYTES + 24 * p.slots.size for p in target.bound.free), "The prior's draws")
        return target

    def _settled(self, target: Target) -> Target:
        """The target, ready for a sampler that cannot adjust it as it goes."""
        return target

    def _checked(self, fit: Fit) -> Fit:
        diagnosis = fit.diagnose()
        if not diagnosis.ok or "modes" in diagnosis.kinds:
            warnings.warn(f"\n{diagnosis!r}", FitWarning, skip_file_prefixes=PACKAGE)
        return fit

    @checked()
    def build(self, data: Any) -> pm.Model:
        """The PyMC model, in which the data and the priors' numbers are data variables.

        The likelihood is a potential. `from_pymc` turns draws of this model into a `Fit`. The age limits of an
        `HSMM`, `dwell_limits` among its data, are set by a search for the modes.
        """
        target = self._settled(self._target(data))
        model = target.bound.build(target.observed)
        model.built_from = self, target
        return model

    @checked()
    def fit(
        self,
        data: Any,
        *,
        draws: int = SamplerOptions.draws,
        chains: int = SamplerOptions.chains,
        tune: int = SamplerOptions.tune,
        target_accept: float = SamplerOptions.target_accept,
        starts: int | None = None,
        random_seed: Seed = None,
        progressbar: bool = True,
    ) -> Fit:
        """The posterior, relabelled and diagnosed. Problems are reported as a `FitWarning`.

        A search finds the modes, and NUTS samples each that holds a share of the mass. By default the search adds
        starts until several agree, and `starts` fixes their number. A run with divergences is repeated at a higher
        `target_accept`, and one that has nearly converged is prolonged and thinned to `draws`. Ctrl-C keeps the draws
        so far.
        """
        settings = SamplerOptions(draws, tune, chains, target_accept, progressbar)
        return self._checked(self._posterior(data, settings, starts, np.random.default_rng(random_seed)))

    @one_blas_thread
    def _posterior(self, data: Any, settings: SamplerOptions, starts: int | None, rng: np.random.Generator) -> Fit:
        target = self._target(data)
        check_size(24 * settings.chains * (settings.draws + settings.tune) * target.size, "The draws")
        groups = self._sample(target, settings, starts, self.order_by, rng)
        return self.fit_class(self, target.bound, target.observed, groups, "posterior")

    def _refit(self, data: Any, rng: np.random.Generator, starts: int | None = None, **settings: Any) -> Fit:
        """`fit` as one step of a longer job: it warns of nothing, and Ctrl-C stops the job."""
        fit = self._posterior(data, SamplerOptions(**settings), starts, rng)
        if fit._groups["sample_stats"].attrs["interrupted"]:
            raise KeyboardInterrupt
        return fit

    @checked(method=one_of("quasi-newton", "em"))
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
        model = replace(self, priors=None)
        target = model._target(data)
        groups = climbers[method](target, starts, self.order_by, np.random.default_rng(random_seed), progressbar)
        return self._checked(self.fit_class(model, target.bound, target.observed, groups, "mle"))

    @checked()
    def fix(self, data: Any = None, **parameters: Any) -> Fit:
        """A fit with one draw: the given value of every parameter. `data` supplies spline bases and levels.

        A parameter with a formula is given at covariates of zero, with its `<parameter>_coef`. With `data`,
        `<parameter>_typical` then reports it at their means. A dict, Series, data frame or DataArray is read by
        its labels. In a matrix, the rows or the outer keys are the states that are left.
        """
        plain = {name: nested(name, value) for name, value in parameters.items()}
        given = {name: np.zeros(outline(value) or 1) for name, value in plain.items()}  # binding needs the shapes
        bound, observed = replace(self, priors=None)._bind(data, given)
        by_label = {p.label: p for p in bound.parameters}
        if unknown := [name for name in parameters if name not in by_label]:
            raise ValueError(f"The model has no parameter {unknown[0]!r}; fix needs {[p.label for p in bound.free]}.")
        if missing := [p.label for p in bound.free if p.label not in parameters]:
            raise ValueError(f"fix needs a value for {missing}.")
        for name, value in plain.items():
            parameter = by_label[name]
            array = aligned(name, value, {dim: bound.coords[dim] for dim in parameter.dims})
            given[name] = parameter.check(parameter.completed(array) if has_labels(value) else array)
        values = {by_label[name].name: value[None, None] for name, value in given.items()}
        return self.fit_class(self, bound, observed, {"posterior": posterior_dataset(bound, values)}, "fixed")

    @checked()
    def sample_prior(self, data: Any, *, draws: int = 1000, random_seed: Seed = None) -> Fit:
        """Draws from the prior, as a fit: see its `dwell_times`, `simulate` and `plot`.

        `data` scales the default priors and lends its design.
        """
        target = self._prior_target(data, draws)
        values = draw_prior(target, draws, np.random.default_rng(random_seed))
        groups = {"posterior": posterior_dataset(target.bound, values)}
        return self.fit_class(self, target.bound, target.observed, groups, "prior")

    @checked()
    def describe(self, data: Any = None) -> str:
        """The parameters with their shapes and priors. With `data`, the default priors show their numbers."""
        return describe(self, data)

    def __repr__(self) -> str:
        return self.describe()


@dataclass(frozen=True, repr=False, eq=False)
class DiscreteTimeModel(Model):
    """A model whose rows are one `step` apart. By default the step is read from the `time` column."""

    _: KW_ONLY
    step: Any = None

    _rules = Model._rules | {"step": POSITIVE_NUMBER | LENGTH_OF_TIME}

    def _reader(self) -> Reader:
        if self.step is not None and self.time is None:
            raise ValueError("step needs a time column. To report dwell times in a unit, use dwell_times(step=).")
        with naming("step"):
            grid = None if self.step is None else Grid.of(self.step)
        return replace(super()._reader(), grid=grid)
