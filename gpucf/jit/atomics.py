"""Atomic operations on elements of int64 arrays, for threads that meet inside a kernel."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from gpucf.jit.vectors import element_pointer


@intrinsic
def atomic_read(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(
            element_pointer(context, builder, array, *arguments), "acquire", 8
        )

    return types.int64(array, types.int64), emit


def _read_and_modify(operation: str) -> Any:
    @intrinsic
    def modify(_: Any, array: Any, index: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = element_pointer(context, builder, array, *arguments[:2])
            return builder.atomic_rmw(operation, pointer, arguments[2], "acq_rel")

        return types.int64(array, types.int64, types.int64), emit

    return modify


# Both return the element's previous value.
atomic_add = _read_and_modify("add")
atomic_swap = _read_and_modify("xchg")


@intrinsic
def yield_core(_: Any) -> Any:
    """Let another thread run: there may be more workers than cores."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.IntType(32), [])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "sched_yield"), [])

    return types.void(), emit
