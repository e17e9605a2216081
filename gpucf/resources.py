"""The share of the host's cores and memory that this process may use."""

import math
import os
import resource
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from gpucf.errors import TooLargeError

CGROUP_ROOT = Path("/sys/fs/cgroup")
PROC = Path("/proc")
NEGLIGIBLE = 1 << 16  # bytes; asking what is free would take longer than the job

_ceilings: dict[
    object, float
] = {}  # on `_own_memory`, from each `memory_allowance`; the last holds


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _number_after(key: str, path: Path) -> int:
    words = _words(path)
    return int(words[words.index(key) + 1]) if key in words else 0


def _control_groups(controller: str) -> Iterator[Path]:
    """This process's group and its ancestors, under cgroup v2 and v1. Any may set the limit."""
    for entry in _words(PROC / "self/cgroup"):
        controllers, _, group = entry.partition(":")[2].partition(":")
        if controllers == "" or controller in controllers.split(","):
            path = Path(group.lstrip("/"))
            yield from (CGROUP_ROOT / controllers / folder for folder in (path, *path.parents))


def bound_cores() -> list[int]:
    """The cores that this thread may run on. None are listed where the system cannot tell."""
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def cores_if_unbound() -> int:
    """`usable_cores`, had no launcher bound this process. A container's limits still hold."""

    def count() -> int:
        with suppress(AttributeError, OSError):
            os.sched_setaffinity(0, range(os.cpu_count() or 1))  # of this thread alone
        return usable_cores()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(count).result()


def usable_cores() -> int:
    """The cores that affinity and a container's CPU quota leave."""
    cores = len(bound_cores()) or os.cpu_count() or 1
    for group in _control_groups("cpu"):
        quota = _words(group / "cpu.max") or (
            _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        )
        if len(quota) == 2 and quota[0].isdigit():
            cores = min(cores, int(quota[0]) // int(quota[1]))
    return max(cores, 1)


def memory_pools() -> dict[str, float]:
    """The free bytes of the host and of each cap, by names that its processes have in common."""
    pools = {"host": _number_after("MemAvailable:", PROC / "meminfo") * 1024 or math.inf}
    for group in _control_groups("memory"):
        cap = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        if cap and cap[0].isdigit():
            # The page cache is given back on demand, so only anonymous memory counts as used.
            stat = group / "memory.stat"
            used = _number_after("anon", stat) or _number_after("total_rss", stat)
            pools[f"group {group.stat().st_ino}"] = int(cap[0]) - used  # containers rename groups
    return pools


def _own_memory() -> int:
    return _number_after("RssAnon:", PROC / "self/status") * 1024


@contextmanager
def memory_allowance(allowance: float) -> Iterator[None]:
    """Inside, this process counts on only so many more bytes, since other ranks need the rest.

    What is free at the moment cannot tell that: all ranks ask before any has allocated.
    An inner allowance overrides an outer one.
    """
    _ceilings[key := object()] = _own_memory() + allowance
    try:
        yield
    finally:
        del _ceilings[key]


def unshared_memory() -> AbstractContextManager[None]:
    """For a step in which one rank may need far more than the others."""
    return memory_allowance(math.inf)


def _allowance_left() -> float:
    ceiling = [math.inf, *_ceilings.values()][-1]
    return ceiling if ceiling == math.inf else max(ceiling - _own_memory(), 0)


def free_memory() -> float:
    """Bytes that can still be allocated, given the pools, an allowance and `ulimit -v`."""
    free = min(*memory_pools().values(), _allowance_left())
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    if address_space != resource.RLIM_INFINITY:
        free = min(free, address_space - _number_after("VmSize:", PROC / "self/status") * 1024)
    return max(free, 0)


def require_memory(
    need: float, job: str, cure: str, free: float | None = None, where: str = "host"
) -> None:
    """Refuse `job` before it allocates, if `need` bytes are more than what is free."""
    if free is None and need < NEGLIGIBLE:
        return
    free = free_memory() if free is None else free
    if need > free:
        whose = " for this rank" if where == "host" and _allowance_left() < need else ""
        raise TooLargeError(
            f"{job} needs about {need / 1e9:.2f} GB of {where} memory, "
            f"and {free / 1e9:.2f} GB is free{whose}. {cure}"
        )
