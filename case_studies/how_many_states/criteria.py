"""How often each criterion finds the true number of states, when the model is right and when it is not."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import bayes_hmm as bh

ROWS, NUMBERS, REPLICATES = 500, [1, 2, 3, 4], 10
NORMAL, COUNTS = bh.HMM(2, {"y": bh.Normal()}), bh.HMM(2, {"y": bh.Poisson()})
TWO = {"initial": [0.5, 0.5], "transition": [[0.92, 0.08], [0.1, 0.9]]}
THREE = {"initial": np.ones(3) / 3, "transition": 0.05 + 0.85 * np.eye(3)}
EPISODES = {"initial": [0.6, 0.4], "dwell_mu": [7, 4], "dwell_alpha": 20}
CASES = {
    "2 states": (NORMAL.fix(**TWO, y_mu=[0, 2], y_sigma=1), NORMAL),
    "3 states, 2 of them close": (bh.HMM(3, NORMAL.emissions).fix(**THREE, y_mu=[0, 1.25, 4], y_sigma=1), NORMAL),
    "2 states, wrong dwell": (bh.HSMM(2, NORMAL.emissions).fix(**EPISODES, y_mu=[0, 3], y_sigma=1), NORMAL),
    "2 states, overdispersed": (bh.HMM(2, {"y": bh.NegativeBinomial()}).fix(**TWO, y_mu=[4, 18], y_alpha=5), COUNTS),
}
"""By name, the truth and the model that is fitted."""
VERDICTS = ["too few", "right", "too many", "no choice"]


def replicate(truth: bh.Fit, model: bh.HMM, seed: int, quick: bool) -> tuple[pd.Series, dict[str, bool]]:
    """Each criterion's verdict on one record, and which findings came with them."""
    data = truth.simulate(150 if quick else ROWS, random_seed=seed)[["y"]]
    options = {"chains": 2, "draws": 100, "tune": 150, "starts": 4} if quick else {}
    numbers = NUMBERS[:2] if quick else NUMBERS
    result = bh.studies.number_of_states(model, data, numbers, fit_options=options, random_seed=seed, progressbar=False)
    chosen = pd.concat([result.choices, pd.Series({"occupied": result.table["occupied"].iloc[-1]}, dtype="Int64")])
    verdicts = (np.sign(chosen - len(truth.states)) + 1).fillna(3).map(VERDICTS.__getitem__)
    kinds = ("wrong_dwell", "wrong_emission", "misfit", "unconverged")
    return verdicts, {kind: kind in result.findings.kinds for kind in kinds}


def draw(counts: pd.DataFrame) -> Figure:
    cases = counts.index.unique("case")
    figure, axes = plt.subplots(1, len(cases), figsize=(11, 2.8), sharey=True, layout="constrained", squeeze=False)
    for ax, case in zip(axes[0], cases, strict=True):
        counts.loc[case].plot.barh(stacked=True, color=["#56B4E9", "#009E73", "#D55E00", "0.8"], legend=False, ax=ax)
        ax.set(title=case, xlabel="records", ylabel="")
        ax.locator_params(axis="x", integer=True)
        ax.spines[["top", "right"]].set_visible(False)
    axes[0, 0].invert_yaxis()
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure


def how_often(quick: bool) -> Figure:
    counts, findings, n = {}, {}, 1 if quick else REPLICATES
    for name, case in list(CASES.items())[: 2 if quick else None]:
        verdicts, kinds = zip(*(replicate(*case, seed, quick) for seed in range(n)), strict=True)
        counts[name] = pd.DataFrame({verdict: (pd.DataFrame(verdicts) == verdict).sum() for verdict in VERDICTS})
        findings[name] = pd.DataFrame(kinds).sum()
    table = pd.concat(counts, names=["case", "criterion"])
    print(f"\nVerdicts on {n} records each. 'occupied' counts the states that the largest model uses.")
    print(f"{table.to_string()}\n\nRecords with each finding\n{pd.DataFrame(findings).T.to_string()}")
    return draw(table)
