"""Simulation-based calibration of each kind of model, of two multilevel ones, and of a wrong one that must fail."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

import bayes_hmm as bh

EMISSIONS = {"y": bh.Normal()}
COMMON = {
    "initial": pm.Dirichlet.dist([1.0, 1.0]),
    "y_mu": pm.Normal.dist(0, 2.5),
    "y_sigma": bh.Prior("HalfNormal", {"sigma": 1.0}, lower=0.5),
}
STICKY = {"transition": bh.Prior("Sticky", {"leave": 2.0, "stay": 8.0, "to": 1.0})}
DWELLS = {"dwell_mu": pm.LogNormal.dist(np.log(5), 0.5), "dwell_alpha": pm.LogNormal.dist(np.log(3), 0.5)}
RATES = {"generator": pm.LogNormal.dist(np.log(0.2), 0.5)}

HMM = bh.HMM(2, EMISSIONS, priors=COMMON | STICKY)
HSMM = bh.HSMM(2, EMISSIONS, dwell=bh.dwell.NegativeBinomial(), priors=COMMON | DWELLS)
CTHMM = bh.CTHMM(2, EMISSIONS, time="t", sequence="id", priors=COMMON | RATES)
SPREADS = {"y_mu_id_sd": pm.HalfNormal.dist(0.7), "transition_id_sd": pm.HalfNormal.dist(0.7)}
MULTILEVEL = bh.HMM(
    2, {"y": bh.Normal(mu="~ (1 | id)")}, transitions="~ (1 | id)", sequence="id", priors=COMMON | STICKY | SPREADS
)

SERIES = pd.DataFrame({"y": np.arange(100.0)})
VISITS = SERIES.assign(
    id=np.arange(100) // 10, t=np.random.default_rng(0).exponential(size=(10, 10)).cumsum(axis=1).ravel()
)
CASES: dict[str, dict[str, Any]] = {
    "hmm": {"model": HMM, "like": SERIES, "replicates": 1000},
    "hsmm": {"model": HSMM, "like": SERIES},
    "cthmm": {"model": CTHMM, "like": VISITS},
    "wrong": {"model": HMM, "like": SERIES, "simulate_from": replace(HMM, emissions={"y": bh.StudentT(nu=5)})},
    "few_rows": {"model": MULTILEVEL, "like": pd.DataFrame({"id": np.arange(100) // 4, "y": np.arange(100.0)})},
    "many_rows": {"model": MULTILEVEL, "like": pd.DataFrame({"id": np.arange(800) // 160, "y": np.arange(800.0)})},
}
FIT_OPTIONS = {"chains": 2, "draws": 250, "tune": 200, "starts": 8}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibration", description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the checkpoints and the figures; the same folder resumes")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--replicates", type=int, help="for each case (default: 200, and 1000 for hmm)")
    options = parser.parse_args()
    surprises = []
    for name in options.cases:
        result = bh.studies.calibrate(
            **CASES[name] | ({} if options.replicates is None else {"replicates": options.replicates}),
            fit_options=FIT_OPTIONS,
            random_seed=list(CASES).index(name),
            checkpoint=options.folder / name,
        )
        print(f"\n{name}: {result}", flush=True)
        result.plot().savefig(options.folder / f"calibration_{name}.png", dpi=80)
        if result.errors or result.ok == ("simulate_from" in CASES[name]):
            surprises.append(name)
    print(f"\nNot as expected: {', '.join(surprises)}" if surprises else "\nAll as expected.")
    return bool(surprises)


if __name__ == "__main__":
    sys.exit(main())
