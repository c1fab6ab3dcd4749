"""R's msm on the cav data with misclassification, from the starting values in its manual."""

import json
import subprocess
from pathlib import Path

from benchmarks.peers import IN_CONDA

PROGRAM = """
arguments <- commandArgs(trailingOnly = TRUE)
visits <- read.csv(arguments[1])
rates <- rbind(c(0, 0.148, 0, 0.0171), c(0, 0, 0.202, 0.081), c(0, 0, 0, 0.126), 0)
errors <- rbind(c(0, 0.1, 0, 0), c(0.1, 0, 0.1, 0), c(0, 0.1, 0, 0), 0)
seconds <- Inf
for (run in seq_len(as.integer(arguments[2]))) {
  clock <- system.time(fit <- msm::msm(state ~ years, subject = subject, data = visits, qmatrix = rates,
                                       ematrix = errors, deathexact = 4, obstrue = firstobs, hessian = FALSE))
  seconds <- min(seconds, clock[["elapsed"]])
}
cat(jsonlite::toJSON(c(-fit$minus2loglik / 2, seconds), digits = NA))
"""


def fit_cav(path: Path, repeats: int) -> tuple[float, float]:
    """The maximum log-likelihood and the best time, without R's start-up or standard errors."""
    command = [*IN_CONDA, "Rscript", "-", str(path), str(repeats)]
    output = subprocess.run(command, input=PROGRAM, stdout=subprocess.PIPE, text=True, check=True).stdout
    loglik, seconds = json.loads(output)
    return loglik, seconds
