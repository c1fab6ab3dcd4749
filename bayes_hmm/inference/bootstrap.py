"""The parametric bootstrap of a maximum-likelihood estimate."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bayes_hmm.analysis.draws import Draws
from bayes_hmm.components.assembly import Assembly
from bayes_hmm.components.process import Observed, Values
from bayes_hmm.encoding import fingerprint
from bayes_hmm.inference.boundary import Boundary
from bayes_hmm.inference.results import posterior_dataset
from bayes_hmm.inference.target import Target
from bayes_hmm.relabel import Symmetry, align
from bayes_hmm.replicates import Outcome, Schedule, run_replicates


@dataclass(frozen=True)
class _Refit:
    """Simulates from the estimate, searches afresh, and labels the result like the estimate."""

    model: Any
    process: Assembly
    observed: Observed
    estimate: Values
    symmetry: Symmetry
    starts: int | None

    def __call__(self, _: int, rng: np.random.Generator) -> Outcome:
        replicate, _path = self.process.replicate(self.estimate, self.observed, rng)
        target = Target(self.process, replicate)
        found = Draws.of(self.process, self.model._maximise(target, self.starts, None, rng, False)["posterior"])[0]
        own, reference = (
            chain.smooth(table)
            for chain, table in (self.process.evaluate(v, replicate) for v in (found, self.estimate))
        )
        return target.permuted(found, align(own, reference, self.symmetry))


def bootstrap(
    model: Any, draws: Draws, observed: Observed, symmetry: Symmetry, n: int, starts: int | None, schedule: Schedule
) -> dict[str, xr.Dataset]:
    process = draws.process
    assert isinstance(process, Assembly)
    process.require_follow_up(observed, "The bootstrap")
    process.require_fixed_covariates(observed, "the bootstrap")
    follow_up = getattr(process, "follow_up", None)
    identity = fingerprint("bootstrap", model, process.table(observed), draws.values, starts, follow_up)
    outcomes, failures = run_replicates(
        _Refit(model, process, observed, draws[0], symmetry, starts), n, "Bootstrapping", identity, schedule
    )
    values = {name: np.array([outcome[name] for outcome in outcomes.values()])[None] for name in process.variables}
    boundary = Boundary.at(Target(process, observed), draws[0])
    posterior = posterior_dataset(process, boundary.spread(values))
    groups = {"posterior": posterior.assign_attrs(failures=len(failures), boundary=boundary.names)}
    return groups | ({"open_ends": ends} if (ends := boundary.open_ends(posterior)) else {})
