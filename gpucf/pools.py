"""Keeps the thread pools of BLAS and Arrow within a job's share of the cores."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "ARROW_IO_THREADS")


def bound_new_pools(threads: int) -> None:
    """For a process of our own that has not loaded NumPy yet: the threads are never started."""
    if "numpy" not in sys.modules:
        os.environ.update(dict.fromkeys(_VARIABLES, str(threads)))


@contextmanager
def bounded_pools(threads: int) -> Iterator[None]:
    """For the libraries that are loaded already. Their pools are as before afterwards."""
    from threadpoolctl import threadpool_limits

    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(threads))
        if arrow := sys.modules.get("pyarrow"):
            stack.callback(arrow.set_cpu_count, arrow.cpu_count())
            stack.callback(arrow.set_io_thread_count, arrow.io_thread_count())
            arrow.set_cpu_count(threads)
            arrow.set_io_thread_count(threads)
        yield
