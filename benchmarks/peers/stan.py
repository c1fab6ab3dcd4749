"""CmdStan, driven through its command line. Start-up and files are left out of a gradient's time."""

import json
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.peers import CONDA, FOLDER, IN_CONDA
from benchmarks.peers.stan_programs import PROGRAMS
from benchmarks.timing import REPEATS, Evaluation, check_evaluation
from benchmarks.workloads import Workload

BINARIES = FOLDER / "stan"


def build(name: str, folder: Path = BINARIES) -> Path:
    """Compile a program, unless `folder` already holds a binary of the same text."""
    source = folder / f"{name}.stan"
    if not source.exists() or source.read_text() != PROGRAMS[name]:
        folder.mkdir(parents=True, exist_ok=True)
        source.write_text(PROGRAMS[name])
    _run(*IN_CONDA, "make", "-C", CONDA / "bin" / "cmdstan", folder / name)
    return folder / name


def gradient_seconds(workload: Workload, expected: Evaluation) -> float:
    """One value and gradient, by Stan's own profile of the block that holds the likelihood."""
    sequences, rows = workload.y.shape
    transition = workload.dynamics[0].reshape(-1, workload.states, workload.states)
    data = {"K": workload.states, "S": sequences, "T": rows, "M": len(transition), "y": workload.y}
    point = np.concatenate([workload.mu, workload.sigma, workload.initial, transition.mT.ravel()])

    def evaluate(count: int) -> tuple[np.ndarray, float]:
        with TemporaryDirectory() as name:
            folder = Path(name)
            points = _write(folder / "points.json", {"params_r": [point] * count})
            _run(
                *(BINARIES / "gradient", "log_prob", f"unconstrained_params={points}"),
                *("data", f"file={_write(folder / 'data.json', data)}"),
                *("output", f"file={folder / 'out.csv'}", f"profile_file={folder / 'profile.csv'}"),
                "sig_figs=17",
            )
            lines = (folder / "out.csv").read_text().splitlines()
            last = next(line for line in reversed(lines) if not line.startswith("#"))
            return np.array(last.split(","), float), pd.read_csv(folder / "profile.csv").total_time.item()

    values, once = evaluate(1)
    check_evaluation((values[0], values[1 : 1 + workload.states]), expected)
    # A process's first gradient also grows Stan's memory arena, so one such gradient is taken off.
    count = int(np.clip(0.5 / once, 4, 100))
    first = min(evaluate(1)[1] for _ in range(REPEATS))
    return (min(evaluate(1 + count)[1] for _ in range(REPEATS)) - first) / count


def sample_gaussian(workload: Workload, *, chains: int, draws: int) -> tuple[dict[str, np.ndarray], float]:
    """Started at the truth."""
    data = {"K": workload.states, "T": workload.y.size, "y": workload.y[0]}
    truth = dict(zip(("mu", "sigma", "initial", "transition"), workload.parameters, strict=True))
    return sample(BINARIES / "gaussian", data, truth, chains=chains, draws=draws)


def sample_cav(visits: pd.DataFrame, *, chains: int, draws: int) -> tuple[dict[str, np.ndarray], float]:
    """Started near the maximum."""
    codes, gaps = pd.factorize(visits.groupby("subject").years.diff().round(10).to_numpy())
    data = {"N": len(visits), "G": len(gaps), "gaps": gaps, "gap": codes + 1, "reading": visits.state.values}
    start = {
        "rate": [0.09, 0.04, 0.26, 0.03, 0.3],
        "read1": [0.97, 0.03],
        "read2": [0.17, 0.77, 0.06],
        "read3": [0.12, 0.88],
    }
    return sample(BINARIES / "cav", data, start, chains=chains, draws=draws)


def sample(
    binary: Path, data: dict[str, Any], start: dict[str, Any], *, chains: int, draws: int
) -> tuple[dict[str, np.ndarray], float]:
    """Each scalar's draws, `(chain, draw)`, and the seconds taken. Warm-up is as long as sampling."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        command: list[str | Path] = [
            *(binary, "sample", f"num_warmup={draws}", f"num_samples={draws}", "random", "seed=1"),
            f"init={_write(folder / 'start.json', start)}",
            *("data", f"file={_write(folder / 'data.json', data)}"),
        ]
        outputs = [folder / f"chain{chain}.csv" for chain in range(chains)]
        began = time.perf_counter()
        running = [
            subprocess.Popen([*command, f"id={chain}", "output", f"file={output}"], stdout=subprocess.DEVNULL)
            for chain, output in enumerate(outputs, 1)
        ]
        codes = [process.wait() for process in running]
        seconds = time.perf_counter() - began
        if any(codes):
            raise RuntimeError(f"The chains of {binary} ended with the exit codes {codes}.")
        tables = [pd.read_csv(output, comment="#") for output in outputs]
    scalars = [column for column in tables[0] if not column.endswith("__")]
    return {column: np.stack([table[column] for table in tables]) for column in scalars}, seconds


def means(draws: dict[str, np.ndarray], vector: str) -> np.ndarray:
    return np.array([values.mean() for name, values in draws.items() if name.startswith(f"{vector}.")])


def _write(path: Path, values: dict[str, Any]) -> Path:
    path.write_text(json.dumps(values, default=lambda array: array.tolist()))
    return path


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
