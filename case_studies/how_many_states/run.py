"""Two semi-Markov states, for which the criteria prefer an HMM with three. The duration check settles it."""

from pathlib import Path
from typing import Any

import pandas as pd

import bayes_hmm as bh
from case_studies.command import run

EMISSIONS = {"y": bh.Normal()}
MODELS = {
    "hmm2": bh.HMM(2, EMISSIONS),
    "hmm3": bh.HMM(3, EMISSIONS),
    "hsmm2": bh.HSMM(2, EMISSIONS, dwell=bh.dwell.NegativeBinomial()),
}
TRUTH = {"initial": [0.6, 0.4], "y_mu": [0, 3], "y_sigma": 1, "dwell_mu": [7, 4], "dwell_alpha": 20}


def main(quick: bool, out: Path | None) -> None:
    data = MODELS["hsmm2"].fix(**TRUTH).simulate(300 if quick else 2000, random_seed=1)[["y"]]
    quiet: dict[str, Any] = {"random_seed": 1, "progressbar": False}
    options: dict[str, Any] = {"draws": 100, "chains": 2, "tune": 150, "starts": 4} if quick else {}

    starts = options.get("starts")
    criteria = {n: model.fit_mle(data, starts=starts, **quiet).information_criteria() for n, model in MODELS.items()}
    print(pd.DataFrame(criteria).T.round(1))

    fits = {name: model.fit(data, **options, **quiet) for name, model in MODELS.items()}
    for name, fit in fits.items():
        check = fit.check_durations(draws=50 if quick else 500, random_seed=1)
        print(f"\n{name}\n{fit}\n\n{check}")
        if out is not None and name != "hmm2":
            check.plot().savefig(out / f"durations_{name}.png", dpi=90)

    refits = {"draws": 300, "chains": 2} | options
    table = bh.studies.compare(fits, future=None if quick else 0.75, fit_options=refits, **quiet)
    print(f"\n{table.round(3).to_string()}")


if __name__ == "__main__":
    run(main, __file__, __doc__)
