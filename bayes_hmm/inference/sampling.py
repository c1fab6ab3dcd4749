"""What our samplers share: their options, their result, and running chains side by side."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from bayes_hmm._backend.nutpie_adapter import FEWEST_DRAWS
from bayes_hmm.arrays import Array, Floats
from bayes_hmm.running import cores, one_blas_thread, progress

type Repeat = Callable[[Callable[[int], int], int], None]
"""Calls a job with each chain's number so many times. The job says how much work it did."""


@dataclass(frozen=True)
class SamplerOptions:
    draws: int = 1000
    tune: int = 300
    chains: int = 4
    target_accept: float = 0.8
    shown: bool = False
    approximate: bool = False


@dataclass(frozen=True)
class Run:
    """Points (chain, draw, size), and the sampler's statistics (chain, draw)."""

    x: Floats
    statistics: dict[str, Array]
    interrupted: bool


@contextmanager
def side_by_side(description: str, chains: int, work: int, shown: bool) -> Iterator[Repeat]:
    """For so much `work` in each chain. The chains advance together, so that all have something to keep."""
    done, stop, workers = [0] * chains, threading.Event(), min(chains, cores())

    def serve(job: Callable[[int], int], count: int, first: int) -> None:
        with np.errstate(all="ignore"):
            for number in (number for _ in range(count) for number in range(first, chains, workers)):
                if stop.is_set():
                    return
                done[number] += job(number)

    def repeat(job: Callable[[int], int], count: int) -> None:
        pending = [pool.submit(serve, job, count, first) for first in range(workers)]
        while wait(pending, 0.1).not_done:
            report(sum(done))
        report(sum(done))
        for future in pending:
            future.result()

    with one_blas_thread, progress(description, chains * work, shown) as report, ThreadPoolExecutor(workers) as pool:
        try:
            yield repeat
        finally:
            stop.set()


class Chains(ABC):
    """Markov chains that can `run` as often as is needed, each time from where they stopped."""

    _options: SamplerOptions

    @abstractmethod
    def _advance(self, number: int, draws: int, thin: int) -> tuple[Floats, dict[str, Array]]:
        """One chain's next points (draws, size) and statistics (draws)."""

    def _block(self, thin: int) -> int:
        """How many draws to make at once."""
        return 1

    def run(self, draws: int, thin: int = 1) -> Run:
        """After Ctrl-C the draws so far are returned, if there are any."""
        chains, block = self._options.chains, self._block(thin)
        parts = [list[tuple[Floats, dict[str, Array]]]() for _ in range(chains)]

        def advance(number: int) -> int:
            parts[number].append(self._advance(number, count := min(block, draws - block * len(parts[number])), thin))
            return count

        try:
            with side_by_side("Sampling", chains, draws, self._options.shown) as repeat:
                repeat(advance, -(-draws // block))
        except KeyboardInterrupt:
            if block * min(map(len, parts)) < min(draws, FEWEST_DRAWS):
                raise
        whole = [own[: min(map(len, parts))] for own in parts]
        x = np.empty((chains, sum(len(points) for points, _ in whole[0]), whole[0][0][0].shape[1]))
        for own, out in zip(whole, x, strict=True):
            np.concatenate([points for points, _ in own], out=out)
        columns = {k: np.array([np.concatenate([part[k] for _, part in own]) for own in whole]) for k in whole[0][0][1]}
        return Run(x, columns, x.shape[1] < draws)
