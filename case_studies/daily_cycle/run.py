"""The daily cycle of rest and activity in ten days of wrist movement: time budgets, and how long episodes last."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import bayes_hmm as bh
from bayes_hmm.plots import state_colours
from case_studies.command import run
from case_studies.rest_activity.run import load as load_minutes

STATES = ["rest", "quiet", "active"]
EMISSIONS = {"count": bh.ZeroInflated(bh.NegativeBinomial())}
OPTIONS = {"time": "time", "initial": "stationary", "order_by": "count_mu"}
CONSTANT = bh.HMM(STATES, EMISSIONS, **OPTIONS)  # type: ignore[arg-type]
CYCLIC = bh.HMM(STATES, EMISSIONS, transitions="~ s(hour, period=24, df=12)", **OPTIONS)  # type: ignore[arg-type]
FIRST_MINUTE, WORN = "1918-01-23 13:58", slice("1918-01-24 12:00", "1918-02-03 11:59")
SAMPLES, BAND = ("chain", "draw"), [0.5, 0.055, 0.945]


def load() -> pd.DataFrame:
    """The counts of each ten minutes, over the ten whole days on which the device was worn."""
    minutes = load_minutes()
    minutes.index = pd.date_range(FIRST_MINUTE, periods=len(minutes), freq="min", name="time")
    epochs = minutes.loc[WORN].resample("10min").sum().reset_index()
    return epochs.assign(hour=epochs.time.dt.hour + epochs.time.dt.minute / 60)


def interval(draws: xr.DataArray, digits: int = 0) -> pd.Series:
    ends = draws.quantile(BAND, SAMPLES).transpose("state", ...).values
    return pd.Series(["{:.{n}f} ({:.{n}f} to {:.{n}f})".format(*row, n=digits) for row in ends], STATES)


def table(fit: bh.Fit, paths: np.ndarray) -> pd.DataFrame:
    """What the model says of the long run, beside what the sampled paths of these ten days show."""
    overall = fit.dwell_times(unit="minutes", draws=500)
    entered = fit.dwell_times(at={"hour": [0, 13]}, unit="minutes").dwell_mean
    shares, in_state = fit.stationary(at={"hour": [3, 10, 21]}), paths[..., None] == np.array(STATES)
    episodes = in_state[:, 0] + (in_state[:, 1:] & ~in_state[:, :-1]).sum(axis=1)
    rows = {
        "mean count in ten minutes": interval(fit.posterior["count_mu"] * fit.posterior["count_psi"]),
        "hours a day": interval(24 * fit.stationary(), 1),
        "  in the record": pd.Series(24 * in_state.mean(axis=(0, 1)), STATES).round(1),
        **{f"share at {hour:02}:00": interval(shares.sel(at=hour), 2) for hour in shares["at"].values},
        "mean episode, minutes": interval(overall.dwell_mean),
        "  in the record ": pd.Series(10 * (in_state.sum(axis=1) / episodes).mean(axis=0), STATES).round(),
        "median episode, minutes": interval(overall.dwell_quantile.sel(level=0.5)),
        **{f"mean if it begins at {hour:02}:00": interval(entered.sel(at=hour)) for hour in entered["at"].values},
    }
    return pd.DataFrame(rows).T


def plot_record(fit: bh.Fit, data: pd.DataFrame) -> Figure:
    """A line for each day from noon to noon, with the counts in the colour of their likeliest state."""
    colours = np.array(state_colours(len(STATES)))[fit.smooth(draws=200).values.argmax(axis=1)]
    day, hour = np.divmod(np.arange(len(data)) / 6, 24)
    figure, ax = plt.subplots(figsize=(10, 4.6), layout="constrained")
    heights = 0.08 + 0.85 * np.sqrt(data["count"] / data["count"].max())
    ax.bar(hour, -heights, 1 / 6, day + 1.5, align="edge", color=colours)
    ax.set_xticks(range(0, 25, 3), [f"{(12 + h) % 24:02}:00" for h in range(0, 25, 3)])
    ax.set(xlim=(0, 24), ylim=(day.max() + 1.6, 0.5), yticks=np.unique(day) + 1, ylabel="day")
    ax.set_title("Counts (square root), by likeliest state", loc="left")
    keys = [plt.Rectangle((0, 0), 1, 1, color=colour) for colour in state_colours(len(STATES))]
    figure.legend(keys, STATES, loc="outside upper right", ncols=len(STATES), frameon=False)
    return figure


def plot_cycle(fit: bh.Fit, paths: np.ndarray, data: pd.DataFrame) -> Figure:
    """The long-run share and the mean dwell time by hour, with the shares in the record itself."""
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    fit.effects("hour", unit="minutes").plot(["stationary", "dwell_mean"], axes)
    for state, colour in zip(STATES, state_colours(len(STATES)), strict=True):
        seen = pd.Series((paths == state).mean(axis=0)).groupby(data.time.dt.hour).mean()
        axes[0].plot(seen.index + 25 / 60, seen, "o", color=colour, markersize=4)
    axes[0].set(xticks=range(0, 25, 3), xlim=(0, 24), ylim=(0, 1))
    axes[1].set(xticks=range(0, 25, 3), xlim=(0, 24), ylim=(0, None), xlabel="hour at which the episode begins")
    return figure


def main(quick: bool, out: Path | None) -> None:
    data = load().iloc[:432] if quick else load()
    print(f"{len(data):,} epochs of ten minutes, {(data['count'] == 0).mean():.0%} of them with a count of 0")
    options = {"draws": 100, "tune": 100, "chains": 2, "starts": 2} if quick else {"draws": 500}
    fits = {}
    for name, model in {"constant": CONSTANT, "cyclic": CYCLIC}.items():
        fits[name] = fit = model.fit(data, random_seed=1, progressbar=False, **options)  # type: ignore[arg-type]
        print(f"\n{name.upper()}\n{fit.diagnose()}\nLargest R-hat: {fit.summary().r_hat.max():.3f}")
        print(fit.check_durations(draws=50 if quick else 500, random_seed=1))
        print(f"Mean log-likelihood: {fit.log_likelihood(draws=200).mean():.1f}")
    print(f"\nMean episode without the cycle\n{interval(fits['constant'].dwell_times(unit='minutes').dwell_mean)}")

    paths = fit.sample_paths(draws=200, random_seed=1).values.reshape(-1, len(data))
    print(f"\nMedian (89% interval)\n{table(fit, paths).to_string()}")

    drawn = {"record": plot_record(fit, data), "cycle": plot_cycle(fit, paths, data)}
    if out is not None:
        for name, figure in drawn.items():
            figure.savefig(out / f"{name}.png", dpi=100)


if __name__ == "__main__":
    run(main, __file__, __doc__)
