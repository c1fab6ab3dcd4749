"""The result of a study of label switching: each replicate, their averages, and the Monte Carlo errors of those."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from bayes_hmm.arguments import PARAMETER, checked
from bayes_hmm.plots.studies import plot_study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPLICATE = "replicate"
SHARES = ("misassignment", "misclassification")


def _average(values: xr.DataArray, *, root: bool = False) -> tuple[xr.DataArray, xr.DataArray]:
    """The mean over the replicates that have a value, or its root, and the standard error of that."""
    mean, n = values.mean(REPLICATE), values.count(REPLICATE)
    error = (((values - mean) ** 2).sum(REPLICATE) / (n * (n - 1)).where(n > 1)) ** 0.5
    return (mean**0.5, error / (2 * mean.where(mean > 0, 1) ** 0.5)) if root else (mean, error)


def _with_errors(averages: dict[str, tuple[xr.DataArray, xr.DataArray]], naming: str) -> xr.Dataset:
    """Each average, followed by its error under the name that `naming` makes of its own."""
    variables: dict[str, xr.DataArray] = {}
    for name, (mean, error) in averages.items():
        variables |= {name: mean, naming.format(name): error.drop_attrs()}
    return xr.Dataset(variables)


def averaged(replicates: xr.Dataset) -> xr.Dataset:
    """A study's `results`, from its `replicates`."""
    averages = {
        "bias": _average(replicates["error"]),
        "rmse": _average(replicates["error"] ** 2, root=True),
        "coverage": _average(replicates["covered"]),
        **{name: _average(replicates[name]) for name in SHARES},
    }
    results = _with_errors(averages, "{}_mcse")
    results["coverage"].attrs["nominal"] = replicates["covered"].attrs["nominal"]
    converged = replicates["converged"]
    counts = {"failures": converged.isnull(), "unconverged": converged == 0}
    return results.assign({name: flags.sum(REPLICATE) for name, flags in counts.items()})


@dataclass(frozen=True)
class Study:
    """The result of `label_switching`: how well each relabelling method recovers the truth.

    Attributes
    ----------
    results : xarray.Dataset
        Averages over the replicates: `bias`, `rmse` and `coverage` (truth, length, algorithm, parameter), and
        `misassignment` and `misclassification` (truth, length, algorithm). Each has a Monte Carlo standard error, such
        as `bias_mcse`. `failures` and `unconverged` (truth, length) count fits. Those that did not converge are kept.
    errors : dict
        The message of each replicate that failed, by its number.
    replicates : xarray.Dataset
        Each replicate's own figures, along the further dimension `replicate`. The `estimate` is the posterior mean, or
        for a dwell time the median. It has an `error`, and an interval from `lower` to `upper` that `covered` the truth
        or not. `misassignment` is the share of draws whose labels differ from those that bring their state
        probabilities closest to the true ones. `misclassification` is the share of rows whose likeliest state is not
        the one that was simulated. `converged` is 1 or 0. NaN marks a fit that failed, or a true state that it lacks.
    """

    results: xr.Dataset
    errors: dict[int, str]
    replicates: xr.Dataset

    def _averages(self, parameter: str | None) -> xr.Dataset:
        """The states of one replicate are not independent, so they are averaged before the error is worked out."""
        names = pd.Index([name.split("[")[0] for name in self.replicates["parameter"].values])
        if parameter is not None and parameter not in names:
            raise ValueError(f"The study has no parameter {parameter!r}, only {names.unique().tolist()}.")
        averages = {"misassignment": _average(self.replicates["misassignment"])}
        for name in names[:1] if parameter is None else [parameter]:
            chosen = self.replicates.isel(parameter=names == name)
            averages[f"RMSE of {name}"] = _average((chosen["error"] ** 2).mean("parameter"), root=True)
            averages[f"coverage of {name}"] = _average(chosen["covered"].mean("parameter"))
            averages[f"coverage of {name}"][0].attrs = self.results["coverage"].attrs
        return _with_errors(averages, "MCSE of {}")

    @checked(parameter=PARAMETER)
    def table(self, parameter: str | None = None) -> pd.DataFrame:
        """Tabulate the share of misassigned draws, and one parameter's error and coverage over the states.

        Parameters
        ----------
        parameter : str, optional
            By default, the first parameter.

        Returns
        -------
        pandas.DataFrame
            A row for each (truth, length, algorithm), with the misassignment, the root mean squared error (RMSE) and
            the coverage of the intervals. Three more columns give their Monte Carlo standard errors (MCSE).
        """
        table = self._averages(parameter).to_dataframe(["truth", "length", "algorithm"])
        return table[[*table.columns[::2], *table.columns[1::2]]]

    @checked(parameter=PARAMETER)
    def plot(self, parameter: str | None = None, axes: Any = None) -> "Figure":  # noqa: UP037
        """Draw `table` against the truths. The bars reach two Monte Carlo standard errors either way.

        Parameters
        ----------
        parameter : str, optional
            By default, the first parameter.
        axes : array of matplotlib Axes, optional
            A row of three for each length. By default, those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.
        """
        averages = self._averages(parameter)
        names = list(averages)
        return plot_study(averages[names[::2]], averages[names[1::2]], axes)

    def __repr__(self) -> str:
        table = self.table()
        values, errors = (
            table.iloc[:, half] for half in (slice(table.shape[1] // 2), slice(table.shape[1] // 2, None))
        )
        shown = values.map("{:.3f}".format) + errors.map(" ({:.3f})".format).to_numpy()
        return (
            f"Label-switching study; {len(self.errors)} fits failed, and {int(self.results['unconverged'].sum())} "
            f"did not converge\nMonte Carlo standard errors are in brackets.\n{shown.to_string()}"
        )
