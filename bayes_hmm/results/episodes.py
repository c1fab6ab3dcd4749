"""Paths cut into runs of one state, and the table of a posterior's episodes."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_hmm.arrays import CHAIN, DRAW, SEQUENCE, STATE, Ints, Seed
from bayes_hmm.binding.base import Observed
from bayes_hmm.binding.weights import as_copies
from bayes_hmm.data.records import Records
from bayes_hmm.data.weights import repeated
from bayes_hmm.kernels.runs import cut_runs
from bayes_hmm.results.draws import Draws, check_size
from bayes_hmm.results.states import named, with_sequence_columns

_BYTES_AN_EPISODE = 100


class Runs(NamedTuple):
    """Stretches of one state within one sequence, in order. `start` is a row."""

    state: Ints
    start: Ints
    length: Ints


def find_runs(path: Ints, starts: Ints) -> Runs:
    """`starts` are the sequences' first rows. Rows with a negative state belong to no run."""
    return Runs(*cut_runs(path, starts))


def episodes(draws: Draws, observed: Observed, seed: Seed) -> pd.DataFrame:
    """The runs of one sampled path for each draw, and for each copy of a sequence."""
    weights, observed = observed.weights, as_copies(draws.bound, observed, "episodes")
    records, found, total = observed.records, [], 0
    paths = draws.map(
        lambda d: find_runs(d.hidden.sample(d.log_emission, d.rng), records.starts), observed, "Episodes", seed
    )
    for runs in paths:
        found.append(runs)
        total += len(runs.state)
        check_size(_BYTES_AN_EPISODE * total / len(found) * len(draws), "The table of episodes")
    state, start, length = map(np.concatenate, zip(*found, strict=True))
    chain, draw = np.divmod(np.repeat(np.arange(len(draws)), [len(runs.state) for runs in found]), draws.shape[1])
    sequence = records.sequence_of_row[start]
    copy = {} if weights is None else {"copy": repeated(np.rint(weights).astype(np.int64))[1][sequence] + 1}
    table = pd.DataFrame(
        {
            CHAIN: draws.coords[CHAIN][chain],
            DRAW: draws.coords[DRAW][draw],
            SEQUENCE: records.sequences[sequence],
            **copy,
            STATE: named(state, draws.bound.states),
            "start": row_places(records)[start],
            "length": length,
            "censored_left": records.age[start] == 0,
            "censored_right": records.is_last[start + length - 1],
        }
    )
    return with_sequence_columns(table, records, sequence)


def row_places(records: Records) -> pd.Index:
    """Each row's time, or without a time column the caller's label for it."""
    if records.times is not None:
        return pd.Index(records.times)
    labels = records.frame.index.to_flat_index()
    return labels if records.order is None else labels[records.order]
