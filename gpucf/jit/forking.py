"""Makes a fork wait while another thread compiles or imports what a call of ours needs.

That thread does not exist in the child, so the locks that it held would stay locked for ever.
"""

import os
import threading
from importlib import _bootstrap
from typing import Any

from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock

# Imported on first use, in whole or in part. An import of the host's own might never end.
_PACKAGES = {"gpucf", "llvmlite", "narwhals", "numba", "numpy", "pandas", "pyarrow"}
_importer: Any = _bootstrap


def _imports_under_way() -> list[str]:
    """The modules of `_PACKAGES` that other threads are importing."""
    locks = (reference() for reference in _importer._module_locks.copy().values())
    return [
        lock.name
        for lock in locks
        if lock is not None
        and lock.owner not in (None, threading.get_ident())
        and lock.name.partition(".")[0] in _PACKAGES
    ]


def _take_locks() -> None:
    while True:
        global_compiler_lock.acquire()
        ffi.lib._lock.__enter__()  # LLVM's, which the freeing of its objects also takes
        names = _imports_under_way()
        if not names:
            return
        _release_locks()  # an import may need them
        for name in names:
            _importer._lock_unlock_module(name)


def _release_locks() -> None:
    ffi.lib._lock.__exit__()
    global_compiler_lock.release()


def guard_forks() -> None:
    os.register_at_fork(
        before=_take_locks, after_in_parent=_release_locks, after_in_child=_release_locks
    )
