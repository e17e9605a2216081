"""The share of the host's cores and memory that this process may use."""

import math
import os
import resource
from collections.abc import Iterator
from pathlib import Path

from gpucf.errors import TooLargeError

CGROUP_ROOT = Path("/sys/fs/cgroup")
PROC = Path("/proc")
NEGLIGIBLE = 1 << 16  # bytes; asking what is free would take longer than the job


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


def usable_cores() -> int:
    """The cores that affinity and a container's CPU quota leave."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    for group in _control_groups("cpu"):
        quota = _words(group / "cpu.max") or (
            _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        )
        if len(quota) == 2 and quota[0].isdigit():
            cores = min(cores, int(quota[0]) // int(quota[1]))
    return max(cores, 1)


def free_memory() -> float:
    """Bytes that can still be allocated, given the host, a container's cap and `ulimit -v`."""
    free = _number_after("MemAvailable:", PROC / "meminfo") * 1024 or math.inf
    for group in _control_groups("memory"):
        cap = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        if cap and cap[0].isdigit():
            # The page cache is given back on demand, so only anonymous memory counts as used.
            stat = group / "memory.stat"
            used = _number_after("anon", stat) or _number_after("total_rss", stat)
            free = min(free, int(cap[0]) - used)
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
        raise TooLargeError(
            f"{job} needs about {need / 1e9:.2f} GB of {where} memory, "
            f"and {free / 1e9:.2f} GB is free. {cure}"
        )
