"""The checks of correctness. Each runs in processes of its own, where a fault harms no other."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from gpucf.comm.probe import find_mpiexec
from tests.cuda.device import REAL_GPU_VARIABLE

ROOT = Path(__file__).resolve().parents[2]
EXERCISE = "bench/gpu/exercise.py"
CONFORMANCE = "tests/ranks/conformance.py"
TIME_LIMIT = 240  # seconds for each command


class CheckFailed(Exception):
    pass


class Checks:
    def __init__(self, emulated: bool) -> None:
        self.emulated = emulated
        self._python = [sys.executable, *(["-m", "tests.cuda.emulated"] if emulated else [])]

    def tests(self) -> dict[str, Any]:
        """On the emulator the ordinary test run covers them, so one file stands for all."""
        paths = ["tests/fpsgd/test_cuda_blocks.py"] if self.emulated else []
        plugin = "-p", "tests.cuda.selection"
        return self._run(sys.executable, "-m", "pytest", "-q", "--tb=short", *plugin, *paths)

    def sanitizer(self) -> dict[str, Any]:
        if self.emulated:
            return {"note": "without compute-sanitizer", **self._run(*self._python, EXERCISE)}
        search = os.pathsep.join([os.environ.get("PATH", ""), "/usr/local/cuda/bin"])
        tool = shutil.which("compute-sanitizer", path=search)
        if tool is None:
            raise CheckFailed("There is no compute-sanitizer. It comes with the CUDA toolkit.")
        # CuPy asks for every device attribute and expects some refusals, which are no faults.
        flags = "--tool", "memcheck", "--report-api-errors", "no", "--error-exitcode", "1"
        return self._run(tool, *flags, *self._python, EXERCISE)

    def nccl(self) -> dict[str, Any]:
        """One rank, which needs no launcher."""
        if self.emulated:
            return {"passed": None, "note": "NCCL needs a GPU; tests/ranks/ has a stand-in for it"}
        return {
            "operations": self._run(*self._python, CONFORMANCE, "nccl"),
            "training": self._run(*self._python, EXERCISE, "nccl"),
        }

    def mpi(self) -> dict[str, Any]:
        """Two ranks on one GPU."""
        mpiexec = find_mpiexec()
        if mpiexec is None:
            raise CheckFailed('There is no mpiexec. Run pip install "gpucf[mpich]".')
        launcher = mpiexec, "-n", "2", *self._python
        return {
            "operations": self._run(*launcher, CONFORMANCE, "mpi"),
            "training": self._run(*launcher, EXERCISE, "mpi"),
        }

    def _run(self, *words: str) -> dict[str, Any]:
        environment = os.environ | {
            REAL_GPU_VARIABLE: "0" if self.emulated else "1",
            "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
            # Open MPI otherwise refuses to start in a container that runs as root.
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        }
        # Unlike subprocess.run's timeout, this one also ends the command's own children.
        limited = "timeout", "--kill-after=5", str(TIME_LIMIT), *words
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        done = subprocess.run(limited, cwd=ROOT, env=environment, text=True, **streams)
        if done.returncode:
            command = " ".join(words)
            raise CheckFailed(
                f"{command} ended with status {done.returncode}:\n{done.stdout[-6000:]}"
            )
        return {"output": done.stdout.splitlines()[-8:]}
