"""Keeps the thread pools of BLAS and Arrow within a job's share of the cores."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "ARROW_IO_THREADS")

_lock = threading.Lock()  # over the three below
_bounds: dict[object, int] = {}  # the threads of each job that is running
_restore_blas, _restore_arrow = ExitStack(), ExitStack()


def bound_new_pools(threads: int) -> None:
    """For a process of our own that has not loaded NumPy yet: the threads are never started."""
    if "numpy" not in sys.modules:
        os.environ.update(dict.fromkeys(_VARIABLES, str(threads)))


@contextmanager
def bounded_pools(threads: int) -> Iterator[None]:
    """For the libraries that are loaded already. Their pools are as before after the last job.

    Among jobs that overlap, Arrow gets the least bound. BLAS is left to the first job, since only
    the thread that set its limit can take that back. It gets one thread, and is called from ours,
    because OpenBLAS can hang a fork while its own are at work.
    """
    job, is_first = object(), False
    try:
        with _lock:
            is_first = not _bounds
            _bounds[job] = threads
            if is_first:
                from threadpoolctl import threadpool_limits

                _restore_blas.enter_context(threadpool_limits(1))
            _bound_arrow()
        yield
    finally:
        with _lock:
            _bounds.pop(job, None)
            if is_first:
                _restore_blas.close()
            _bound_arrow()


def _bound_arrow() -> None:
    _restore_arrow.close()
    arrow = sys.modules.get("pyarrow")
    if _bounds and arrow and hasattr(arrow, "set_io_thread_count"):  # or its import is under way
        _restore_arrow.callback(arrow.set_cpu_count, arrow.cpu_count())
        _restore_arrow.callback(arrow.set_io_thread_count, arrow.io_thread_count())
        arrow.set_cpu_count(min(_bounds.values()))
        arrow.set_io_thread_count(min(_bounds.values()))


def _end_jobs_in_child() -> None:
    """The threads that ran them are gone, and would never restore the pools."""
    _lock.release()
    _bounds.clear()
    _restore_blas.close()
    _restore_arrow.close()


os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_end_jobs_in_child
)
