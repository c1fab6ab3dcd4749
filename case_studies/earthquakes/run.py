"""Three regimes in the yearly count of major earthquakes."""

from pathlib import Path

import bayes_hmm as bh
from case_studies.command import run


def main(quick: bool, out: Path | None) -> None:
    model = bh.HMM(["low", "middle", "high"], {"count": bh.Poisson()}, time="year")
    data = bh.datasets.earthquakes()
    print(model.describe(data))
    fit = model.fit(data, draws=500 if quick else 1000, random_seed=1)
    check = fit.check_durations(random_seed=1)
    print(fit, check, sep="\n\n")
    if out is not None:
        fit.plot().savefig(out / "overview.png", dpi=100)
        check.plot().savefig(out / "durations.png", dpi=100)
        print(f"\nFigures are in {out}")


if __name__ == "__main__":
    run(main, __file__, __doc__)
