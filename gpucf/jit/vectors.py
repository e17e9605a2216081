"""Vectors of float32 as values inside kernels, with +, -, * and / between vectors and scalars.

They are LLVM's generic vectors, so one source compiles to AVX-512, AVX2 or NEON. Offsets count
elements from the start of a contiguous array, and are not checked. Widths are constants.
numba has no float16, so an array of uint16 stands for one. Its elements are widened as they load.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, config, types
from numba.extending import intrinsic, models, overload, register_model

FLOAT, HALF, INT = ir.FloatType(), ir.HalfType(), ir.IntType(32)
CACHE_LINE = 64
FUSE = ("contract",)  # lets a multiply and an add become one instruction


_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
HAS_HALVES = "+f16c" in _FEATURES  # it converts vectors of float16 in one instruction


def padded(width: int, lanes: int) -> int:
    """The least row width from `width` up that whole vectors of `lanes`, or of fewer, cover."""
    step = min(lanes, 4 if width <= 4 else 8 if width <= 8 else 16)
    return -(-width // step) * step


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


def _load(builder: Any, kind: Any, pointer: Any, width: int) -> Any:
    stored = ir.VectorType(HALF if kind.dtype == types.uint16 else FLOAT, width)
    vector = builder.load(builder.bitcast(pointer, stored.as_pointer()), align=2)
    return vector if stored.element == FLOAT else builder.fpext(vector, ir.VectorType(FLOAT, width))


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
        return _load(builder, array, pointer, vector.width)

    return vector(array, types.int64, width), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = element_pointer(context, builder, array, *arguments[:2])
        builder.store(arguments[2], builder.bitcast(pointer, vector.llvm.as_pointer()), align=4)

    return types.void(array, types.int64, vector), emit


@intrinsic
def store_rounded(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """As `store`. Into float16 it rounds up or down at random, so that small steps add up."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, value = element_pointer(context, builder, array, *arguments[:2]), arguments[2]
        if array.dtype == types.uint16:
            words = ir.VectorType(INT, vector.width)
            bits = builder.bitcast(value, words)
            # The 13 bits that float16 lacks get a random addend: a hash of the value itself.
            hashed = builder.mul(bits, words([0x61C88647] * vector.width))
            raised = builder.add(bits, builder.lshr(hashed, words([32 - 13] * vector.width)))
            kept = builder.and_(raised, words([-1 << 13] * vector.width))
            value = builder.bitcast(kept, vector.llvm)
            value = builder.fptrunc(value, ir.VectorType(HALF, vector.width))
        builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=2)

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


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return types.float32(vector, types.int64), emit


