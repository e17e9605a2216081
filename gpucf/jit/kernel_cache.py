"""Keeps numba's compiled kernels between runs, a file for each.

numba's own cache misses edits outside a kernel's file, runs altered bytes as machine code, and
raises when it cannot write.
"""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.core import config, serialize
from numba.core.caching import NullCache, _cache_log
from numba.core.compiler import CompileResult

from gpucf.jit.cache_files import private_cache_folder, read_entry, write_entry
from gpucf.jit.fingerprint import fingerprint


def cache_root() -> Path | None:
    """Found anew each time, since the folder may be deleted or made read-only during a run."""
    return private_cache_folder("numba", config.CACHE_DIR)


class KernelCache(NullCache):
    """What a numba dispatcher asks, with the compiler lock held, before and after it compiles."""

    def __init__(self, function: Callable[..., Any], options: object) -> None:
        self._function, self._options = function, options

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()  # registers the symbols that compiled code links to
        path = self._path(signature, context.codegen())
        content = read_entry(path) if path else None
        if content is None:
            return None
        _cache_log("[cache] data loaded from %s", path)  # under NUMBA_DEBUG_CACHE
        return CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # addresses that hold in this process only
            return
        if path := self._path(signature, compiled.codegen):
            write_entry(path, serialize.dumps(compiled._reduce()))
            _cache_log("[cache] data saved to %s", path)

    def _path(self, signature: Any, codegen: Any) -> Path | None:
        folder = cache_root()
        if folder is None:
            return None
        target = codegen.magic_tuple(), config.OPT, config.BOUNDSCHECK
        key = fingerprint(self._function, self._options, signature, target)
        return folder / f"{self._function.__name__}-{key}"
