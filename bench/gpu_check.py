"""Times and checks everything that needs a real GPU, from a bare checkout and with no network.

    python bench/gpu_check.py                 writes bench/results/gpu.json, within eight minutes
    python bench/gpu_check.py fpsgd sweep     only these steps
    python bench/gpu_check.py --emulated      a tiny run on the emulator, which measures nothing

Each step has its own process and time limit. Its figures are printed and saved as they come, so a
hang or a fault loses only the rest of that step. All data is synthetic, but for that of --real.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter
from typing import Any
from unittest import mock

ROOT = Path(__file__).resolve().parents[1]
sys.path[0] = str(ROOT)

import bench.gpu.steps  # noqa: E402, F401
from bench.gpu.step import MARK, STEPS, Record, Run  # noqa: E402
from gpucf.device.cuda import probe, self_check  # noqa: E402
from gpucf.errors import SetupError  # noqa: E402
from gpucf.io.outputs import replacing  # noqa: E402
from tests.cuda.device import REAL_GPU_VARIABLE, emulated_cupy  # noqa: E402

BUDGET = 470  # seconds
TIMINGS_SHARE = 0.8  # of it, when there are checks to run too
LEAST_SECONDS = 5  # with fewer left, a step is not begun
EMULATED = "EMULATED on the host at a tiny size: no figure here says anything about a GPU."
LARGE_SHAPES = {
    "netflix": set(STEPS) - {"card", "self_check", "small", "real"},
    "longtail": {"other_shapes"},
}
HEADLINES = {  # each is a step, one of its results, and a key in that
    "fpsgd_updates_per_second": ("fpsgd", "netflix", "updates_per_second"),
    "coclustering_seconds_per_iteration": ("coclustering", "netflix", "seconds_per_epoch"),
    "als_seconds_per_sweep": ("als", "netflix", "seconds_per_sweep"),
    "top_seconds": ("top", "all users", "seconds"),
    "no_options_fit_seconds": ("no_options", "fit", "fit_seconds"),
    "no_options_command_seconds": ("no_options", "command, cuda", "wall_seconds"),
}


class Report:
    """Printed and saved at every result."""

    def __init__(self, output: Path | None, commit: str, emulated: bool) -> None:
        self._output, self._commit, self._emulated = output, commit, emulated
        self._steps: dict[str, Record] = {}
        self._lock = threading.Lock()

    def add(self, step: str, name: str, value: Any) -> None:
        with self._lock:
            self._steps.setdefault(step, {})[name] = value
            print(f"{step}: {name}: {_brief(value)}", flush=True)
            if self._output:
                self._output.parent.mkdir(parents=True, exist_ok=True)
                text = json.dumps({**self.summary(), "steps": self._steps}, indent=1) + "\n"
                with replacing(self._output) as file:
                    file.write(text.encode())

    def summary(self) -> Record:
        steps, note = self._steps, {"note": EMULATED} if self._emulated else {}
        figures = {
            name: None if self._emulated else steps.get(step, {}).get(result, {}).get(key)
            for name, (step, result, key) in HEADLINES.items()
        }
        return {
            **note,
            "gpu": steps.get("card", {}).get("gpu"),
            "commit": self._commit,
            "emulated": self._emulated,
            "cores": os.cpu_count(),
            **figures,
            "failed": [name for name, results in steps.items() if "error" in results],
            "not_run": [name for name, results in steps.items() if "not_run" in results],
        }


def _brief(value: Any) -> str:
    """Short, since only the end of a long output may be seen. The file has it all."""
    if isinstance(value, dict):
        flat = (f"{key} {_brief(one)}" for key, one in value.items() if not isinstance(one, dict))
        return ", ".join(flat)
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def current_commit() -> str:
    try:
        words = "git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"
        return subprocess.check_output(
            words, cwd=ROOT, text=True, stderr=subprocess.DEVNULL
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def start(run: Run, seconds: float, *words: str) -> "subprocess.Popen[str]":
    """This script as a child. Unlike Python's timeout, `timeout` also ends that one's children."""
    environment = os.environ | {
        REAL_GPU_VARIABLE: "0" if run.emulated else "1",
        "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        "PYTHONUNBUFFERED": "1",
        # Open MPI otherwise refuses to start in a container that runs as root.
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    }
    script = [sys.executable, str(ROOT / "bench/gpu_check.py"), "--folder", str(run.folder)]
    if run.emulated:
        script.append("--emulated")
    return subprocess.Popen(
        ["timeout", "--signal=KILL", f"{seconds:.1f}", *script, *words],
        cwd=ROOT,
        env=environment,
        text=True,
        errors="replace",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


def supervise(run: Run, report: Report, name: str, deadline: float) -> None:
    began, left = perf_counter(), deadline - perf_counter()
    if left < LEAST_SECONDS:
        report.add(name, "not_run", "Out of time. Run this step by its name.")
        return
    limit = min(STEPS[name].seconds, left)
    child, output = start(run, limit, "--child", name), deque[str](maxlen=40)

    def listen() -> None:
        for line in child.stdout or ():
            if line.startswith(MARK):
                report.add(name, *json.loads(line.removeprefix(MARK)))
            elif line.strip():
                output.append(line)

    # In a thread, since a process that is stuck in the driver can keep its pipe open for ever.
    (listener := threading.Thread(target=listen, daemon=True)).start()
    status = child.wait()
    listener.join(1)
    if status:
        is_late = perf_counter() - began >= limit - 0.1
        cause = f"Killed after {limit:.0f} s" if is_late else f"Status {status}"
        report.add(name, "error", f"{cause}.\n{''.join(output.copy())[-3000:]}")
    report.add(name, "step_seconds", perf_counter() - began)


def run_steps(run: Run, report: Report, names: list[str], budget: float) -> None:
    began = perf_counter()
    timings = [name for name in names if STEPS[name].is_timing]
    checks = [name for name in names if not STEPS[name].is_timing]
    shapes = [shape for shape, users in LARGE_SHAPES.items() if users.intersection(timings)]
    makers = [start(run, budget, "--make", shape) for shape in shapes]
    try:
        for name in timings:
            supervise(run, report, name, began + budget * (TIMINGS_SHARE if checks else 1))
    finally:
        for maker in makers:
            maker.terminate()
            maker.communicate()
    with ThreadPoolExecutor(1 if run.emulated else len(STEPS)) as pool:
        list(pool.map(lambda name: supervise(run, report, name, began + budget), checks))


def run_child(run: Run, name: str) -> None:
    """The self-check has a step of its own. Its failure should not cost the others' figures."""
    with (
        emulated_cupy() if run.emulated else contextlib.nullcontext(),
        mock.patch.object(self_check, "recall", lambda key: []),
    ):
        STEPS[name].function(run)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("steps", nargs="*", metavar="STEP", help=" ".join(STEPS))
    parser.add_argument("--emulated", action="store_true", help="use the emulator, not a GPU")
    parser.add_argument("--output", type=Path, help="default: a file only for a whole, real run")
    parser.add_argument(
        "--real", type=Path, nargs="+", default=[], help="folders, each with train.* and test.*"
    )
    parser.add_argument("--commit", help="to record, where the checkout has no git history")
    parser.add_argument("--seconds", type=float, default=BUDGET, help="for the whole run")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the synthetic data")
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    parser.add_argument("--make", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        run_child(Run(arguments.folder, arguments.emulated), arguments.child)
        return 0
    if arguments.make:
        Run(arguments.folder, arguments.emulated).dataset(arguments.make)
        return 0
    if unknown := set(arguments.steps) - set(STEPS):
        parser.error(f"no such step: {', '.join(sorted(unknown))}")
    if not arguments.emulated:
        try:
            probe.prepare_import()
        except SetupError as error:
            sys.exit(f"This check needs a GPU, or --emulated. {error}")

    is_partial = arguments.emulated or arguments.steps
    output = arguments.output or (None if is_partial else ROOT / "bench/results/gpu.json")
    report = Report(output, arguments.commit or current_commit(), arguments.emulated)
    names = [name for name in STEPS if name in {"card", *(arguments.steps or STEPS)}]
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(Path(scratch), arguments.emulated)
        run.real.mkdir()
        if arguments.keep:
            arguments.keep.mkdir(parents=True, exist_ok=True)
            run.synthetic.symlink_to(arguments.keep.resolve())
        for folder in arguments.real:
            (run.real / folder.name).symlink_to(folder.resolve())
        run_steps(run, report, names, arguments.seconds)
    print(json.dumps(summary := report.summary(), indent=1))
    return 1 if summary["failed"] or summary["not_run"] else 0


if __name__ == "__main__":
    sys.exit(main())
