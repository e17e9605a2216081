"""CuPy's compile cache. It checks and replaces damaged entries, but raises on a bad folder."""

import os
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from gpucf.jit.cache_files import private_cache_folder, prune


def choose_folder() -> None:
    """Call this before importing CuPy, which fails if it cannot create its folder."""
    if given := os.environ.get("CUPY_CACHE_DIR"):
        with suppress(OSError):
            Path(given).mkdir(parents=True, exist_ok=True)
            return
    if folder := private_cache_folder("cupy"):
        os.environ["CUPY_CACHE_DIR"] = str(folder)
        prune(folder)
    else:
        os.environ.update(CUPY_CACHE_DIR="/", CUPY_CACHE_IN_MEMORY="1")


def make_optional(compiler: ModuleType) -> None:
    """Let `cupy.cuda.compiler` go on without its cache when that is full, read-only or gone."""
    cache = getattr(compiler, "_kernel_cache_backend", None)  # private, so a release may lack it
    if cache is not None and not isinstance(cache, _OptionalCache):
        compiler._set_kernel_cache_backend(_OptionalCache(cache))


class _OptionalCache:
    def __init__(self, cache: Any) -> None:
        self._cache = cache

    def load(self, name: str) -> bytes | None:
        with suppress(OSError):
            return self._cache.load(name)
        return None

    def save(self, name: str, cubin: bytes, source: str) -> None:
        with suppress(OSError):
            self._cache.save(name, cubin, source)
