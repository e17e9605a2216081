"""Finds out whether a launcher started several ranks, and joins them."""

import atexit
import os
import re
import sys
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

from gpucf.errors import SetupError

_INSTALL = (
    "Run pip install mpi4py to use the MPI of this machine, "
    "or pip install mpi4py mpich to get MPICH and its mpiexec too."
)
_ALONE = "To run separate jobs instead, pass --comm none."


class Launch(NamedTuple):
    """What the launcher says of this process, without asking MPI."""

    launcher: str
    rank: int
    size: int


# srun comes last: mpiexec may itself run inside a step of Slurm's. SLURM_NTASKS would not do,
# since a batch script has it too.
_LAUNCHERS = [
    ("Open MPI's mpiexec", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("an mpiexec of the MPICH family, or srun --mpi=pmi2", "PMI_RANK", "PMI_SIZE"),
    ("MVAPICH's mpirun_rsh", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
]


def launch() -> Launch | None:
    for launcher, *variables in _LAUNCHERS:
        rank, size = (os.environ.get(variable, "") for variable in variables)
        if rank.isdecimal() and size.isdecimal():
            return Launch(launcher, int(rank), int(size))
    return None


def may_have_company() -> bool:
    """PMIx and Cray's PALS tell a process its rank, but only MPI can tell it the size."""
    found = launch()
    return found.size > 1 if found else bool({"PMIX_RANK", "PALS_RANKID"} & os.environ.keys())


def is_under_open_mpi() -> bool:
    """Whether its mpiexec started this process."""
    return "OMPI_COMM_WORLD_RANK" in os.environ


def is_under_srun() -> bool:
    """Whether srun started this process, and not just an mpiexec's helper that did."""
    is_under_hydra = "MPI_LOCALRANKID" in os.environ
    return "SLURM_STEP_NUM_TASKS" in os.environ and not (is_under_open_mpi() or is_under_hydra)


def _start_under_pmi2() -> None:
    """Start MPI, on the OFI transport if it is an MPICH that has both that and UCX.

    For UCX, MPICH 5.0 sends Slurm 4096 bytes for a shorter address, so whatever follows it on the
    heap goes too. Unless that has runs of zeros, a line overruns Slurm's limit and the job aborts.
    """
    import mpi4py

    if not mpi4py.rc.initialize:  # the program will do that itself
        return
    mpi4py.rc.initialize = False  # the library can be asked what it is before it starts
    mpi4py.rc.finalize = mpi4py.rc.finalize is not False
    from mpi4py import MPI

    if re.search(r"MPICH Device:\s*ch4:ucx\W+ofi", MPI.Get_library_version()):
        os.environ.setdefault("MPIR_CVAR_CH4_NETMOD", "ofi")
    if not MPI.Is_initialized():
        level = mpi4py.rc.thread_level if mpi4py.rc.threads else "single"
        MPI.Init_thread(getattr(MPI, f"THREAD_{level.upper()}"))


def import_mpi() -> ModuleType:
    try:
        if "mpi4py.MPI" not in sys.modules and is_under_srun() and "PMI_FD" in os.environ:
            _start_under_pmi2()
        from mpi4py import MPI
    except (ImportError, OSError, RuntimeError) as error:  # the last: there is no MPI library
        missing = isinstance(error, ModuleNotFoundError) and error.name == "mpi4py"
        reason = str(error).partition("\n")[0]
        cause = "is not installed" if missing else f"cannot be loaded ({reason})"
        cure = _INSTALL if missing else "Load your cluster's MPI, or run pip install mpich."
        raise SetupError(f"Several ranks need mpi4py, which {cause}. {cure}") from error
    return MPI


def library_name(mpi: ModuleType) -> str:
    name, version = mpi.get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def world() -> Any:
    """MPI's COMM_WORLD, once it is sure to hold every rank that was launched."""
    found = launch()
    try:
        mpi = import_mpi()
    except SetupError as error:
        raise SetupError(f"{error} {_ALONE}") from error
    size = mpi.COMM_WORLD.size
    lost_under_pmix = not found and size == 1 and "PMIX_RANK" in os.environ and _lacks_pmix(mpi)
    if (found and found.size != size) or lost_under_pmix:
        started = f"{found.size} ranks were" if found else "This rank was"
        raise SetupError(
            f"{started} started by {found.launcher if found else 'a PMIx launcher'}, but "
            f"{library_name(mpi)}, which mpi4py loaded, sees {size}. Use that library's own "
            f"mpiexec, or srun with --mpi=pmi2 for MPICH and --mpi=pmix for Open MPI. {_ALONE}"
        )
    return mpi.COMM_WORLD


def _lacks_pmix(mpi: ModuleType) -> bool:
    return mpi.get_vendor()[0] != "Open MPI"


@cache
def _team_key() -> int:
    """A team is kept on its MPI communicator, since MPI reuses the handle of one that was freed."""
    return import_mpi().Comm.Create_keyval()


def join(comm: Any) -> Any:
    """The `ThreadedCommunicator` over an mpi4py communicator. The first call is collective."""
    from gpucf.comm.mpi import MpiTransport
    from gpucf.comm.threaded import ThreadedCommunicator

    mpi = import_mpi()
    if mpi.Query_thread() < mpi.THREAD_SERIALIZED:
        raise SetupError(
            "MPI was started for one thread only, and gpucf communicates from a second one. "
            'Leave mpi4py.rc.thread_level at "multiple", or set it to "serialized".'
        )
    team = comm.Get_attr(_team_key())
    if team is None:
        team = ThreadedCommunicator(MpiTransport(comm))
        comm.Set_attr(_team_key(), team)
        atexit.register(lambda: None if mpi.Is_finalized() else team.part())
    return team
