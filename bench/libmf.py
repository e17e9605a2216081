"""Runs LIBMF's mf-train, and times its epochs by the lines that it prints."""

import os
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.harness import Bench


class Run(NamedTuple):
    ends: np.ndarray  # of each epoch, in seconds from the moment that the ratings were in memory
    validation: np.ndarray  # each epoch's score, if there was a validation file

    @property
    def epoch_seconds(self) -> float:
        """The mean. The first is left out: it trains only 8 factors, and includes set-up."""
        return float(np.diff(self.ends).mean())


def command(bench: Bench, factors: int, epochs: int, *flags: object) -> list[str]:
    assert bench.libmf
    words = bench.libmf / "mf-train", "-s", bench.threads, "-k", factors, "-t", epochs, *flags
    return list(map(str, words))


def train(
    bench: Bench,
    ratings: Path,
    factors: int,
    epochs: int,
    *flags: object,
    validation: Path | None = None,
) -> Run:
    files = [ratings, validation] if validation else [ratings]
    words = command(bench, factors, epochs, *flags, *(["-p", validation] if validation else []))
    ends, scores = [], []
    with subprocess.Popen(
        [*words, ratings, os.devnull], stdout=subprocess.PIPE, text=True
    ) as child:
        assert child.stdout
        # It reads each file twice, first to count the lines.
        loaded = _wait_until_read(child, 2 * sum(file.stat().st_size for file in files))
        for cells in map(str.split, child.stdout):
            if cells and cells[0].isdigit():
                ends.append(time.perf_counter() - loaded)
                scores += [float(cells[2])] if validation else []
                if len(ends) == epochs:
                    child.kill()  # writing its model can take longer than the training
    if len(ends) < epochs:
        raise RuntimeError(f"{words} ended after {len(ends)} epochs.")
    return Run(np.array(ends), np.array(scores))


def _wait_until_read(child: subprocess.Popen, size: int) -> float:
    counters = Path(f"/proc/{child.pid}/io")
    while child.poll() is None and int(counters.read_text().split()[1]) < size:
        time.sleep(0.002)
    return time.perf_counter()
