"""The default fit, start search and all, beside samplers that are handed the truth as their start."""

from collections.abc import Iterator

import pandas as pd

import bayes_hmm as bh
from benchmarks import workloads
from benchmarks.peers import CHAINS, isolated, stan
from benchmarks.posteriors import smallest_ess
from benchmarks.suites import Options
from benchmarks.table import Row
from benchmarks.timing import check_posterior, timed


def run(options: Options) -> Iterator[Row]:
    workload = workloads.hmm(4, options.size(10_000))
    model = bh.HMM(workload.states, {"y": bh.Normal()})
    frame = pd.DataFrame({"y": workload.y[0]})
    model.fit(frame, random_seed=0, progressbar=False)  # compiles
    fit, seconds = timed(lambda: model.fit(frame, random_seed=1, progressbar=False))
    posterior = {name: fit.idata.posterior[name].values for name in workload.named}
    ours = smallest_ess(posterior.values()) / seconds
    what = f"default `fit`, 4 states, {len(frame):,} rows"

    draws, seconds = stan.sample_gaussian(workload, chains=CHAINS, draws=options.peer_draws)
    check_posterior(stan.means(draws, "mu"), posterior["y_mu"])
    peers = {"Stan": smallest_ess(draws.values()) / seconds}
    yield Row(what, "ESS a second", ours, peers, target=30, more_is_better=True)

    extras = isolated.call("extras:sample", workload, CHAINS, options.peer_draws)
    check_posterior(extras["mu"], posterior["y_mu"])
    peers = {"pymc-extras": extras["ess_a_second"]}
    yield Row(what, "ESS a second", ours, peers, target=15, more_is_better=True)
