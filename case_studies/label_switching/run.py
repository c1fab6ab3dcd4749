"""Label switching: what naive averaging does, where ordering fails, and all methods with and without a spare state."""

from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import bayes_hmm as bh
from case_studies.command import run

MODEL = bh.HMM(2, {"y": bh.Normal()})
ROWS = 300
SAMPLES = ("chain", "draw")


def truth(separation: float, sigma: tuple[float, float]) -> bh.Fit:
    """State 0 lasts 20 steps on average, and state 1 lasts 5."""
    return MODEL.fix(initial=[0.8, 0.2], transition=[[0.95, 0.05], [0.2, 0.8]], y_mu=[0, separation], y_sigma=sigma)


def estimates(draws: xr.Dataset) -> pd.DataFrame:
    stay = np.diagonal(draws["transition"].mean(SAMPLES))
    columns = {
        "mean of y_mu": draws["y_mu"].mean(SAMPLES),
        "mean of y_sigma": draws["y_sigma"].mean(SAMPLES),
        "1/(1 - mean of r)": 1 / (1 - stay),
        "mean of 1/(1 - r)": draws["dwell_mean"].mean(SAMPLES),
        "median of 1/(1 - r)": draws["dwell_mean"].median(SAMPLES),
    }
    return pd.DataFrame(columns).rename_axis("state")


def histograms(versions: dict[str, xr.Dataset], true: bh.Fit, names: list[str]) -> Figure:
    """A row for each version of the draws, a colour for each state, and a dashed line at each true value."""
    figure, grid = plt.subplots(len(versions), len(names), figsize=(8, 4.2), sharex="col", layout="constrained")
    for row, (version, draws) in zip(grid, versions.items(), strict=True):
        for ax, name in zip(row, names, strict=True):
            bins = np.linspace(np.quantile(draws[name], 0.001), np.quantile(draws[name], 0.995), 70)
            for state, colour in enumerate(("#0072B2", "#E69F00")):
                ax.hist(draws[name].values[..., state].ravel(), bins, color=colour, alpha=0.6, label=f"state {state}")
                ax.axvline(true.posterior[name].values[0, 0, state], color=colour, linestyle="--")
            ax.set(title=f"{name}, {version}", yticks=[])
            ax.spines[["top", "right", "left"]].set_visible(False)
    grid[0, -1].legend(frameon=False)
    return figure


def show(title: str, versions: dict[str, xr.Dataset], true: bh.Fit) -> None:
    table = pd.concat({name: estimates(draws) for name, draws in ({"truth": true.posterior} | versions).items()})
    print(f"\n{title}\n{table.round(2).to_string()}")


def naive_averaging(options: dict[str, Any]) -> Figure:
    true = truth(3, (1, 1))
    fit = MODEL.fit(true.simulate(ROWS, random_seed=1), **options)
    labels = np.tile([0, 1], (*fit.permutations.shape[:2], 1))
    labels[1::2] = [1, 0]  # what every second chain would give had it started under the other labelling
    versions = {"naive": fit.permute(labels).posterior, "relabelled": fit.posterior}
    show("Half of the chains under each labelling", versions, true)
    return histograms(versions, true, ["y_mu", "dwell_mean"])


def ordering(options: dict[str, Any]) -> Figure:
    true = truth(0, (0.5, 2))
    fit = MODEL.fit(true.simulate(ROWS, random_seed=1), **options).align(true)
    versions = {"ordered by y_mu": fit.relabel("order", by="y_mu").draws, "Stephens": fit.posterior}
    show("Equal means and unequal spreads", versions, true)
    return histograms(versions, true, ["y_mu", "y_sigma"])


def by_method(title: str, model: bh.HMM, separations: tuple[float, ...], replicates: int, quick: bool) -> Figure:
    """Every method on fits of the model, as the two true states move apart."""
    truths = {separation: truth(separation, (1, 1.5)) for separation in (separations[-1:] if quick else separations)}
    options = {"chains": 2, "draws": 100 if quick else 250, "tune": 200, "starts": 6}
    study = bh.studies.label_switching(
        truths, [ROWS], 2 if quick else replicates, model=model, fit_options=options, random_seed=1
    )
    print(f"\n{title}\n{study}\n\n{study.table('y_sigma').round(3).to_string()}")
    for name in ("misassignment", "misclassification"):
        value, error = (100 * study.results[key].squeeze("length").to_pandas().T for key in (name, f"{name}_mcse"))
        print(f"\n{name} in %, with Monte Carlo errors\n{value.map('{:.1f}'.format) + error.map(' ({:.1f})'.format)}")
    figure = study.plot("y_sigma")
    for ax in figure.axes:
        ax.set_xlabel("distance between the means")
    return figure


def main(quick: bool, out: Path | None) -> None:
    options = {"random_seed": 1, "progressbar": False} | ({"draws": 400, "chains": 2, "starts": 6} if quick else {})
    figures = {
        "averaging": naive_averaging(options),
        "ordering": ordering(options),
        "separations": by_method("Two states fitted to two", MODEL, (0, 0.5, 1, 2, 4), 18, quick),
        "spare": by_method("Three states fitted to two", bh.HMM(3, MODEL.emissions), (1, 2, 4), 20, quick),
    }
    if out is not None:
        for name, figure in figures.items():
            figure.savefig(out / f"{name}.png", dpi=100)


if __name__ == "__main__":
    run(main, __file__, __doc__)
