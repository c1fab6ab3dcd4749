"""Rest and activity in thirteen days of wrist movement, minute by minute: an HMM against an HSMM."""

from importlib import metadata
from pathlib import Path

import pandas as pd

import bayes_hmm as bh
from case_studies.command import run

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
        fit = model.fit(data, random_seed=1, **options)  # type: ignore[arg-type]
        check = fit.check_durations(draws=50 if quick else 500, random_seed=1)
        print(f"\n{name.upper()}\n{fit}\n\n{check}")
        print(f"Mean log-likelihood: {fit.log_likelihood(draws=100).mean():.1f}")
        figures[f"durations_{name}"] = check.plot()
    print(fit.age_limits())  # type: ignore[attr-defined]

    if out is not None:
        for name, figure in figures.items():
            figure.savefig(out / f"{name}.png", dpi=100)


if __name__ == "__main__":
    run(main, __file__, __doc__)
