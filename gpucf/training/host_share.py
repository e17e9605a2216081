"""Divides a host's cores and memory among the ranks that run on it."""

import logging
import os
from collections import Counter
from typing import Any, NamedTuple

from gpucf import resources
from gpucf.comm import launch
from gpucf.comm.team import Team, gather_values
from gpucf.comm.threaded import ThreadedCommunicator

log = logging.getLogger("gpucf")


class HostShare(NamedTuple):
    seat: int  # this rank's number among those of its host
    cores: int
    memory: float  # bytes; infinite for a rank that has its host to itself


def share_host(comm: Team, threads: int | None) -> HostShare:
    """Collective. `threads` are those that the user asked for."""
    hosts = comm.transport.hosts if isinstance(comm, ThreadedCommunicator) else [0] * comm.size
    neighbours = [rank for rank, host in enumerate(hosts) if host == hosts[comm.rank]]

    def on_this_host(value: Any) -> list[Any]:
        values = gather_values(comm, value)
        return [values[rank] for rank in neighbours]

    seat = neighbours.index(comm.rank)
    cores, pools = on_this_host(resources.bound_cores()), on_this_host(resources.memory_pools())
    is_bound_by_choice = threads is not None and threads <= len(cores[seat])
    note = None if is_bound_by_choice else idle_cores_note(len(set().union(*cores)), comm.size)
    if (note := next(filter(None, gather_values(comm, note)), None)) and comm.rank == 0:
        log.warning("%s", note)
    own_cores = core_share(cores[seat], cores, resources.usable_cores())
    return HostShare(seat, own_cores, memory_share(pools[seat], pools))


def core_share(own: list[int], neighbours: list[list[int]], usable: int) -> int:
    """A core is divided among the ranks that may run on it, and a CPU quota among them all."""
    if usable < len(own) or not own:
        return max(usable // len(neighbours), 1)
    claims = Counter(core for cores in neighbours for core in cores)
    return max(int(sum(1 / claims[core] for core in own) + 1e-9), 1)


def memory_share(own: dict[str, float], neighbours: list[dict[str, float]]) -> float:
    """A pool is divided among the ranks that draw on it. Each rank may have its own container."""
    claims = Counter(name for pools in neighbours for name in pools)
    shares = (free / claims[name] for name, free in own.items() if claims[name] > 1)
    return min(shares, default=float("inf"))


def idle_cores_note(used: int, ranks: int) -> str | None:
    """What to say if this host's ranks have only `used` cores, and could have twice as many."""
    found = launch.launch()
    if not used or not found or found.size != ranks:  # ranks outside this team have cores too
        return None
    if launch.is_under_srun():
        # A job that got what it named is left in peace. srun 22.05 ignores what sbatch named.
        named = os.environ.get("SLURM_CPUS_PER_TASK", "")
        if named.isdecimal() and len(resources.bound_cores()) >= int(named):
            return None
        cores, cure = os.cpu_count() or 1, "Give srun --cpus-per-task, even inside sbatch"
    else:
        cores, cure = resources.cores_if_unbound(), "Give mpiexec --bind-to none"
    if 2 * used > cores:
        return None
    return f"The launcher lets this job use only {used} of a host's {cores} cores. {cure}."
