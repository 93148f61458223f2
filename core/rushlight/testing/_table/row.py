"""The format of the operator table: rows, their samples, and the source of sample values."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import rushlight
from rushlight.tensors import devices, dtypes

#: A NumPy array, or whatever NumPy takes for one.
Array: TypeAlias = Any
DType: TypeAlias = dtypes.dtype
Reference = Callable[..., Any]

ALL = dtypes.REAL
NUMERIC = ALL[1:]
FLOATING = tuple([dtype for dtype in ALL if dtype.is_floating_point])
INTEGRAL = tuple([dtype for dtype in ALL if not dtype.is_floating_point])
INTEGER = INTEGRAL[1:]
COMPLEX = dtypes.COMPLEX  # a row is tried in these only if it names them
FEW = (dtypes.bool_, dtypes.float16, dtypes.float32)  # for a row that only moves elements
ONCE = (dtypes.float32,)  # for a row to which the dtype makes no difference

#: The default generator's seed at the start of every call.
SEED = 0x299F31D0_A4093822


class Tolerance(NamedTuple):
    """A float may be off by ``ulps * eps * (|expected| + floor)``. Other dtypes are exact.

    The half types are computed in float32, so they get a quarter of the ``ulps``, and at most 2.
    """

    ulps: float
    floor: float = 0
    signed_zeros: bool = False


EXACT = Tolerance(0, signed_zeros=True)
EQUAL = Tolerance(0)
CLOSE = Tolerance(4)
SUMMED = Tolerance(16, floor=1)  # where terms of about 1 may cancel


class Plain(NamedTuple):
    """An array argument that is to reach the operator as an array, not as a tensor."""

    array: Array


@dataclass(frozen=True)
class Sample:
    """The arguments of one call. Arrays stand for tensors, expanded ones if they are broadcast.

    Gradients are taken with respect to the positional tensors, so a keyword holds one constant.
    """

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    error: type[Exception] | tuple[type[Exception], ...] | None = None
    dtype: DType | None = None
    tolerance: Tolerance | None = None
    gradient: Array | None = None
    test: Callable[[Array], Any] | None = None
    needs_data: bool = False
    is_plain: bool = False

    def raises(self, error: type[Exception] | tuple[type[Exception], ...]) -> Sample:
        """The call is wrong, and must raise this."""
        return replace(self, error=error)

    def returns(self, dtype: DType) -> Sample:
        """The result has this dtype, whatever the reference gives."""
        return replace(self, dtype=dtype)

    def within(self, tolerance: Tolerance) -> Sample:
        """Use this tolerance in place of the row's."""
        return replace(self, tolerance=tolerance)

    def with_gradient(self, gradient: Array) -> Sample:
        """The gradient of the result's sum for the first tensor, where a convention decides it."""
        return replace(self, gradient=gradient)

    def satisfying(self, test: Callable[[Array], Any]) -> Sample:
        """Judge the result's values by this test, and only its shape and dtype by the reference."""
        return replace(self, test=test)

    def reading(self) -> Sample:
        """The shape or the error depends on values, so a device without data is spared the call."""
        return replace(self, needs_data=True)

    def plainly(self) -> Sample:
        """Make just this call, on contiguous tensors: its strides matter, or others cover them."""
        return replace(self, is_plain=True)


def call(*args: Any, **kwargs: Any) -> Sample:
    return Sample(args, kwargs)


_FLOAT_EDGES = (0, 1e-10, 1e-3, 0.5, 1, 1.5, 2.5, 3, 20, 80, 1000.5, math.inf)


