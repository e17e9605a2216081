"""Picks the back end. Nothing else imports CuPy, even indirectly."""

import logging

from gpucf.device.cpu.backend import CpuBackend
from gpucf.device.cuda.backend import CudaBackend
from gpucf.device.cuda.probe import device_count
from gpucf.device.protocol import Backend
from gpucf.errors import SetupError
from gpucf.options.running import DeviceOptions
from gpucf.resources import usable_cores

log = logging.getLogger("gpucf")


def pick_threads(options: DeviceOptions) -> int:
    return options.threads or usable_cores()


def pick_backend(options: DeviceOptions, seat: int = 0, threads: int | None = None) -> Backend:
    """Where the options name no GPU, the `seat`-th rank of a host takes its GPUs in turn."""
    if options.device != "cpu":
        try:
            return _cuda_backend(options.device.partition(":")[2], seat)
        except SetupError as error:
            if options.device != "auto":
                raise
            log.debug("No GPU is usable: %s", error)
    return CpuBackend(threads or pick_threads(options))


def _cuda_backend(named: str, seat: int) -> Backend:
    count = device_count()
    index = int(named) if named else seat % count
    if index >= count:
        raise SetupError(f"There is no cuda:{index}: the last visible GPU is cuda:{count - 1}.")
    return CudaBackend(index)


def check_device(device: str) -> None:
    """Raise SetupError now if `device` names a GPU that cannot be used."""
    if device.startswith("cuda"):
        pick_backend(DeviceOptions(device=device))
