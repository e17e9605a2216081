"""Vectors of float32 as values inside kernels, with +, - and * between vectors and scalars.

They are LLVM's generic vectors, so one source compiles to AVX-512, AVX2 or NEON. Offsets count
elements from the start of a contiguous array, and are not checked. Widths are constants.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, config, types
from numba.extending import intrinsic, models, overload, register_model

FLOAT, INT = ir.FloatType(), ir.IntType(32)
CACHE_LINE = 64
FUSE = ("contract",)  # lets a multiply and an add become one instruction


def _native_lanes() -> int:
    features = config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    return 16 if "+avx512f" in features else 8 if "+avx" in features else 4


LANES = _native_lanes()


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        self.llvm = ir.VectorType(FLOAT, width)
        super().__init__(f"Vector{width}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def element_pointer(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [offset])


def _load(builder: Any, pointer: Any, width: int) -> Any:
    return builder.load(builder.bitcast(pointer, ir.VectorType(FLOAT, width).as_pointer()), align=4)


def _call(builder: Any, name: str, result: Any, arguments: list[Any], **flags: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, arguments, **flags)


def _spread(builder: Any, value: Any, vector: Vector) -> Any:
    if value.type == vector.llvm:
        return value
    first = builder.insert_element(vector.llvm(ir.Undefined), value, INT(0))
    zeros = ir.VectorType(INT, vector.width)([0] * vector.width)
    return builder.shuffle_vector(first, first, zeros)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, offset: Any, width: Any) -> Any:
    vector = Vector(width.literal_value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = element_pointer(context, builder, array, *arguments[:2])
        return _load(builder, pointer, vector.width)

    return vector(array, types.int64, width), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = element_pointer(context, builder, array, *arguments[:2])
        builder.store(arguments[2], builder.bitcast(pointer, vector.llvm.as_pointer()), align=4)

    return types.void(array, types.int64, vector), emit


@intrinsic(prefer_literal=True)
def prefetch(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """Start fetching `count` elements into the cache. Any address is harmless."""
    per_line = CACHE_LINE * 8 // array.dtype.bitwidth

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start = element_pointer(context, builder, array, *arguments[:2])
        for element in range(0, count.literal_value, per_line):
            line = builder.bitcast(builder.gep(start, [INT(element)]), cgutils.voidptr_t)
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), [line, INT(0), INT(3), INT(1)])

    return types.void(array, types.int64, count), emit


@intrinsic(prefer_literal=True)
def dot(_: Any, left: Any, left_offset: Any, right: Any, right_offset: Any, width: Any) -> Any:
    """The dot product of two rows in memory. `width` is a multiple of LANES, or below it."""
    lanes = min(LANES, width.literal_value)
    pieces = width.literal_value // lanes
    chains = 4 if pieces > 8 else 2  # independent sums hide the latency of a multiply-add

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = (
            element_pointer(context, builder, left, *arguments[:2]),
            element_pointer(context, builder, right, *arguments[2:4]),
        )
        sums: list[Any] = []
        for piece in range(pieces):
            x, y = (_load(builder, builder.gep(row, [INT(piece * lanes)]), lanes) for row in rows)
            if piece < chains:
                sums.append(builder.fmul(x, y))
            else:
                name, chain = f"llvm.fmuladd.v{lanes}f32", piece % chains
                sums[chain] = _call(builder, name, x.type, [x, y, sums[chain]])
        while len(sums) > 1:
            sums = [*sums[2:], builder.fadd(sums[0], sums[1])]
        name = f"llvm.vector.reduce.fadd.v{lanes}f32"
        return _call(builder, name, FLOAT, [FLOAT(-0.0), sums[0]], fastmath=("reassoc",))

    return types.float32(left, types.int64, right, types.int64, width), emit


def _lanewise(instruction: Callable[[Any, Any, Any], Any]) -> Any:
    """An operation on two vectors, or on a vector and a scalar that stands for every lane."""

    @intrinsic
    def operation(_: Any, x: Any, y: Any) -> Any:
        vector = x if isinstance(x, Vector) else y

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return instruction(builder, *(_spread(builder, value, vector) for value in arguments))

        return vector(*(kind if kind == vector else types.float32 for kind in (x, y))), emit

    return operation


def _overload_operator(function: Callable[[Any, Any], Any], instruction: str) -> None:
    operation = _lanewise(lambda builder, x, y: getattr(builder, instruction)(x, y, flags=FUSE))

    @overload(function, inline="always")
    def _(x: Any, y: Any) -> Any:
        def apply(x: Any, y: Any) -> Any:
            return operation(x, y)

        return apply if isinstance(x, Vector) or isinstance(y, Vector) else None


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")

# A NaN in the first operand comes through, so that divergence stays visible.
maximum = _lanewise(lambda builder, x, y: builder.select(builder.fcmp_ordered("<", x, y), y, x))
minimum = _lanewise(lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), y, x))
