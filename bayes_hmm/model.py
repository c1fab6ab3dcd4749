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
from bayes_hmm.inference.constraint import constrained, require_in_order, require_interchangeable
from bayes_hmm.inference.labelled_draws import posterior_dataset
from bayes_hmm.inference.maximum_likelihood import maximise_by_em
from bayes_hmm.inference.multilevel.peaks import tangled_size
from bayes_hmm.inference.prior_draws import draw_prior
from bayes_hmm.inference.resolution import maximise, sample_posterior, settled
from bayes_hmm.inference.sampling import SamplerOptions
from bayes_hmm.inference.target import Target
from bayes_hmm.parameters.labelled import aligned, has_labels, nested, outline
from bayes_hmm.printing import describe
from bayes_hmm.results.draws import check_size
from bayes_hmm.running import one_blas_thread, silenced
from bayes_hmm.specification import Specification

MAX_PARAMETERS = 5000
_ARRAY_BYTES = 200  # what a small array takes, besides its numbers


@dataclass(frozen=True, repr=False, eq=False)
class Model(Specification, Preformatted):
    """What `HMM`, `HSMM` and `CTHMM` share: an immutable description of a model, and the ways to a `Fit`."""

    fit_class: ClassVar[type[Fit]] = Fit
    _sample = staticmethod(sample_posterior)
    _maximise = staticmethod(maximise)

    def _target(self, data: Any) -> Target:
        bound, observed = self._bind(self._reader().frame(data))
        assert observed is not None
        target = Target(bound, observed)
        if target.size > MAX_PARAMETERS and (size := tangled_size(target)) > MAX_PARAMETERS:
            crossed = " Group effects count where groupings cross, or have priors of your own." * bound.has_groups
            raise ValueError(
                f"The model has {size:,} parameters, and the limit is {MAX_PARAMETERS:,}. "
                f"Use allowed=, or fewer states or terms.{crossed}"
            )
        check_size(48 * observed.records.n_rows * len(bound.states), "One gradient")
        bound.check_reachable(observed)
        require_interchangeable(self, target)
        return target

    def _prior_target(self, data: Any, draws: int) -> Target:
        """The target, if so many draws from its prior can be held."""
        target = self._target(data)
        check_size(int(draws) * sum(_ARRAY_BYTES + 24 * p.slots.size for p in target.bound.free), "The prior's draws")
        return target

    def _checked(self, fit: Fit) -> Fit:
        diagnosis = fit.diagnose()
        if not diagnosis.ok or "modes" in diagnosis.kinds:
            warnings.warn(f"\n{diagnosis!r}", FitWarning, skip_file_prefixes=PACKAGE)
        return fit

    @checked()
    def build(self, data: Any) -> pm.Model:
        """Write the model in PyMC, to inspect it or to run another sampler on it.

        Parameters
        ----------
        data : data frame
            The columns that the model names, in a pandas, polars or Arrow table, an xarray Dataset or a dict of arrays.
            A bare array will do if the model reads only observed columns.

        Returns
        -------
        pymc.Model
            The data and the numbers of the priors are data variables, and the likelihood is a potential. `from_pymc`
            turns draws of this model into a `Fit`.

        Notes
        -----
        An `HSMM` first searches for the modes, to set its age limits. They are the data variable `dwell_limits`.
        A `CTHMM` whose rates glide with a clock does the same, to cut its gaps finely enough.
        The PyMC model leaves out the constraint of `ordered=True`, which `from_pymc` then imposes on its draws.
        """
        target = settled(self._target(data))
        model = target.bound.build(target.observed)
        model.built_from = self, target
        return model

    @checked(method=one_of("mcmc", "laplace"))
    def fit(
        self,
        data: Any,
        *,
        method: str = "mcmc",
        draws: int = SamplerOptions.draws,
        chains: int = SamplerOptions.chains,
        tune: int = SamplerOptions.tune,
        target_accept: float = SamplerOptions.target_accept,
        starts: int | None = None,
        random_seed: Seed = None,
        progressbar: bool = True,
    ) -> Fit:
        """Sample the posterior distribution of the parameters.

        A search finds the modes, and each one that holds a share of the probability is sampled by Hamiltonian
        moves and jumps. The states are then labelled alike in all draws, and the result is
        diagnosed. Ctrl-C keeps the draws so far.

        Parameters
        ----------
        data : data frame
            The columns that the model names, in a pandas, polars or Arrow table, an xarray Dataset or a dict of arrays.
            A bare array will do if the model reads only observed columns.
        method : "mcmc" or "laplace", default "mcmc"
            "laplace" gives draws from a normal approximation, in seconds, and says if that is poor. It is for trying
            out models, and takes neither `tune` nor `target_accept`.
        draws : int, default 1000
            The number of draws to keep from each chain.
        chains : int, default 4
            The number of MCMC chains.
        tune : int, default 300
            The number of steps in which each chain tunes the sampler. They are not kept.
        target_accept : float, default 0.8
            The least acceptance rate that the sampler aims for. A higher one takes smaller steps.
        starts : int, optional
            The number of starting points of the search. By default it adds starts until several agree.
        random_seed : int or numpy.random.Generator, optional
            Makes the result repeatable.
        progressbar : bool, default True
            Whether to show progress and the time left: as a bar, or as a line now and then in a log file.

        Returns
        -------
        Fit
            Its `posterior` has each parameter as (chain, draw, ...). Print it for a summary and the diagnosis.

        Raises
        ------
        DataError
            If the data cannot be used. The message names the column, the row and the remedy.

        Warns
        -----
        FitWarning
            If the diagnosis finds a problem, or several modes.

        Notes
        -----
        A run with divergences is repeated with smaller steps, unless the model has groups or splines. Any run that has
        nearly converged is prolonged, and thinned to `draws`.

        Examples
        --------
        >>> import bayes_hmm as bh
        >>> data = bh.datasets.earthquakes()
        >>> model = bh.HMM(2, {"count": bh.Poisson()})
        >>> fit = model.fit(data, random_seed=1, progressbar=False)
        >>> dict(fit.posterior["count_mu"].sizes)
        {'chain': 4, 'draw': 1000, 'state': 2}
        >>> fit.summary("count_mu")["median"].round().tolist()
        [15.0, 26.0]
        """
        if method == "laplace" and (tune, target_accept) != (SamplerOptions.tune, SamplerOptions.target_accept):
            raise ValueError("tune and target_accept are for method='mcmc', and not for 'laplace'.")
        settings = SamplerOptions(draws, tune, chains, target_accept, progressbar, method == "laplace")
        with silenced(progressbar is False):
            return self._checked(self._posterior(data, settings, starts, np.random.default_rng(random_seed)))

    @one_blas_thread
    def _posterior(self, data: Any, settings: SamplerOptions, starts: int | None, rng: np.random.Generator) -> Fit:
        target = self._target(data)
        check_size(24 * settings.chains * (settings.draws + settings.tune) * target.size, "The draws")
        with silenced(settings.shown is False):
            groups = constrained(self, target.bound, self._sample(target, settings, starts, self.order_by, rng))
        return self.fit_class(
            self, target.bound, target.observed, groups, "laplace" if settings.approximate else "posterior"
        )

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
        """Find the maximum-likelihood estimate, by climbing from many starting points.

        Priors play no part, except that a spread stays above its floor, so that no state shrinks onto one value.
        Splines and group effects need `fit`.

        Parameters
        ----------
        data : data frame
            The columns that the model names, in a pandas, polars or Arrow table, an xarray Dataset or a dict of arrays.
            A bare array will do if the model reads only observed columns.
        starts : int, optional
            The number of starting points of the search. By default it adds starts until several agree.
        method : "quasi-newton" or "em", default "quasi-newton"
            How each start is climbed. "em" is for an `HMM` or a `CTHMM`.
        random_seed : int or numpy.random.Generator, optional
            Makes the result repeatable.
        progressbar : bool, optional
            Whether to show progress. By default it is shown if the search proves slow.

        Returns
        -------
        Fit
            A fit with one draw. Its `summary` has standard errors and intervals, and its `modes` lists the distinct
            optima and how many starts reached each. Its `bootstrap` gives intervals for every other result.

        Warns
        -----
        FitWarning
            If the diagnosis finds a problem.

        Examples
        --------
        >>> import bayes_hmm as bh
        >>> data = bh.datasets.earthquakes()
        >>> model = bh.HMM(2, {"count": bh.Poisson()})
        >>> fit = model.fit_mle(data, random_seed=1)
        >>> fit.summary("count_mu").round(1)
                     estimate   se  eti89_lb  eti89_ub
        count_mu[0]      15.4  0.7      14.3      16.6
        count_mu[1]      26.0  1.4      23.9      28.3
        >>> print(fit.information_criteria()["aic"].round(1))
        693.8
        """
        climbers = {"quasi-newton": self._maximise, "em": maximise_by_em}
        model = replace(self, priors=None)
        target = model._target(data)
        with silenced(progressbar is False):
            target = settled(target) if method == "em" and not target.bound.reader.regular else target
            groups = climbers[method](target, starts, self.order_by, np.random.default_rng(random_seed), progressbar)
        return self._checked(self.fit_class(model, target.bound, target.observed, groups, "mle"))

    @checked()
    def fix(self, data: Any = None, **parameters: Any) -> Fit:
        """Give every parameter a value of your own, to simulate or to decode without fitting.

        Parameters
        ----------
        data : data frame, optional
            Becomes the default data of the fit's methods, and supplies the bases of splines and the levels of
            categories. It may be a design, which has the sequences, times and covariates but no observed columns.
        **parameters : numbers, lists, dicts, Series, data frames or DataArrays
            The value of each parameter, under the name that `describe` lists. Values with labels are read by their
            labels. In a matrix, the rows or the outer keys are the states that are left.

        Returns
        -------
        Fit
            A fit with one draw.

        Raises
        ------
        ValueError
            If a parameter is missing or unknown, or has the wrong shape or range.

        Notes
        -----
        A parameter with a formula is given at covariates of zero, together with its `<parameter>_coef`. With `data`,
        `<parameter>_typical` then reports it at the means of the covariates.

        Examples
        --------
        >>> import bayes_hmm as bh
        >>> data = bh.datasets.earthquakes()
        >>> model = bh.HMM(2, {"count": bh.Poisson()})
        >>> fit = model.fix(data, initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.2, 0.8]], count_mu=[15, 26])
        >>> print(fit.log_likelihood().sum().values.round(1))
        -343.5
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
        posterior = posterior_dataset(bound, values)
        require_in_order(self, bound, posterior, "These values", "Give them in that order.")
        return self.fit_class(self, bound, observed, {"posterior": posterior}, "fixed")

    @checked()
    def sample_prior(self, data: Any, *, draws: int = 1000, random_seed: Seed = None) -> Fit:
        """Draw parameters from the prior, to see what it implies before fitting.

        Parameters
        ----------
        data : data frame
            The default priors are scaled to it, and simulations get its sequences, times and covariates.
        draws : int, default 1000
            The number of draws.
        random_seed : int or numpy.random.Generator, optional
            Makes the result repeatable.

        Returns
        -------
        Fit
            A fit whose draws come from the prior. Look at its `dwell_times`, `simulate` and `plot`.
        """
        target = self._prior_target(data, draws)
        values = draw_prior(target, draws, np.random.default_rng(random_seed))
        groups = constrained(self, target.bound, {"posterior": posterior_dataset(target.bound, values)})
        return self.fit_class(self, target.bound, target.observed, groups, "prior")

    @checked()
    def describe(self, data: Any = None) -> str:
        """List the model's parameters, with their shapes and priors.

        Parameters
        ----------
        data : data frame, optional
            With data, the default priors show their numbers.

        Returns
        -------
        str
            Text to print, with a line for each parameter.
        """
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
