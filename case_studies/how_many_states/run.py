"""Two semi-Markov states, for which the criteria prefer an HMM with three. And how often each criterion is right."""

from pathlib import Path
from typing import Any

import bayes_hmm as bh
from case_studies.command import run
from case_studies.how_many_states.criteria import how_often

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

    fits = {name: model.fit(data, **options, **quiet) for name, model in MODELS.items()}
    for name, fit in fits.items():
        check = fit.check_durations(draws=50 if quick else 500, random_seed=1)
        print(f"\n{name}\n{fit}\n\n{check}")
        if out is not None and name != "hmm2":
            check.plot().savefig(out / f"durations_{name}.png", dpi=90)

    refits = {"draws": 300, "chains": 2} | options
    table = bh.studies.compare(fits, future=None if quick else 0.75, criteria=True, fit_options=refits, **quiet)
    print(f"\n{table.round(3).T.to_string()}")

    numbers = [2, 3] if quick else [1, 2, 3, 4]
    counted = bh.studies.number_of_states(MODELS["hmm2"], data, numbers, fit_options=options, **quiet)
    print(f"\n{counted}")
    figures = {"numbers": counted.plot(), "criteria": how_often(quick)}
    if out is not None:
        for name, figure in figures.items():
            figure.savefig(out / f"{name}.png", dpi=90)


if __name__ == "__main__":
    run(main, __file__, __doc__)
