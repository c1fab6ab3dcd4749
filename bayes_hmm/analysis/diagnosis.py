"""What is wrong with a fit, or worth knowing about it, in plain words and with what to do next."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from textwrap import fill

import numpy as np
import xarray as xr

from bayes_hmm.analysis.summary import convergence
from bayes_hmm.arrays import CHAIN, MODE
from bayes_hmm.display import Preformatted

R_HAT_LIMIT = 1.01
ESS_PER_CHAIN = 100


@dataclass(frozen=True)
class Finding:
    """`kind` is a stable name for programs. A finding that is no `problem` is only worth knowing."""

    kind: str
    message: str
    advice: str
    problem: bool = True

    def __str__(self) -> str:
        return f"{self.message} {self.advice}"


@dataclass(frozen=True)
class Diagnosis(Preformatted):
    """The findings of `Fit.diagnose`. `ok` is true if none of them is a problem."""

    findings: tuple[Finding, ...]

    @property
    def ok(self) -> bool:
        return not any(finding.problem for finding in self.findings)

    @property
    def kinds(self) -> list[str]:
        return [finding.kind for finding in self.findings]

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __repr__(self) -> str:
        lines = [f"{'Problem' if f.problem else 'Note'}: {f}" for f in self.findings]
        wrapped = [fill(line, 100, initial_indent="- ", subsequent_indent="  ") for line in lines]
        return "\n".join(["No problems found." if self.ok else "This fit has problems.", *wrapped])


def sampling_findings(groups: Mapping[str, xr.Dataset]) -> Iterator[Finding]:
    """Convergence after relabelling, of each mode on its own, and what relabelling and the search found."""
    if groups["sample_stats"].attrs.get("interrupted"):
        n = groups["posterior"].sizes["draw"]
        yield Finding(
            "interrupted",
            f"Sampling was interrupted after {n} draws a chain.",
            "Fit again before reporting: other modes may be missing too.",
        )
    if "mode_posterior" not in groups:
        yield from _run_findings(groups["posterior"], groups["sample_stats"], "")
        yield from _switching(groups["relabelling"]["permutation"].values)
        return
    masses = groups["modes"]["mass"].values
    yield Finding(
        "modes",
        f"The posterior has {len(masses)} distinct modes, which are not relabellings of each other, holding "
        f"{', '.join(f'{mass:.0%}' for mass in masses)} of the mass. Each was sampled, and all results weight them so.",
        "An average over modes may describe none of them: see fit.mode(i), and consider another number of states.",
        problem=False,
    )
    for mode in range(len(masses)):
        posterior, statistics = (groups[name].isel({MODE: mode}) for name in ("mode_posterior", "mode_sample_stats"))
        yield from _run_findings(posterior, statistics, f" in mode {mode}")


def boundary_findings(posterior: xr.Dataset) -> Iterator[Finding]:
    if names := posterior.attrs.get("boundary"):
        yield Finding(
            "boundary",
            f"The maximum is on the boundary in {', '.join(names.splitlines())}: the likelihood keeps rising as an "
            "entry goes to the end of its range, so that number and its bootstrap interval mean little.",
            "The posterior from fit() gives it an honest interval.",
            problem=False,
        )


def _run_findings(posterior: xr.Dataset, statistics: xr.Dataset, where: str) -> Iterator[Finding]:
    table = convergence(posterior)
    ess = table[["ess_bulk", "ess_tail"]].min(axis=1)
    if table["r_hat"].max() > R_HAT_LIMIT:
        worst = table["r_hat"].idxmax()
        message = f"After relabelling, R-hat{where} is {table['r_hat'].max():.3f} for {worst}"
        if _in_distinct_modes(posterior, statistics, table["r_hat"].max()):
            yield Finding(
                "distinct_modes",
                f"{message}, and the chains differ in log density. This is not label switching: they are in "
                "distinct modes, which count here by their number of chains and not by their mass.",
                "Do not pool them. Start every chain in the best mode, or fit with more starts or fewer states.",
            )
        else:
            yield Finding(
                "r_hat",
                f"{message}, above {R_HAT_LIMIT}: the chains disagree.",
                "Take more draws; if it stays high, try fewer states or firmer priors.",
            )
    if not ess.min() >= ESS_PER_CHAIN * posterior.sizes[CHAIN] and len(ess):
        found = f"is {ess.min():.0f} for {ess.idxmin()}" if ess.notna().any() else "cannot be estimated"
        yield Finding(
            "ess",
            f"The effective sample size{where} {found}, under {ESS_PER_CHAIN} a chain.",
            "Take more draws before trusting the intervals.",
        )
    if "diverging" in statistics and (count := int(statistics["diverging"].sum())):
        total = statistics["diverging"].size
        yield Finding(
            "divergences",
            f"{count} of {total} transitions{where} diverged, so part of the posterior may be missed.",
            "Raise target_accept; if they stay, look for a state or an effect that the data hardly inform, and "
            "remove it or firm up its prior.",
            problem=count > total / 1000,
        )


def _in_distinct_modes(posterior: xr.Dataset, statistics: xr.Dataset, r_hat: float) -> bool:
    """Relabelled copies have the same density, so chains whose densities differ are somewhere else."""
    name = next((name for name in ("logp", "lp") if name in statistics), None)
    if name is None or posterior.sizes[CHAIN] < 2 or r_hat < 1.1:
        return False
    heights = statistics[name].values
    return bool(np.ptp(heights.mean(axis=1)) > heights.std(axis=1).mean())


def _switching(permutations: np.ndarray) -> Iterator[Finding]:
    within = int((np.diff(permutations, axis=1) != 0).any(axis=-1).sum())
    usual = {
        tuple(labels[np.argmax(counts)])
        for labels, counts in (np.unique(chain, axis=0, return_counts=True) for chain in permutations)
    }
    if within or len(usual) > 1:
        yield Finding(
            "label_switching",
            f"Labels switched {within} times within chains, and the chains mostly used {len(usual)} "
            f"labelling{'s' if len(usual) > 1 else ''}. Relabelling has undone this.",
            "Use the relabelled draws; fit.raw_posterior has the others.",
            problem=False,
        )
