"""Device arrays: computed by NumPy, but refusing whatever CuPy refuses."""

import inspect
import operator
from functools import cache
from types import SimpleNamespace

import cupy as real_cupy
import numpy as np

from tests.cuda.emulator.card import DeviceFault
from tests.cuda.emulator.memory import Allocation, current

MIXED = "A host array was mixed with device arrays. Use to_device or cupy.asarray."


class ndarray:
    __slots__ = ("__weakref__", "_allocation", "_host")
    __hash__ = None

    def __init__(self, shape, dtype=float, order="C"):
        if np.dtype(dtype).kind not in "biufc":
            raise ValueError(f"Unsupported dtype {dtype}")
        self._allocation = Allocation(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        self._host = self._allocation.array(shape, dtype, order)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        if method != "__call__" or not hasattr(real_cupy, ufunc.__name__):
            return NotImplemented
        return compute(ufunc, *inputs, **keywords)

    def __array_function__(self, function, _, arguments, keywords):
        if function.__module__ != "numpy" or not hasattr(real_cupy, function.__name__):
            return NotImplemented
        return like_cupy(function.__name__)(*arguments, **keywords)

    @property
    def __cuda_array_interface__(self):
        return {**self._host.__array_interface__, "stream": 1}

    @property
    def data(self):
        return SimpleNamespace(ptr=self._host.ctypes.data, device_id=self._allocation.device_id)

    @property
    def device(self):
        from tests.cuda.emulator.driver import Device

        return Device(self._allocation.device_id)

    def get(self, stream=None, order="C", out=None, blocking=True):
        if out is None:
            return self._host.copy(order)
        check_copy(self._host, out)
        out[...] = self._host
        return out

    def set(self, arr, stream=None):
        check_copy(self._host, arr)
        if not (self._host.flags.c_contiguous or self._host.flags.f_contiguous):
            raise RuntimeError("Cannot set to non-contiguous array")
        self._host[...] = arr

    def __getattr__(self, name):
        if name.startswith("_") or not hasattr(real_cupy.ndarray, name):
            raise AttributeError(f"CuPy's arrays have no attribute {name!r}")
        value = getattr(self._host, name)
        if not callable(value):
            return wrap(value, [self]) if isinstance(value, np.ndarray) else value
        if name in ("item", "tolist", "tobytes"):
            return value

        def method(*arguments, **keywords):
            check_call(getattr(real_cupy.ndarray, name), (self, *arguments), keywords)
            check_reduction(name, (self, *arguments), keywords)
            return compute(getattr(np.ndarray, name), self, *arguments, **keywords)

        return method

    def __getitem__(self, index):
        return compute(lambda host: host[host_index(index)], self)

    def __setitem__(self, index, value):
        if isinstance(value, list | tuple):
            raise TypeError(MIXED)
        compute(lambda host, new: host.__setitem__(host_index(index), new), self, value)

    def __iter__(self):
        return (self[row] for row in range(len(self)))

    def __len__(self):
        return len(self._host)

    def __bool__(self):
        return bool(self._host)

    def __int__(self):
        return int(self._host)

    def __float__(self):
        return float(self._host)

    def __format__(self, specification):
        return format(self._host, specification)

    def __repr__(self):
        return f"device {self._host!r}"


def define_operators():
    def define(name, function):
        def method(*operands):
            if any(isinstance(operand, list | tuple) for operand in operands):
                raise TypeError(MIXED)
            return compute(function, *operands)

        setattr(ndarray, f"__{name}__", method)

    for name in ["lt", "le", "eq", "ne", "gt", "ge", "neg", "pos", "abs", "invert"]:
        define(name, getattr(operator, f"__{name}__"))
    arithmetic = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]
    for name in [*arithmetic, "and", "or", "xor", "lshift", "rshift"]:
        function = getattr(operator, f"__{name}__")
        define(name, function)
        define(f"r{name}", lambda right, left, function=function: function(left, right))
        define(f"i{name}", getattr(operator, f"__i{name}__"))


