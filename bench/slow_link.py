"""`gpucf`, with a delay added to every MPI operation as if the ranks shared a slow network.

mpiexec -n 2 python -m bench.slow_link train ratings.txt
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from gpucf.cli.app import main

BITS_A_SECOND, LATENCY = 1e9, 100e-6


def _delayed(operation: Callable[..., Any]) -> Callable[..., Any]:
    def run(transport: Any, sent: Any, *rest: Any) -> Any:
        size = sent.nbytes if isinstance(sent, np.ndarray) else sum(part.nbytes for part in sent)
        result = operation(transport, sent, *rest)
        time.sleep(LATENCY + 8 * size / BITS_A_SECOND)
        return result

    return run


if __name__ == "__main__":
    from gpucf.comm.mpi import MpiTransport

    for name in ("roll_call", "allreduce", "allgather", "alltoall", "ring_shift"):
        setattr(MpiTransport, name, _delayed(getattr(MpiTransport, name)))
    raise SystemExit(main())
