"""What every benchmark shares: its settings, its clocks and its record of results."""

import argparse
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

from bench.datasets import Dataset
from gpucf.jit.vectors import LANES

GPUCF = [sys.executable, "-m", "gpucf"]
# A child inherits its parent's peak memory, so a command is started by a small process.
_LAUNCHER = """
import resource, subprocess, sys, time
began = time.perf_counter()
status = subprocess.call(sys.argv[2:])
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
open(sys.argv[1], "w").write(f"{time.perf_counter() - began} {peak}")
sys.exit(status)
"""


class Bench:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self._arguments, self.scratch = arguments, scratch
        self.threads: int = arguments.threads
        self.libmf: Path | None = arguments.libmf
        self.real: list[Path] = arguments.real  # each holds train.txt and test.txt
        self.keep: Path = arguments.keep or scratch
        self.plots: Path | None = arguments.plots
        self.results: list[dict[str, Any]] = []
        self.machine = f"{_processor()}, {self.threads} threads, {32 * LANES}-bit vectors"
        self._section = ""

    def begin(self, section: str) -> None:
        self._section = section
        print(f"\n{section}", flush=True)

    def datasets(self, *default: str) -> list[Dataset]:
        shapes = self._arguments.shapes or default
        return [Dataset(shape, self._arguments.seed, self.keep) for shape in shapes]

    def factors(self, *default: int) -> Sequence[int]:
        return self._arguments.factors or default

    def record(
        self, measure: str, ours: float, unit: str, peer: str = "", theirs: float | None = None
    ) -> float | None:
        """Returns how many times better ours is. More is better where the unit ends in "/s"."""
        result = {"section": self._section, "measure": measure, "unit": unit, "gpucf": ours}
        line, ratio = f"  {measure:<52}{ours:>11,.4g} {unit:<9}", None
        if theirs is not None:
            ratio = ours / theirs if unit.endswith("/s") else theirs / ours
            result |= {"peer": peer, "theirs": theirs, "ratio": ratio}
            line += f"{peer} {theirs:,.4g}: {ratio:.2f} times as good"
        self.results.append(result)
        print(line.rstrip(), flush=True)
        return ratio

    def skip(self, reason: str) -> None:
        print(f"  skipped: {reason}", flush=True)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.machine()


def seconds(call: Callable[[], object]) -> float:
    began = perf_counter()
    call()
    return perf_counter() - began


def best_seconds(*calls: Callable[[], object], rounds: int = 3) -> list[float]:
    """The quickest round of each call. They take turns, so that drift hits all alike."""
    table = [[seconds(call) for call in calls] for _ in range(rounds)]
    return [min(column) for column in zip(*table, strict=True)]


class Finished(NamedTuple):
    seconds: float
    peak_gb: float  # of the largest process
    stdout: str


def run_command(*words: object, **environment: str) -> Finished:
    with tempfile.NamedTemporaryFile("r") as figures:
        result = subprocess.run(
            [sys.executable, "-S", "-c", _LAUNCHER, figures.name, *map(str, words)],
            capture_output=True,
            text=True,
            env=os.environ | environment,
        )
        if result.returncode:
            raise RuntimeError(f"{words} failed:\n{result.stderr[-2000:]}")
        spent, kilobytes = map(float, figures.read().split())
    return Finished(spent, kilobytes * 1024 / 1e9, result.stdout)
