"""Running many independent replicates: on any executor, with the same numbers, and resuming after a stop."""

import hashlib
import io
import json
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import cloudpickle
import numpy as np

from bayes_hmm.arguments import COUNT, PACKAGE, SHARED
from bayes_hmm.arrays import Array, Seed
from bayes_hmm.errors import FitWarning
from bayes_hmm.running import progress, silenced

type Outcome = dict[str, Array]
type Job = Callable[[int, np.random.Generator], Outcome]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary file that takes `path`'s place only once it is whole and on the disk."""
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
        yield (temporary := Path(folder) / path.name)
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)


@dataclass(frozen=True)
class Schedule:
    """How the many fits of a study or a bootstrap are run. Their numbers follow from `random_seed` alone.

    The functions that fit many times take these four options as their own arguments.

    Parameters
    ----------
    random_seed : int or numpy.random.Generator, optional
        Makes the result repeatable.
    executor : concurrent.futures.Executor, optional
        Runs the fits in parallel, such as a Dask client's `get_executor()`. It does not change the numbers.
    checkpoint : str or path, optional
        A folder that keeps each finished fit, so that the same call goes on where an interrupted one stopped.
    progressbar : bool, default True
        Whether to show progress.
    """

    random_seed: Seed = None
    executor: Executor | None = None
    checkpoint: str | os.PathLike[str] | None = None
    progressbar: bool = True

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None:
                SHARED[name].check(name, value)


@dataclass(frozen=True)
class _Portable:
    """A job that reaches other processes although its models hold functions, which `pickle` cannot send."""

    job: Job

    def __call__(self, number: int, rng: np.random.Generator) -> Outcome:
        return self.job(number, rng)

    def __reduce__(self) -> tuple[Any, ...]:
        return cloudpickle.loads, (cloudpickle.dumps(self.job),)


def _attempt(job: Job, number: int, entropy: int) -> Outcome | str:
    try:
        with silenced():
            return job(number, np.random.default_rng([entropy, number]))
    except Exception as error:  # one replicate's failure is counted, and must not end the others
        return f"{type(error).__name__}: {error}"


def common_seed(rng: np.random.Generator) -> int:
    """A seed that is the same for all replicates of a run, from the generator that one of them was given."""
    return int(cast(Any, rng.bit_generator.seed_seq).entropy[0])


def _entropy(schedule: Schedule, identity: Any) -> int:
    """The seed of this run, or of the run that the checkpoint belongs to."""
    entropy = int(np.random.default_rng(schedule.random_seed).integers(2**63))
    if schedule.checkpoint is None:
        return entropy
    manifest = Path(schedule.checkpoint) / "replicates.json"
    work = json.dumps([version("bayes_hmm"), identity])
    wanted = {"work": hashlib.sha256(work.encode()).hexdigest(), "entropy": entropy}
    if not manifest.exists():
        manifest.parent.mkdir(parents=True, exist_ok=True)
        with replacing(manifest) as file:
            file.write_text(json.dumps(wanted))
    found = json.loads(manifest.read_text())
    if found["work"] != wanted["work"] or (schedule.random_seed is not None and found["entropy"] != entropy):
        raise ValueError(
            f"The checkpoint {schedule.checkpoint} holds other work or another seed, or is from another release. "
            "Use a new folder."
        )
    return int(found["entropy"])


def run_replicates(
    job: Job, n: int, description: str, identity: Any, schedule: Schedule
) -> tuple[dict[int, Outcome], dict[int, str]]:
    """The outcomes by number, and the errors of those that failed. `identity` describes the work, as JSON."""
    COUNT.check("n, the number of replicates,", n)
    entropy = _entropy(schedule, identity)
    files = {i: Path(schedule.checkpoint) / f"replicate-{i}.npz" for i in range(n)} if schedule.checkpoint else {}
    outcomes = {i: dict(np.load(io.BytesIO(file.read_bytes()))) for i, file in files.items() if file.exists()}
    failures: dict[int, str] = {}
    with progress(description, n, schedule.progressbar) as report:
        report(len(outcomes))
        for number, result in _results(job, [i for i in range(n) if i not in outcomes], entropy, schedule.executor):
            if isinstance(result, str):
                failures[number] = result
            else:
                outcomes[number] = result
                if files:
                    with replacing(files[number]) as file:
                        np.savez(file, allow_pickle=False, **result)
            report(len(outcomes) + len(failures))
    if failures:
        message = f"{len(failures)} of {n} replicates failed and are left out. The first: {failures[min(failures)]}"
        if not outcomes:
            raise RuntimeError(message)
        warnings.warn(message, FitWarning, skip_file_prefixes=PACKAGE)
    return dict(sorted(outcomes.items())), dict(sorted(failures.items()))


def _results(
    job: Job, numbers: list[int], entropy: int, executor: Executor | None
) -> Iterator[tuple[int, Outcome | str]]:
    if executor is None:
        yield from ((number, _attempt(job, number, entropy)) for number in numbers)
        return
    futures = {executor.submit(_attempt, _Portable(job), number, entropy): number for number in numbers}
    try:
        yield from ((futures[future], future.result()) for future in as_completed(futures))
    finally:
        for future in futures:
            future.cancel()
