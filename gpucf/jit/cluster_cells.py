"""A cell of co-clustering's sums as a vector, so that one load and one store update it."""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from gpucf.jit.vectors import INT, Vector


@intrinsic
def pair(_: Any, total: Any, weight: Any) -> Any:
    vector = Vector(2)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(vector.llvm(ir.Undefined), arguments[0], INT(0))
        return builder.insert_element(first, arguments[1], INT(1))

    return vector(types.float32, types.float32), emit
