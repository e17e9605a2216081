"""The two decorators for jitted code, and a compile cache that is private and never stale."""

import hashlib
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event
from numba.extending import register_jitable

_decorating = threading.Lock()
_compile_clock = event.TimingListener()
event.register("numba:compiler_lock", _compile_clock)
_ARITHMETIC = {"error_model": "numpy", "fastmath": {"contract"}}


def compile_seconds() -> float:
    """How long numba has spent so far on compiling, or on loading from the cache."""
    return _compile_clock.duration if _compile_clock.done else 0.0


def _name_variant(function: Callable[..., Any]) -> None:
    """numba keys its cache by name, and variants must neither share a file nor race for one."""
    constants = [cell.cell_contents for cell in function.__closure__ or ()]
    if constants:
        function.__qualname__ = (
            function.__qualname__.replace(".<locals>.", "_")
            + "_"
            + _digest(
                getattr(constant, "__qualname__", repr(constant)).encode() for constant in constants
            )
        )


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that kernels inline. From Python it stays an ordinary function."""
    _name_variant(function)
    if function.__closure__:
        # numba's cache key holds a pickle of what a kernel closes over. That is the same in every
        # process only for a function that can be found by its name in its module.
        known = vars(sys.modules[function.__module__]).setdefault(function.__qualname__, function)
        if known is not function:
            return known
    return register_jitable(forceinline=True, _nrt=False, **_ARITHMETIC)(function)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call, without the GIL, and cache on disk.

    Values that `function` closes over (numbers, tuples of them, helpers) are compile-time
    constants. Arithmetic is IEEE with fused multiply-adds; `gpucf.jit.vectors` has more speed.
    """
    _name_variant(function)
    root = cache_root()
    with _decorating:
        # numba fixes a function's cache folder here, so other users of numba are not affected.
        previous = numba.config.CACHE_DIR
        if root:
            numba.config.CACHE_DIR = str(root / _source_digest(function.__module__))
        try:
            return numba.njit(nogil=True, cache=bool(root), **_ARITHMETIC)(function)
        finally:
            numba.config.CACHE_DIR = previous


def _digest(pieces: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(pieces)).hexdigest()[:12]


@cache
def _source_digest(module: str) -> str:
    """numba notices an edit only in a kernel's own file, so the inlined ones name the folder."""
    return _digest(path.read_bytes() for path in sorted(_imported_jit_files(module)))


def _imported_jit_files(module: str) -> set[Path]:
    names = {
        getattr(value, "__module__", None) or getattr(value, "__name__", "")
        for value in list(vars(sys.modules[module]).values())
    }
    files = set()
    for name in names - {module}:
        if name.startswith("gpucf.jit."):
            files |= {Path(str(sys.modules[name].__file__)), *_imported_jit_files(name)}
    return files


@cache
def cache_root() -> Path | None:
    return private_cache_folder("numba", numba.config.CACHE_DIR)


def private_cache_folder(name: str, preferred: str = "") -> Path | None:
    """A writable folder for compiled code. It must be this user's own: caches are executed."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    for parent in (lambda: preferred, lambda: home, tempfile.gettempdir):
        try:
            if not parent() or parent().startswith("~"):
                continue
            folder = Path(parent(), f"gpucf-{os.getuid()}")
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = folder.lstat()
            is_private = status.st_uid == os.getuid() and not status.st_mode & 0o022
            if is_private and os.access(folder, os.W_OK):
                return folder / name
        except OSError:
            continue
    return None