class Make:
    """Makes the arrays for one row and dtype: the same ones on every run.

    ``thorough`` holds for the primitives and for float32. Otherwise a generator should leave out
    the samples that would only make a compiling device build more variants of one kernel.
    """

    def __init__(self, name: str, dtype: DType, device: devices.device, thorough: bool) -> None:
        self.dtype, self.device, self.thorough = dtype, device, thorough
        self.is_float, self.is_bool = dtype.is_floating_point, dtype is dtypes.bool_
        #: A Python number of the dtype's kind.
        self.number = 2.5 if dtype._is_inexact else True if self.is_bool else 3
        self._random = np.random.default_rng(zlib.crc32(name.encode()))

    def __call__(
        self, *shape: int, low: float = -3, high: float = 3, dtype: DType | None = None
    ) -> Array:
        """Values from ``low`` to ``high``, as far as the dtype has them."""
        dtype = dtype or self.dtype
        if dtype.is_complex:
            real, imag = self._random.uniform(low, high, (2, *shape))
            return self.of(real + 1j * imag, dtype)
        if dtype.is_floating_point:
            return self.of(self._random.uniform(low, high, shape), dtype)
        least = math.ceil(low if dtype.is_signed else max(low, 0))
        most = 1 if dtype is dtypes.bool_ else math.floor(high)
        return self.of(self._random.integers(min(least, most), most + 1, shape), dtype)

    def of(self, values: Any, dtype: DType | None = None) -> Array:
        """The given values. Integers wrap."""
        with np.errstate(all="ignore"):
            return np.array(values).astype((dtype or self.dtype)._numpy)

    def indices(self, size: int, *shape: int) -> Array:
        return self(*shape, low=0, high=size - 1, dtype=dtypes.int64)

    def mask(self, *shape: int) -> Array:
        return self(*shape, dtype=dtypes.bool_)

    def edges(self) -> Array:
        """Zeros of both signs, ties, the ends of the range, infinities and NaN."""
        if self.is_bool:
            return self.of([False, True, True])
        if self.is_float:
            limits = dtypes.finfo(self.dtype)
            sizes = np.array([*_FLOAT_EDGES, limits.tiny, limits.max])
            return self.of([*sizes, math.nan, *-sizes])
        bounds = dtypes.iinfo(self.dtype)
        ends = bounds.min, bounds.min + 1, bounds.max - 1, bounds.max
        return self.of([0, 1, 2, 3, 7, 100, -1, -2, -7, bounds.bits - 1, bounds.bits, *ends])


Samples = Iterable[Sample]
Generator = Callable[[Make], Samples]


class Row:
    """One operator, with all its overloads and forms.

    ``name`` is a function of ``rushlight``, a member of ``Tensor``, an ``aten`` operator,
    ``nn.functional.<name>`` or ``prims.<name>``. The first sample should be small and ordinary: all
    forms are tried on it.

    ``reference`` gets a sample's arguments, less the ``device`` keyword, with floats as float64
    or complex128. Such a result stands for the dtype that the call names, or else that its floats
    promote to, and the kit rounds it. Masked elements may have any value.

    Dtypes outside ``accepts`` must be refused, and those outside ``dtypes`` are not tried. With
    ``view``, the result shares memory with the first argument if the reference's does; None
    leaves that open. With ``writes``, the default for a name such as ``fill_``, the reference
    returns the new values of the leading arguments. ``needs_data`` is as ``Sample.reading``.
    """

    def __init__(
        self,
        name: str,
        reference: Reference,
        *generators: Generator,
        accepts: tuple[DType, ...] = (*ALL, *COMPLEX),
        dtypes: tuple[DType, ...] = ALL,
        tolerance: Tolerance = EXACT,
        view: bool | None = False,
        writes: bool = False,
        differentiable: bool = True,
        needs_data: bool = False,
    ) -> None:
        self.name, self.reference, self.generators = name, reference, generators
        self.accepts, self.dtypes, self.tolerance = accepts, dtypes, tolerance
        self.view, self.needs_data = view, needs_data
        self.is_primitive = name.startswith("prims.")
        self.writes = writes or (name.endswith("_") and not name.endswith("__") and view is False)
        self.differentiable = differentiable and not self.is_primitive

    def __repr__(self) -> str:
        return f"<Row {self.name}>"

    @property
    def path(self) -> str:
        """Where the operator is found, from ``rushlight``."""
        if self.is_primitive:
            return f"ops.{self.name}"
        if "." in self.name:
            return self.name
        found = getattr(rushlight, self.name, None)
        if callable(found) and not self.name.startswith("_"):
            return self.name
        if (member := getattr(rushlight.Tensor, self.name, None)) is not None:
            return f"Tensor.{self.name}" + ".fget" * isinstance(member, property)
        return f"ops.aten.{self.name}"

    def samples(self, make: Make) -> Iterator[Sample]:
        for generator in self.generators:
            yield from generator(make)
