"""How often the default fit, with no starting values, has every chain in the best mode and converges."""

import math
import sys
from collections.abc import Iterator

import arviz as az
import numpy as np
import pandas as pd

import bayes_hmm as bh
from benchmarks import workloads
from benchmarks.peers import hmmlearn_models
from benchmarks.suites import Options
from benchmarks.table import Row

# In the best mode a chain's mean log-likelihood is about the truth's: the maximum lies half a unit a
# parameter above that, and the posterior's draws as far below the maximum.
SLACK_A_PARAMETER = 2


def run(options: Options) -> Iterator[Row]:
    count = options.size(20)
    good = sum(converges(states=3 + seed % 4, seed=seed) for seed in range(count))
    what = "default `fit` in the best mode with R-hat < 1.01, 3 to 6 states, 5,000 rows"
    yield Row(what, f"fits of {count}", good, {}, target=math.ceil(0.95 * count), more_is_better=True)


def converges(states: int, seed: int) -> bool:
    workload = workloads.hmm(states, 5_000, seed=seed)
    model = bh.HMM(states, {"y": bh.Normal()})
    fit = model.fit(pd.DataFrame({"y": workload.y[0]}), random_seed=seed, progressbar=False)
    truth = hmmlearn_models.fixed(workload)["hmmlearn (log)"].score(workload.y.T)
    by_chain = fit.log_likelihood(draws=200).sum("sequence").mean("draw")
    if by_chain.sizes["chain"] != fit.idata.posterior.sizes["chain"]:
        raise RuntimeError("The thinned log-likelihood must keep the chains apart.")
    shortfall = truth - float(by_chain.min())
    rhats = az.rhat(fit.idata.posterior).to_dataset().data_vars.values()
    rhat = np.nanmax(np.concatenate([values.values.ravel() for values in rhats]))
    print(f"seed {seed}, {states} states: worst chain {-shortfall:+.1f}, R-hat {rhat:.4f}", file=sys.stderr)
    parameters = states**2 + 2 * states - 1
    return bool(shortfall < SLACK_A_PARAMETER * parameters and rhat < 1.01)
