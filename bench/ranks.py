"""Several ranks against one: speed, memory, accuracy, and how much waiting overlap hides."""

import json
import sys
from pathlib import Path
from typing import Any

from bench import slow_link
from bench.harness import Bench, run_command
from gpucf.algorithms import ALGORITHMS
from gpucf.comm.probe import find_mpiexec, probe_mpi
from gpucf.options.choosing import option_names

EPOCHS = 10


def run(bench: Bench) -> None:
    if not (mpi := probe_mpi()).usable or not find_mpiexec():
        bench.skip(mpi.detail)
        return
    warm_up = bench.datasets("ml1m")[0].text("test")
    for algorithm in ALGORITHMS:
        _train(2, algorithm, warm_up, "--epochs", 1)
        for dataset in bench.datasets("netflix"):
            scaling(bench, algorithm, dataset.name, dataset.text())
        for dataset in bench.datasets("ml10m"):
            overlap(bench, algorithm, dataset.name, dataset.text())
        for folder in bench.real:
            accuracy(bench, algorithm, folder)


def _train(ranks: int, algorithm: str, *words: object, module: str = "gpucf") -> dict[str, Any]:
    launcher = [find_mpiexec(), "-n", ranks] if ranks > 1 else []
    command = [*launcher, sys.executable, "-m", module, "train", "--algorithm", algorithm]
    if "choices" in option_names(algorithm):
        command.append("--no-choices")
    done = run_command(*command, "--device", "cpu", "--json", *words)
    return json.loads(done.stdout) | {"wall": done.seconds, "peak_gb": done.peak_gb}


def scaling(bench: Bench, algorithm: str, name: str, ratings: Path) -> None:
    """Two ranks against one that has the threads of both."""
    each = max(bench.threads // 2, 1)
    words = ratings, "--epochs", EPOCHS, "--output", bench.scratch / "ranks.npz"
    two, one = (
        _train(ranks, algorithm, *words, "--threads", 2 * each // ranks) for ranks in (2, 1)
    )
    label, peer = f"{algorithm}, {name}, 2 ranks:", "1 rank"
    for part in ("read", "prepare", "train", "save"):
        bench.record(f"{label} {part}", two["seconds"][part], "s", peer, one["seconds"][part])
    bench.record(f"{label} of train, waiting", two["train_seconds"]["waiting"], "s")
    bench.record(f"{label} whole command", two["wall"], "s", peer, one["wall"])
    bench.record(f"{label} peak memory", two["peak_gb"], "GB", peer, one["peak_gb"])


def overlap(bench: Bench, algorithm: str, name: str, ratings: Path) -> None:
    words = ratings, "--epochs", EPOCHS, "--threads", max(bench.threads // 2, 1)
    overlapped, blocking = (
        _train(2, algorithm, *words, *switch, module=slow_link.__name__)["train_seconds"]["waiting"]
        for switch in ([], ["--no-overlap"])
    )
    measure = f"{algorithm}, {name}, waiting at {slow_link.BITS_A_SECOND / 1e9:g} Gbit/s"
    bench.record(measure, overlapped, "s", "--no-overlap", blocking)


def accuracy(bench: Bench, algorithm: str, folder: Path) -> None:
    """With every option at its default."""
    words = folder / "train.txt", "--test", folder / "test.txt"
    alone, *others = (_train(ranks, algorithm, *words) for ranks in (1, 2, 3, 4))
    for summary in others if "test_rmse" in alone else []:
        change = 100 * (summary["test_rmse"] / alone["test_rmse"] - 1)
        bench.record(
            f"{algorithm}, {folder.name}, {summary['ranks']} ranks: RMSE change", change, "%"
        )
