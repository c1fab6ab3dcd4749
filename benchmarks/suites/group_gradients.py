"""The gradient of a log posterior with group effects, against that of the same model without them."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import bayes_hmm as bh
from bayes_hmm.inference.resolution import POSTERIOR_TOLERANCE
from bayes_hmm.inference.target import Target
from bayes_hmm.model import Model
from bayes_hmm.running import one_blas_thread
from benchmarks.suites import Options
from benchmarks.suites.search import as_sampled
from benchmarks.table import Row
from benchmarks.timing import best_seconds

ANIMALS, TURNS = 5, 10


def run(options: Options) -> Iterator[Row]:
    plain, varying = herd_seconds(options.size(1000))
    what = "HSMM gradient with dwell times by hour and animal, 3 states, 5 animals"
    yield Row(what, "constant gradients", varying / plain, {}, 4)


def herd(mu: str | None) -> Model:
    streams = {"step": bh.Hurdle(bh.Gamma()), "angle": bh.VonMises()}
    return bh.HSMM(3, streams, sequence="animal", dwell=bh.dwell.NegativeBinomial(mu=mu))


@one_blas_thread
def herd_seconds(hours: int) -> Any:
    """At the truth and at the age limits that it needs. Mean dwells change about tenfold through the day."""
    rng, model = np.random.default_rng(0), herd("~ s(hour, period=24) + (1 | animal)")
    design = pd.DataFrame({"animal": np.repeat(np.arange(ANIMALS), hours), "hour": np.arange(ANIMALS * hours) % 24})
    truth = model.fix(
        design,
        step_mu=[0.03, 0.2, 0.55], step_sigma=[0.025, 0.13, 0.43], step_psi=0.995,
        angle_mu=[3, 0, 0], angle_kappa=[0.3, 1.6, 0.8],
        initial=np.ones(3) / 3, jump=(1 - np.eye(3)) / 2, dwell_mu=[1.5, 1, 2], dwell_alpha=[6, 1.5, 2],
        dwell_mu_hour_sd=1, dwell_mu_hour_z=rng.normal(size=(3, 7)),
        dwell_mu_animal_sd=0.4, dwell_mu_animal_z=rng.normal(size=(3, ANIMALS)),
    )  # fmt: skip
    data, calls = truth.simulate(like=design, random_seed=rng), []
    for coarse in (herd(None)._target(data), model._target(data)):
        x = coarse.start(as_sampled(truth, coarse))
        observed = coarse.bound.resolved([coarse.constrain(x)], coarse.observed, POSTERIOR_TOLERANCE / 100)
        density = Target(coarse.bound, observed).density()
        if not np.isfinite(density(x)[0]):
            raise ValueError("The truth has no finite density.")
        calls.append(partial(density, x))
    return np.min([[best_seconds(call, at_least=0.1) for call in calls] for _ in range(TURNS)], axis=0)
