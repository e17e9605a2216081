"""Finds the few lanes of a vector that reach a threshold, or that equal a byte."""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from gpucf.jit.vectors import INT, _spread, element_pointer


@intrinsic
def at_least(_: Any, vector: Any, threshold: Any) -> Any:
    """A word with bit n set if lane n reaches `threshold`. A NaN does not."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = builder.fcmp_ordered(">=", arguments[0], _spread(builder, arguments[1], vector))
        return builder.zext(builder.bitcast(flags, ir.IntType(vector.width)), ir.IntType(64))

    return types.uint64(vector, types.float32), emit


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The place of the lowest set bit of a word that is not 0."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.uint64), emit


@intrinsic
def bytes_equal(_: Any, data: Any, offset: Any, byte: Any) -> Any:
    """A word with bit n set if data[offset + n] is `byte`. All 64 must lie within `data`."""
    kind = ir.VectorType(ir.IntType(8), 64)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = element_pointer(context, builder, data, *arguments[:2])
        loaded = builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)
        first = builder.insert_element(kind(ir.Undefined), arguments[2], INT(0))
        wanted = builder.shuffle_vector(first, first, ir.VectorType(INT, 64)([0] * 64))
        return builder.bitcast(builder.icmp_unsigned("==", loaded, wanted), ir.IntType(64))

    return types.uint64(data, types.int64, types.uint8), emit
