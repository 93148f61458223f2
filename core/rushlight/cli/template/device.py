"""The mydevice device for rushlight: memory of its own, and the primitives in NumPy.

Every other operator, and autograd, are built on these by the core. To drive other hardware, change
``Memory``, the runtime and ``array``, and then the kernels, checking as you go with::

    rushlight conformance mydevice
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rushlight
from rushlight import Tensor, plugin

Array = NDArray[Any]
Kernel = Callable[..., None]


class Memory:
    """A buffer. The core only hands it back to us, and drops it when no tensor needs it."""

    def __init__(self, nbytes: int) -> None:
        self.bytes = np.empty(nbytes, np.uint8)


class Runtime(plugin.Runtime):
    def allocate(self, nbytes: int, index: int) -> Memory:
        return Memory(nbytes)

    def upload(self, buffer: Memory, start: int, data: NDArray[np.uint8]) -> None:
        buffer.bytes[start : start + data.size] = data

    def download(self, buffer: Memory, start: int, data: NDArray[np.uint8]) -> None:
        data[:] = buffer.bytes[start : start + data.size]


def array(tensor: Tensor) -> Array:
    """The tensor's elements as an array over its memory. Any tensor may be a strided view."""
    dtype = plugin.numpy_dtype(tensor.dtype)
    if tensor.numel() == 0:
        return np.empty(tensor.shape, dtype)
    buffer, offset = plugin.memory(tensor)
    strides = [stride * dtype.itemsize for stride in tensor.stride()]
    return np.ndarray(tensor.shape, dtype, buffer.bytes, offset * dtype.itemsize, strides)


def on_arrays(function: Kernel) -> Kernel:
    """A kernel gets the result that it must fill, and then the primitive's arguments."""

    def kernel(*args: Any) -> None:
        with np.errstate(all="ignore"):  # NaN and infinity are results like any other
            function(*[array(x) if isinstance(x, Tensor) else x for x in args])

    return kernel


def widened(x: Array) -> Array:
    """Half-precision operands are computed on in float32, and rounded once."""
    return x.astype(np.float32) if x.dtype.name in ("float16", "bfloat16") else x


# Pointwise primitives. Their operands have one dtype, and broadcast to the result.

POINTWISE: dict[str, Callable[..., Array]] = {
    "neg": np.negative,
    "abs": np.abs,
    "floor": np.floor,
    "round": np.rint,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "bitwise_not": np.invert,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "floor_divide": np.floor_divide,
    "fmod": np.fmod,
    "pow": np.power,
    "atan2": np.arctan2,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "eq": np.equal,
    "lt": np.less,
    "le": np.less_equal,
    "where": np.where,
}


def pointwise(function: Callable[..., Array]) -> Kernel:
    def kernel(out: Array, *operands: Array) -> None:
        out[...] = function(*map(widened, operands))

    return kernel


def convert(out: Array, x: Array, dtype: rushlight.dtype) -> None:
    out[...] = widened(x)


def bitcast(out: Array, x: Array, dtype: rushlight.dtype) -> None:
    out[...] = x.view(out.dtype)


def copy_(target: Array, source: Array) -> None:
    target[...] = source


def full(out: Array, size: tuple[int, ...], value: float, *options: Any) -> None:
    out[...] = value


def iota(out: Array, length: int, device: rushlight.device) -> None:
    out[...] = np.arange(length)


# Reductions and scans.

COMBINE = {"add": np.add, "mul": np.multiply, "maximum": np.maximum, "minimum": np.minimum}


def accumulator(x: Array) -> np.dtype[Any]:
    """NumPy sums some axes one term at a time, so floats need float64 to stay accurate."""
    return x.dtype if x.dtype.kind in "biu" else np.dtype(np.float64)


def reduction(how: str) -> Kernel:
    def kernel(out: Array, x: Array, dims: tuple[int, ...]) -> None:
        if x.size == 0:
            out[...] = COMBINE[how].identity or 0
        else:
            out[...] = COMBINE[how].reduce(widened(x), dims, accumulator(x), keepdims=True)

    return kernel


def scan(how: str) -> Kernel:
    def kernel(out: Array, x: Array, dims: tuple[int, ...]) -> None:
        out[...] = COMBINE[how].accumulate(widened(x), dims[0], accumulator(x)) if dims else x

    return kernel


# Indexing, sorting and matrix products. The core has checked that the indices are in range.


def coordinates(dim: int, index: Array) -> tuple[Array, ...]:
    """Each element of ``index`` points along ``dim``, from its own place in the others."""
    places: list[Array] = list(np.indices(index.shape, sparse=True))
    places[dim] = index
    return tuple(places)


def gather(out: Array, x: Array, dim: int, index: Array) -> None:
    out[...] = x[coordinates(dim, index)]


def scatter_(target: Array, dim: int, index: Array, source: Array, how: str | None) -> None:
    if how is None:
        target[coordinates(dim, index)] = source
    else:
        COMBINE[how].at(target, coordinates(dim, index), source)


def argsort(out: Array, x: Array) -> None:
    out[...] = np.argsort(widened(x), kind="stable")


def matmul(out: Array, left: Array, right: Array) -> None:
    out[...] = widened(left) @ widened(right)


KERNELS: dict[str, Kernel] = {
    **{name: pointwise(function) for name, function in POINTWISE.items()},
    "convert": convert,
    "bitcast": bitcast,
    "copy_": copy_,
    "full": full,
    "iota": iota,
    "sum": reduction("add"),
    "prod": reduction("mul"),
    "amax": reduction("maximum"),
    "amin": reduction("minimum"),
    "cumsum": scan("add"),
    "cumprod": scan("mul"),
    "gather": gather,
    "scatter_": scatter_,
    "argsort": argsort,
    "matmul": matmul,
}


@plugin.hookimpl
def rushlight_device() -> plugin.DeviceInfo:
    """Pass ``dtypes=`` as well if the device has fewer than all the real ones."""
    return plugin.DeviceInfo(api_version=1, runtime=Runtime())


@plugin.hookimpl
def rushlight_register(registry: plugin.Registry) -> None:
    """While kernels are missing, ``registry.cpu_fallback()`` runs their primitives on the CPU."""
    for name, function in KERNELS.items():
        registry.kernel(f"prims.{name}", on_arrays(function))
