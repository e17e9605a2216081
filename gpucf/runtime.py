"""Picks the back end and the communicator. Nothing else imports CuPy or mpi4py, even indirectly."""

import logging

from gpucf.backends.cpu.backend import CpuBackend
from gpucf.backends.protocol import Backend
from gpucf.comm.protocol import Communicator
from gpucf.comm.single import SingleCommunicator
from gpucf.errors import SetupError
from gpucf.resources import usable_cores
from gpucf.run_options import RunOptions

log = logging.getLogger("gpucf")


def pick_threads(options: RunOptions) -> int:
    return options.threads or usable_cores()


def pick_communicator(options: RunOptions) -> Communicator:
    return SingleCommunicator()


def pick_backend(options: RunOptions) -> Backend:
    if options.device != "cpu":
        try:
            return _cuda_backend(int(options.device.partition(":")[2] or 0))
        except SetupError as error:
            if options.device != "auto":
                raise
            log.debug("No GPU is usable: %s", error)
    return CpuBackend(pick_threads(options))


def _cuda_backend(index: int) -> Backend:
    from gpucf.backends.cuda.probe import device_count

    count = device_count()
    if index >= count:
        raise SetupError(f"There is no cuda:{index}: the last visible GPU is cuda:{count - 1}.")
    from gpucf.backends.cuda.backend import CudaBackend

    return CudaBackend(index)
