"""Checks and times everything that needs a real GPU, from a bare checkout and with no network.

    python bench/gpu_check.py                 writes bench/results/gpu.json
    python bench/gpu_check.py fpsgd sweep     only these steps
    python bench/gpu_check.py --emulated      a tiny run on the emulator, which measures nothing

A step that fails is recorded, and the others go on. All data is synthetic.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path[0] = str(ROOT)

from bench.gpu.checks import CheckFailed, Checks  # noqa: E402
from bench.gpu.timings import Timings  # noqa: E402
from gpucf.device.cuda import probe  # noqa: E402
from gpucf.errors import SetupError  # noqa: E402
from gpucf.io.outputs import replacing  # noqa: E402
from tests.cuda.device import emulated_cupy  # noqa: E402

CHECKS = ["tests", "sanitizer", "nccl", "mpi"]
TIMINGS = ["bandwidth", "fpsgd", "coclustering", "sweep", "top", "other_shapes", "cpu_threads"]
LAST_START = 420  # seconds: no step begins later, so that the run ends within eight minutes
EMULATED = "EMULATED on the host at a tiny size: no figure here says anything about a GPU."


class Report:
    """Saved after each step, so that a hang or a kill loses only the step at hand."""

    def __init__(self, output: Path | None, commit: str, emulated: bool) -> None:
        self._output, self._emulated, self._began = output, emulated, perf_counter()
        self.steps: dict[str, dict[str, Any]] = {}
        self._head = {"gpu": probe.card(0).name, "commit": commit, "emulated": emulated}
        self._head |= {"versions": probe.versions(), "cores": os.cpu_count()}
        if emulated:
            self._head = {"note": EMULATED, **self._head}

    def attempt(self, step: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        began = perf_counter()
        try:
            if began - self._began > LAST_START:
                raise CheckFailed("Out of time. Run this step by its name.")
            outcome = {"passed": True, **step()}
        except CheckFailed as error:
            outcome = {"passed": False, "error": str(error)}
        except Exception:
            outcome = {"passed": False, "error": traceback.format_exc()}
        return {**outcome, "step_seconds": perf_counter() - began}

    def add(self, name: str, outcome: dict[str, Any]) -> None:
        self.steps[name] = outcome
        verdict = "passed" if outcome["passed"] else "not run"
        if "error" in outcome:
            verdict = f"FAILED\n{outcome['error']}"
        note = f" ({outcome['note']})" if "note" in outcome else ""
        print(f"{name:14}{outcome['step_seconds']:6.1f} s  {verdict}{note}", flush=True)
        if self._output:
            self._output.parent.mkdir(parents=True, exist_ok=True)
            text = json.dumps({**self.summary(), "steps": self.steps}, indent=1) + "\n"
            with replacing(self._output) as file:
                file.write(text.encode())

    def summary(self) -> dict[str, Any]:
        fpsgd, sweep = self.steps.get("fpsgd", {}), self.steps.get("sweep", {})
        coclustering = self.steps.get("coclustering", {}).get("euclidean", {})
        figures = {
            "fpsgd_updates_per_second": fpsgd.get("updates_per_second"),
            "fpsgd_rmse_over_cpu": fpsgd.get("rmse_over_cpu"),
            "fpsgd_fit_seconds": fpsgd.get("fit_seconds"),
            "times_sooner_than_hogwild": sweep.get("times_sooner_than_hogwild"),
            "coclustering_seconds_per_iteration": coclustering.get("seconds_per_epoch"),
            "coclustering_fit_seconds": coclustering.get("fit_seconds"),
        }
        failed = [name for name, outcome in self.steps.items() if "error" in outcome]
        headline = dict.fromkeys(figures) if self._emulated else figures
        return {**self._head, **headline, "failed": failed}


def current_commit() -> str:
    try:
        words = "git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"
        return subprocess.check_output(
            words, cwd=ROOT, text=True, stderr=subprocess.DEVNULL
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def run(report: Report, names: list[str], emulated: bool) -> None:
    checks, timings = Checks(emulated), Timings(emulated)
    with ThreadPoolExecutor(1 if emulated else len(CHECKS)) as pool:
        running = {
            name: pool.submit(report.attempt, getattr(checks, name))
            for name in CHECKS
            if name in names
        }
        if set(names) - {*CHECKS, "bandwidth"}:
            timings.data("netflix")  # meanwhile; timing starts once the card is quiet
        for name, outcome in running.items():
            report.add(name, outcome.result())
    for name in TIMINGS:
        if name in names:
            report.add(name, report.attempt(getattr(timings, name)))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("steps", nargs="*", metavar="STEP", help=" ".join(CHECKS + TIMINGS))
    parser.add_argument("--emulated", action="store_true", help="use the emulator, not a GPU")
    parser.add_argument("--output", type=Path, help="default: a file only for a whole, real run")
    parser.add_argument("--commit", help="to record, where the checkout has no git history")
    arguments = parser.parse_args()
    if unknown := set(arguments.steps) - {*CHECKS, *TIMINGS}:
        parser.error(f"no such step: {', '.join(sorted(unknown))}")
    is_partial = arguments.emulated or arguments.steps
    output = arguments.output or (None if is_partial else ROOT / "bench/results/gpu.json")

    with emulated_cupy() if arguments.emulated else contextlib.nullcontext():
        try:
            report = Report(output, arguments.commit or current_commit(), arguments.emulated)
        except SetupError as error:
            sys.exit(f"This check needs a GPU, or --emulated. {error}")
        run(report, arguments.steps or CHECKS + TIMINGS, arguments.emulated)
    if not output and not arguments.emulated:
        print(json.dumps(report.steps, indent=1))
    print(json.dumps(report.summary(), indent=1))
    return 1 if report.summary()["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
