"""Runs real MPI jobs."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from gpucf.comm.probe import find_mpiexec

ROOT = Path(__file__).parents[2]
TIMEOUT = 180  # it may have to compile the kernels


@contextmanager
def started(ranks, *words):
    """`python *words` on `ranks` ranks, or with no launcher. It never outlives the block."""
    launcher = [find_mpiexec(), "-n", ranks] if ranks else []
    command = [str(word) for word in (*launcher, sys.executable, *words)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, text=True, **pipes) as job:
        try:
            yield job
        finally:
            job.kill()


def mpiexec(ranks, *words):
    """The status, stdout and stderr of `python *words` on `ranks` ranks."""
    with started(ranks, *words) as job:
        output = job.communicate(timeout=TIMEOUT)
    return job.returncode, *output
