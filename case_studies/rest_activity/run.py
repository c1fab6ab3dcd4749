"""Rest and activity in thirteen days of wrist movement, minute by minute: an HMM against an HSMM."""

import argparse
import time
from importlib import metadata
from pathlib import Path

import pandas as pd

import bayes_hmm as bh

STATES = ["rest", "active"]
EMISSIONS = {"count": bh.ZeroInflated(bh.NegativeBinomial())}
MODELS = {
    "hmm": bh.HMM(STATES, EMISSIONS, initial="stationary", order_by="count_psi"),
    "hsmm": bh.HSMM(STATES, EMISSIONS, dwell=bh.dwell.LogNormal(), initial="stationary", order_by="count_psi"),
}
HEADER_LINES = 7


def load() -> pd.DataFrame:
    """The counts of pyActigraphy's first example. A line may carry a marker after its count."""
    path = metadata.distribution("pyActigraphy").locate_file("pyActigraphy/tests/data/example_01.AWD")
    return pd.DataFrame({"count": [int(line.split()[0]) for line in path.read_text().splitlines()[HEADER_LINES:]]})


def main(quick: bool, out: Path | None) -> None:
    data = load().iloc[2400:3800] if quick else load()
    print(f"{len(data):,} minutes, {(data['count'] == 0).mean():.0%} of them with a count of 0")
    options = {"draws": 100, "tune": 100, "chains": 2, "starts": 2} if quick else {"draws": 500}
    figures = {}
    for name, model in MODELS.items():
        clock = [(time.perf_counter(), time.process_time())]
        fit = model.fit(data, random_seed=1, progressbar=False, **options)  # type: ignore[arg-type]
        clock.append((time.perf_counter(), time.process_time()))
        check = fit.check_durations(draws=50 if quick else 500, random_seed=1)
        clock.append((time.perf_counter(), time.process_time()))
        print(f"\n{name.upper()}\n{fit}\n\n{check}")
        print(pd.DataFrame(clock, ["", "fit", "check"], ["wall seconds", "CPU seconds"]).diff().dropna().round())
        print(f"Mean log-likelihood: {fit.log_likelihood(draws=100).mean():.1f}")
        figures[f"durations_{name}"] = check.plot()
    print(fit.age_limits())  # type: ignore[attr-defined]

    if folder := out or (None if quick else Path(__file__).parent):
        folder.mkdir(parents=True, exist_ok=True)
        for name, figure in figures.items():
            figure.savefig(folder / f"{name}.png", dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one day, and few draws")
    parser.add_argument("--out", type=Path, help="the folder for the figures")
    main(**vars(parser.parse_args()))
