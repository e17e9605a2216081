"""Runs kernels that release the GIL on a pool of threads."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

LEAST_SLICE, GREATEST_SLICE = 1 << 13, 1 << 20


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="gpucf")


os.register_at_fork(after_in_child=_pool.cache_clear)  # threads do not survive a fork


def run_tasks[Task, Result](
    work: Callable[[Task], Result],
    tasks: Iterable[Task],
    threads: int,
    interrupt: Callable[[], None] = lambda: None,
) -> list[Result]:
    """Return `work(task)` for each task, in order. Tasks must not call this themselves.

    Ctrl-C or a failure drops the tasks that have not begun, calls `interrupt`, and waits for
    the running ones. So a task is short, or else ends early once `interrupt` is called.
    """
    futures = []
    try:
        for task in tasks:
            futures.append(_pool(threads).submit(work, task))
        return [future.result() for future in futures]
    except BaseException:
        running = [future for future in futures if not future.cancel()]
        interrupt()
        wait(running)
        raise


def run_slices[Result](work: Callable[[slice], Result], length: int, threads: int) -> list[Result]:
    """Return `work(piece)` for the pieces of `range(length)`. One piece needs no other thread."""
    if length <= LEAST_SLICE:
        return [work(slice(0, length))]
    size = min(max(-(-length // (4 * threads)), LEAST_SLICE), GREATEST_SLICE)
    return run_tasks(work, slices(length, size), threads)


def slices(length: int, size: int) -> list[slice]:
    """`range(length)` in pieces of `size`. There is always one, if only an empty one."""
    return [slice(start, min(start + size, length)) for start in range(0, length or 1, size)]
