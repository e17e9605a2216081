"""A digest of all that goes into a kernel's machine code, to be its key in the compile cache.

numba freezes the values that a kernel names, and inlines the functions that it calls. So the digest
follows those names, in whichever module they are defined.
"""

import hashlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import EnumType
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np

# These are told apart by their versions, and not looked into.
_LIBRARIES = {"llvmlite", "numba", "numpy", *sys.stdlib_module_names}
_VERSIONS = sys.version, llvmlite.__version__, numba.__version__, np.__version__


def fingerprint(*values: Any) -> str:
    """The same in every process, until one of `values`, or anything that it uses, changes."""
    digest = hashlib.sha256()
    visited: dict[Any, int] = {}

    def add(value: Any) -> None:
        if isinstance(value, FunctionType | type):
            if value in visited:
                add(visited[value])
                return
            visited[value] = len(visited)
        label, parts = _describe(value)
        digest.update(f"({type(value).__name__} {label}".encode())
        for part in parts:
            add(part)
        digest.update(b")")

    add((_VERSIONS, values))
    return digest.hexdigest()[:32]


def _describe(value: Any) -> tuple[str, Iterable[Any]]:
    """A value's own text, and the values that it is made of."""
    if isinstance(value, FunctionType | type):
        name = f"{value.__module__}.{value.__qualname__}"
        if _is_library(value.__module__):
            return name, ()
        return name, _class_parts(value) if isinstance(value, type) else _function_parts(value)
    if isinstance(value, numba.core.dispatcher.Dispatcher):
        return "", [value.py_func, value.targetoptions]
    if isinstance(value, numba.extending._Intrinsic):
        return "", [value._defn]
    if isinstance(value, numba.types.BaseTuple):  # a named tuple's type does not show its fields
        return "", [getattr(value, "instance_class", None), *value.types]
    if isinstance(value, CodeType):
        return value.co_code.hex(), [value.co_names, value.co_consts]
    if isinstance(value, ModuleType):
        return value.__name__, ()
    if isinstance(value, np.ndarray | np.generic):
        return f"{value.dtype} {value.shape} {value.tobytes().hex()}", ()
    if isinstance(value, tuple | list):
        return "", [type(value), *value]
    if isinstance(value, set | frozenset):
        return "", sorted(value, key=repr)
    if isinstance(value, dict):
        return "", value.items()
    return repr(value), ()


def _function_parts(function: FunctionType) -> Iterator[Any]:
    # The file's text stands for what no name leads to, such as the operators that it overloads.
    yield _file_digest(function.__code__.co_filename)
    yield function.__code__, function.__defaults__, function.__kwdefaults__
    closed_over = [cell.cell_contents for cell in function.__closure__ or ()]
    names = sorted(_names(function.__code__))
    used = closed_over + _look_up(names, function.__globals__)
    modules = set()
    while used:
        value = used.pop()
        yield value
        # Of `settings.LIMIT`, the code holds both names, and the second is the module's.
        is_module = isinstance(value, ModuleType)
        if is_module and value not in modules and not _is_library(value.__name__):
            modules.add(value)
            used += _look_up(names, vars(value))


def _look_up(names: list[str], namespace: dict[str, Any]) -> list[Any]:
    return [namespace[name] for name in names if name in namespace]


def _class_parts(kind: type) -> Iterator[Any]:
    yield getattr(kind, "_fields", ()), getattr(kind, "_field_defaults", {})
    if isinstance(kind, EnumType):
        yield dict(kind.__members__)
    elif not issubclass(kind, tuple):
        yield [member for member in vars(kind).values() if isinstance(member, FunctionType)]


def _names(code: CodeType) -> set[str]:
    """The globals and attributes that `code` uses, in its nested functions too."""
    nested = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*nested)


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


@cache
def _file_digest(path: str) -> str:
    with suppress(OSError):  # a frozen program has no sources
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    return ""
