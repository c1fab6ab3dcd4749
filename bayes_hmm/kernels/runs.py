"""Cutting a path into runs of one state."""

import numpy as np

from bayes_hmm._backend.linking import I1, OutInts, routine


@routine
def cut_runs(path: I1, starts: I1) -> tuple[OutInts, OutInts, OutInts]:
    """The state, first row and length of each run. None goes past one of `starts`, and a negative state has none."""
    edges, count, s = np.empty(len(path) + 1, dtype=np.int64), 0, 0
    for t in range(len(path)):
        opens = s < len(starts) and starts[s] == t
        edges[np.uint64(count)] = t
        count, s = count + (opens | (path[t] != path[t - 1])), s + opens
    edges[count] = len(path)
    runs, kept = np.empty((3, count), dtype=np.int64), 0
    for i in range(count):
        runs[0, kept], runs[1, kept], runs[2, kept] = path[edges[i]], edges[i], edges[i + 1] - edges[i]
        kept += path[edges[i]] >= 0
    return runs[0, :kept], runs[1, :kept], runs[2, :kept]
