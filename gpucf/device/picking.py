"""Picks the back end. Nothing else imports CuPy, even indirectly."""

import logging
from collections.abc import Iterable

from gpucf.device.cpu.backend import CpuBackend
from gpucf.device.cuda.backend import CudaBackend
from gpucf.device.cuda.probe import NoGpuError, device_count
from gpucf.device.cuda.self_check import SelfCheck, verify
from gpucf.device.protocol import Backend
from gpucf.errors import SetupError
from gpucf.options.running import DeviceOptions
from gpucf.resources import usable_cores

log = logging.getLogger("gpucf")


def pick_threads(options: DeviceOptions) -> int:
    return options.threads or usable_cores()


def pick_backend(options: DeviceOptions, checks: Iterable[SelfCheck] = ()) -> Backend:
    """A GPU must pass `checks`. If none does, `auto` takes the CPU."""
    if options.device != "cpu":
        try:
            return open_gpu(options.device, checks)
        except SetupError as error:
            if options.device != "auto":
                raise
            note_fallback(str(error), isinstance(error, NoGpuError))
    return CpuBackend(pick_threads(options))


def open_gpu(device: str, checks: Iterable[SelfCheck], seat: int = 0) -> CudaBackend:
    """Where `device` names no GPU, the `seat`-th rank of a host takes its GPUs in turn."""
    named, count = device.partition(":")[2], device_count()
    index = int(named) if named else seat % count
    if index >= count:
        raise SetupError(f"There is no cuda:{index}: the last visible GPU is cuda:{count - 1}.")
    gpu = CudaBackend(index)
    verify(gpu, checks)
    return gpu


def note_fallback(cause: str, is_absent: bool) -> None:
    """A machine with no GPU is ordinary, and one whose GPU does not work is not."""
    log.log(logging.DEBUG if is_absent else logging.WARNING, "Using the CPU. %s", cause)


def check_device(device: str) -> None:
    """Raise SetupError now if `device` names a GPU that cannot be used."""
    if device.startswith("cuda"):
        pick_backend(DeviceOptions(device=device))
