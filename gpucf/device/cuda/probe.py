"""Finds out whether CUDA is usable here and, if not, what would mend it."""

import ctypes
import importlib
import os
import re
import sys
from importlib.util import find_spec
from types import ModuleType
from typing import NamedTuple

from gpucf.device.cuda import compile_cache
from gpucf.errors import SetupError

OLDEST_CAPABILITY = 70  # the kernels sleep and wait on locks, which needs Volta's scheduling
OLDEST_CUPY = 14, 1  # before it, a sort that runs out of memory silently gives a wrong result

_OR_CPU = "Or use --device cpu."
_NO_DRIVER = (
    "No NVIDIA driver was found (libcuda.so.1). Install one, or in Docker run with --gpus all."
)


class NoGpuError(SetupError):
    """There is no GPU here, as opposed to one that does not work."""


class Card(NamedTuple):
    name: str
    capability: int  # 90 for compute capability 9.0
    memory: int  # bytes
    uuid: bytes

    def __str__(self) -> str:
        return f"{self.name}, {self.memory / 2**30:.0f} GiB"


def import_cupy() -> ModuleType:
    """CuPy, with a compile cache whose faults cannot stop a run."""
    if "cupy" not in sys.modules:
        compile_cache.choose_folder()
    try:
        cupy = importlib.import_module("cupy")
    except (ImportError, OSError) as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        cause = "is not installed" if missing else f"cannot be loaded ({one_line(error)})"
        driver = _installed_driver_version()
        first = "" if driver else f"{_NO_DRIVER} "
        raise (SetupError if driver else NoGpuError)(
            f"{first}CUDA needs CuPy, which {cause}. Run {_install_command(driver)}. {_OR_CPU}"
        ) from error
    compile_cache.make_optional(cupy.cuda.compiler)
    return cupy


def has_driver() -> bool:
    return bool(_installed_driver_version())


def prepare_import() -> None:
    """Raises SetupError for what shows without CuPy's slow import.

    It also sets the environment for that import, which is not safe beside other threads.
    """
    if "cupy" in sys.modules:
        return
    if not find_spec("cupy"):
        import_cupy()  # for its error
    if not has_driver():
        raise NoGpuError(f"{_NO_DRIVER} {_OR_CPU}")
    compile_cache.choose_folder()


def device_count() -> int:
    """The visible GPUs, at least one. Raises SetupError if kernels could not run here."""
    prepare_import()
    cupy = import_cupy()
    runtime = cupy.cuda.runtime
    driver, built_for = runtime.driverGetVersion(), runtime.runtimeGetVersion()
    if driver == 0:
        raise NoGpuError(f"{_NO_DRIVER} {_OR_CPU}")
    if tuple(map(int, re.findall(r"\d+", cupy.__version__)[:2])) < OLDEST_CUPY:
        raise SetupError(
            f"CuPy is {cupy.__version__}, and before {OLDEST_CUPY[0]}.{OLDEST_CUPY[1]} its sort "
            f"can silently corrupt data. Run {_install_command(built_for)}. {_OR_CPU}"
        )
    if driver // 1000 < built_for // 1000:
        swap = f", or uninstall CuPy and run {_install_command(driver)}" if driver >= 12000 else ""
        raise SetupError(
            f"This CuPy is built for CUDA {built_for // 1000}, and the NVIDIA driver supports only "
            f"CUDA {_dotted(driver)}. Update the driver{swap}. {_OR_CPU}"
        )
    count, cause = 0, "the driver lists none"
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        cause = one_line(error)
    if count == 0:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        cure = "Check nvidia-smi, and in Docker run with --gpus all."
        if visible is not None:
            cure = f'Check CUDA_VISIBLE_DEVICES, which is "{visible}".'
        is_absent = "NoDevice" in cause or cause == "the driver lists none"
        raise (NoGpuError if is_absent else SetupError)(
            f"No GPU is usable ({cause}). {cure} {_OR_CPU}"
        )
    try:
        cupy.cuda.nvrtc.getVersion()
    except (ImportError, OSError, RuntimeError) as error:
        raise SetupError(
            f"NVRTC, which compiles the kernels, cannot be loaded ({one_line(error)}). "
            f"Run {_install_command(built_for)}. {_OR_CPU}"
        ) from error
    return count


def card(index: int) -> Card:
    """Describe a GPU without creating a context on it. Raises SetupError if it is not usable."""
    count = device_count()
    if not 0 <= index < count:
        raise SetupError(
            f"There is no GPU cuda:{index}: the last visible one is cuda:{count - 1}. "
            "Choose another, or check CUDA_VISIBLE_DEVICES."
        )
    runtime = import_cupy().cuda.runtime
    facts = runtime.getDeviceProperties(index)
    capability, uuid = 10 * facts["major"] + facts["minor"], facts.get("uuid", b"")[:16]
    found = Card(facts["name"].decode(), capability, facts["totalGlobalMem"], uuid)
    if found.capability < OLDEST_CAPABILITY:
        raise SetupError(
            f"cuda:{index} ({found.name}) has compute capability {found.capability / 10}, and the "
            f"kernels need {OLDEST_CAPABILITY / 10} or later. Choose another GPU. {_OR_CPU}"
        )
    if found.capability < 75 and runtime.runtimeGetVersion() >= 13000:
        raise SetupError(
            f"CUDA 13 no longer compiles for cuda:{index} ({found.name}). "
            f"Uninstall CuPy and run {_install_command(12000)}. {_OR_CPU}"
        )
    return found


def cannot_compile(file: str, error: Exception) -> SetupError:
    """Most often CuPy was installed without CUDA's headers, which the extras bring."""
    built_for = import_cupy().cuda.runtime.runtimeGetVersion()
    return SetupError(
        f"CuPy cannot compile or load {file} ({one_line(error)}). "
        f"Run {_install_command(built_for)} for a whole toolkit of one version. {_OR_CPU}"
    )


def driver_version() -> str:
    """The newest CUDA that the driver supports, as in "CUDA 13.0". It needs no CuPy."""
    if not (version := _installed_driver_version()):
        raise SetupError(_NO_DRIVER)
    return f"CUDA {_dotted(version)}"


def versions() -> dict[str, str]:
    """The versions of CuPy, the driver's CUDA and NVRTC, once `device_count` has succeeded."""
    cupy = import_cupy()
    return {
        "CuPy": cupy.__version__,
        "driver": f"CUDA {_dotted(cupy.cuda.runtime.driverGetVersion())}",
        "NVRTC": "{}.{}".format(*cupy.cuda.nvrtc.getVersion()),
    }


def _installed_driver_version() -> int:
    """Asked of the driver itself, to name the right CuPy when there is none. 0: no driver."""
    version = ctypes.c_int(0)
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return 0
    return version.value


def _install_command(cuda_version: int) -> str:
    return f'pip install --upgrade "cupy-cuda{12 if 0 < cuda_version < 13000 else 13}x[ctk]"'


def _dotted(cuda_version: int) -> str:
    return f"{cuda_version // 1000}.{cuda_version % 1000 // 10}"


def one_line(error: BaseException) -> str:
    return " ".join(str(error.__cause__ or error).split())[:200]