@intrinsic(prefer_literal=True)
def several(_: Any, array: Any, offset: Any, stride: Any, count: Any) -> Any:
    """`count` integers from `array`, as a tuple of int64 that stays in registers."""
    result = types.UniTuple(types.int64, count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = element_pointer(context, builder, array, *arguments[:2])
        steps = range(0, result.count * stride.literal_value, stride.literal_value)
        elements = [builder.load(builder.gep(start, [INT(step)])) for step in steps]
        widened = [context.cast(builder, value, array.dtype, types.int64) for value in elements]
        return context.make_tuple(builder, result, widened)

    return result(array, types.int64, stride, count), emit


@intrinsic
def gather(_: Any, array: Any, places: Any) -> Any:
    """A vector of the elements at a tuple of `places`."""
    vector = Vector(places.count)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = vector.llvm(ir.Undefined)
        for index, place in enumerate(cgutils.unpack_tuple(builder, arguments[1])):
            element = builder.load(element_pointer(context, builder, array, arguments[0], place))
            result = builder.insert_element(result, element, INT(index))
        return result

    return vector(array, types.UniTuple(types.int64, places.count)), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(_sums(builder, list(arguments)), INT(0))

    return types.float32(vector), emit


def _shuffle(builder: Any, x: Any, y: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(x, y, ir.VectorType(INT, len(lanes))(lanes))


def _sums(builder: Any, vectors: list[Any]) -> Any:
    """One vector of the sums of several, which is far cheaper than summing each alone."""
    count = len(vectors)

    def halve(x: Any) -> Any:
        lanes = list(range(x.type.count))
        middle = len(lanes) // 2
        return builder.fadd(*(_shuffle(builder, x, x, h) for h in (lanes[:middle], lanes[middle:])))

    while vectors[0].type.count > 4:
        vectors = [halve(vector) for vector in vectors]
    while len(vectors) > 1:
        lanes = list(range(2 * vectors[0].type.count))
        vectors = [
            builder.fadd(*(_shuffle(builder, x, y, lanes[first::2]) for first in (0, 1)))
            for x, y in zip(vectors[0::2], vectors[1::2], strict=True)
        ]
    total = vectors[0]
    while total.type.count > count:
        total = halve(total)
    return total


@intrinsic(prefer_literal=True)
def dots(_: Any, left: Any, left_row: Any, right: Any, right_rows: Any, width: Any) -> Any:
    """A vector of the dot products of one row with a tuple of 1 or 4 others.

    Both arrays are flat, with rows of `width`: a value of `padded`.
    """
    row_width, count = width.literal_value, right_rows.count
    lanes = min(LANES, row_width)
    pieces = row_width // lanes
    chains = max((8 if pieces > 8 else 2) // count, 1)  # independent sums hide their latency
    chains = min(chains, 4)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def reader(kind: Any, array: Any, row: Any) -> Callable[[int], Any]:
            offset = builder.mul(row, row.type(row_width))
            start = element_pointer(context, builder, kind, array, offset)
            return lambda piece: _load(
                builder, kind, builder.gep(start, [INT(piece * lanes)]), lanes
            )

        one = reader(left, *arguments[:2])
        others = [
            reader(right, arguments[2], row) for row in cgutils.unpack_tuple(builder, arguments[3])
        ]
        partial: list[list[Any]] = [[] for _ in others]
        for piece in range(pieces):
            x = one(piece)
            for other, sums in zip(others, partial, strict=True):
                if len(sums) < chains:
                    sums.append(builder.fmul(x, other(piece)))
                else:
                    name = f"llvm.fmuladd.v{lanes}f32"
                    sums.append(_call(builder, name, x.type, [x, other(piece), sums.pop(0)]))
        return _sums(builder, [reduce(builder.fadd, sums) for sums in partial])

    rows = types.UniTuple(types.int64, count)
    return Vector(count)(left, types.int64, right, rows, width), emit


@intrinsic
def exp(_: Any, vector: Any) -> Any:
    """To within 4e-6, relative, for lanes from -80 to 80. libm's would be a call for each lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def constant(value: float) -> Any:
            return vector.llvm([value] * vector.width)

        # Adding 1.5 * 2^23 rounds to a whole power of 2, which then sits in the low bits.
        power = builder.fmul(arguments[0], constant(1 / math.log(2)))
        rounded = builder.fadd(power, constant(1.5 * 2**23))
        rest = builder.fsub(power, builder.fsub(rounded, constant(1.5 * 2**23)))
        series = constant(math.log(2) ** 5 / 120)
        for order in reversed(range(5)):
            term = constant(math.log(2) ** order / math.factorial(order))
            series = builder.fadd(builder.fmul(series, rest, flags=FUSE), term, flags=FUSE)
        bits = ir.VectorType(INT, vector.width)
        exponent = builder.shl(builder.bitcast(rounded, bits), bits([23] * vector.width))
        scale = builder.add(exponent, bits([127 << 23] * vector.width))
        return builder.fmul(series, builder.bitcast(scale, vector.llvm))

    return vector(vector), emit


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
_overload_operator(operator.truediv, "fdiv")

# A NaN in the first operand comes through, so that divergence stays visible.
maximum = _lanewise(lambda builder, x, y: builder.select(builder.fcmp_ordered("<", x, y), y, x))
minimum = _lanewise(lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), y, x))