define_operators()


def check_copy(device, host):
    if not isinstance(host, np.ndarray) or host.dtype != device.dtype:
        raise TypeError(f"A copy needs a NumPy array of {device.dtype}")
    if host.shape != device.shape:
        raise ValueError(f"Shape mismatch: {device.shape} and {host.shape}")


def host_index(index):
    """CuPy takes host arrays as indices too. The ellipsis keeps one element a view."""
    parts = index if isinstance(index, tuple) else (index,)
    parts = tuple(part._host if isinstance(part, ndarray) else part for part in parts)
    return parts if any(part is ... for part in parts) else (*parts, ...)


def upload(host, order="K"):
    host = np.asarray(host)
    array = ndarray(host.shape, host.dtype, "F" if order != "C" and np.isfortran(host) else "C")
    array._host[...] = host
    return array


def check_device(array):
    if array._allocation.device_id != current.index:
        raise DeviceFault(
            f"An array of device {array._allocation.device_id} was used on {current.index}"
        )


def unwrap(value, sources):
    if isinstance(value, ndarray):
        check_device(value)
        sources.append(value)
        return value._host
    if isinstance(value, np.ndarray):
        raise TypeError(MIXED)
    if type(value) in (list, tuple):
        return type(value)(unwrap(element, sources) for element in value)
    return value


def wrap(result, sources):
    """Reductions too stay on the device, as arrays with no axes."""
    if isinstance(result, list | tuple):
        return tuple(wrap(element, sources) for element in result)
    if not isinstance(result, np.ndarray | np.generic):
        return result
    for source in sources:
        if result is source._host:
            return source
        if source._allocation.holds(result):
            view = object.__new__(ndarray)
            view._allocation, view._host = source._allocation, result
            return view
    return upload(result)


def compute(function, *arguments, **keywords):
    if unsupported := keywords.keys() & {"where", "initial"}:
        raise TypeError(f"CuPy does not take {unsupported}")
    sources = []
    arguments = unwrap(arguments, sources)
    keywords = {name: unwrap(value, sources) for name, value in keywords.items()}
    with np.errstate(all="ignore"):
        return wrap(function(*arguments, **keywords), sources)


@cache
def signature(function):
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def check_call(real_function, arguments, keywords):
    """Raise TypeError unless the installed CuPy takes these arguments."""
    if expected := signature(real_function):
        expected.bind(*arguments, **keywords)


def check_reduction(name, arguments, keywords):
    """CuPy ships sums that keep their type. For these others it compiles CUB, which is slow."""
    if name not in ("all", "any", "count_nonzero", "sum") or not isinstance(arguments[0], ndarray):
        return
    dtype = arguments[0].dtype
    if name != "sum" or np.zeros(1, dtype).sum(dtype=keywords.get("dtype")).dtype != dtype:
        raise DeviceFault(f"{name} of {dtype} would compile for seconds. Cast, or use the host.")


@cache
def like_cupy(name):
    """NumPy's function of this name, under CuPy's rules."""
    real_function, function = getattr(real_cupy, name), getattr(np, name)

    def call(*arguments, **keywords):
        check_call(real_function, arguments, keywords)
        check_reduction(name, arguments, keywords)
        is_reduction_or_ufunc = isinstance(function, np.ufunc) or name in ("sum", "cumsum", "where")
        if is_reduction_or_ufunc and any(isinstance(value, list) for value in arguments):
            raise TypeError(MIXED)
        if name == "bincount" and arguments[0].size == 0:
            raise ValueError("CuPy's bincount fails on an empty array")
        return compute(function, *arguments, **keywords)

    def at(array, index, values):
        if array.dtype not in (np.int32, np.uint32, np.uint64, np.float32, np.float64):
            raise TypeError(f"CuPy's {name}.at does not take {array.dtype}")
        compute(lambda host, new: function.at(host, host_index(index), new), array, values)

    if name in ("add", "maximum", "minimum"):
        call.at = at
    return call
