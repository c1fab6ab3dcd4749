"""The parametric bootstrap of a maximum-likelihood estimate."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bayes_hmm.binding.base import Observed, Values
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.binding.weights import as_copies
from bayes_hmm.checks.endogenous import require_exogenous
from bayes_hmm.inference.boundary import Boundary
from bayes_hmm.inference.labelled_draws import posterior_dataset
from bayes_hmm.inference.target import Target
from bayes_hmm.relabel import Symmetry, align
from bayes_hmm.replicates import Outcome, Schedule, run_replicates
from bayes_hmm.results.draws import Draws
from bayes_hmm.saving.encoding import fingerprint


@dataclass(frozen=True)
class _Refit:
    """Simulates from the estimate, searches afresh, and labels the result like the estimate."""

    model: Any
    bound: BoundParts
    observed: Observed
    estimate: Values
    symmetry: Symmetry
    starts: int | None

    def __call__(self, _: int, rng: np.random.Generator) -> Outcome:
        replicate, _path = self.bound.replicate(self.estimate, self.observed, rng)
        target = Target(self.bound, replicate)
        found = Draws.of(self.bound, self.model._maximise(target, self.starts, None, rng, False)["posterior"])[0]
        own, reference = (
            chain.smooth(table) for chain, table in (self.bound.evaluate(v, replicate) for v in (found, self.estimate))
        )
        return target.permuted(found, align(own, reference, self.symmetry))


def bootstrap(
    model: Any, draws: Draws, observed: Observed, symmetry: Symmetry, n: int, starts: int | None, schedule: Schedule
) -> dict[str, xr.Dataset]:
    bound = draws.bound
    assert isinstance(bound, BoundParts)
    require_exogenous(bound, observed, "the bootstrap")
    follow_up = getattr(bound, "follow_up", None)
    identity = fingerprint("bootstrap", model, bound.table(observed), draws.values, starts, follow_up)
    refit = _Refit(model, bound, as_copies(bound, observed, "The bootstrap"), draws[0], symmetry, starts)
    outcomes, failures = run_replicates(refit, n, "Bootstrapping", identity, schedule)
    values = {name: np.array([outcome[name] for outcome in outcomes.values()])[None] for name in bound.variables}
    boundary = Boundary.at(Target(bound, observed), draws[0])
    posterior = posterior_dataset(bound, boundary.spread(values))
    groups = {"posterior": posterior.assign_attrs(failures=len(failures), boundary=boundary.names)}
    return groups | ({"open_ends": ends} if (ends := boundary.open_ends(posterior)) else {})
