"""Says whether MPI and NCCL are usable here and, if not, what would mend them."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from gpucf.comm import launch
from gpucf.errors import SetupError

TIMEOUT = 30  # seconds


class Finding(NamedTuple):
    usable: bool
    detail: str  # what was found, or the cause and the cure


def find_mpiexec() -> str | None:
    """A wheel puts its own beside the interpreter, which need not be on PATH."""
    return shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")


def probe_mpi() -> Finding:
    """Tried in other processes, since an MPI that fails to start ends the one that loads it."""
    alone = _try([])
    if not alone.usable:
        return alone
    mpiexec = shutil.which("mpiexec") or find_mpiexec()
    if mpiexec is None:
        return Finding(True, f"{alone.detail}; there is no mpiexec, so start ranks with srun")
    pair = _try([mpiexec, "-n", "2"])
    if not pair.usable:
        return Finding(False, f"{alone.detail} loads, but {mpiexec} -n 2 fails: {pair.detail}")
    return Finding(True, f"{alone.detail}; {mpiexec} starts two ranks that see each other")


def probe_nccl() -> Finding:
    """Only loads the library: it takes two GPUs to try it."""
    from gpucf.comm.nccl import import_nccl

    try:
        version = import_nccl().get_version()
    except SetupError as error:
        return Finding(False, f"{error} Without it, GPUs talk through MPI.")
    return Finding(True, f"NCCL {version // 10000}.{version // 100 % 100}.{version % 100}")


def _try(launcher: list[str]) -> Finding:
    # In the folder that holds the package, so that a bare checkout finds it too.
    command, home = [*launcher, sys.executable, "-m", __spec__.name], Path(__file__).parents[2]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT, cwd=home
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return Finding(False, str(error))
    lines = (done.stdout or done.stderr).decode(errors="replace").splitlines()
    said = next((line for line in lines if line.strip("- ")), f"exit status {done.returncode}")
    return Finding(done.returncode == 0, said)


def _report() -> int:
    try:
        mpi = launch.import_mpi()
        launch.world().Barrier()
    except SetupError as error:
        sys.stdout.write(f"{error}\n")
        return 1
    sys.stdout.write(f"{launch.library_name(mpi)}\n")
    return 0


if __name__ == "__main__":
    raise SystemExit(_report())
