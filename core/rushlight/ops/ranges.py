"""Making evenly spaced numbers, and patterns of indices."""

from __future__ import annotations

from rushlight.autograd._derivative import CONSTANT
from rushlight.dispatch.backend import complex_dtype_in
from rushlight.ops import prims
from rushlight.ops._declare import composite
from rushlight.ops._families import pointwise
from rushlight.ops._promotion import fit
from rushlight.ops.arithmetic import where
from rushlight.ops.complex_parts import join
from rushlight.ops.creation import OPTIONS, Device, DType, arange, empty, widest_float
from rushlight.ops.joining import stack
from rushlight.ops.repeating import runs
from rushlight.tensors import dtypes
from rushlight.tensors.tensor import Tensor

Bound = Tensor | float


@pointwise(
    "_spaced_(Tensor(a!) self, Scalar start, Scalar end, Scalar step, SymInt last) -> Tensor(a!)"
)
def _spaced_(self: Tensor, start: Tensor, end: Tensor, step: Tensor, last: Tensor) -> Tensor:
    """Each half counts from its own end, so that both ends are exact."""
    at = prims.position(self, None)
    rising, falling = start + step * at.to(self.dtype), end - step * (last - at).to(self.dtype)
    return where(at + at < last, rising, falling)


def _number(name: str, bound: Bound) -> float:
    if not isinstance(bound, Tensor):
        return bound
    if bound.ndim:
        raise RuntimeError(f"{name}: start and end must be 0-dim, got shape {bound._impl.shape}")
    return 0 if bound.is_meta else bound.item()


def _spaced_dtype(name: str, start: Bound, end: Bound, dtype: DType) -> dtypes.dtype:
    if not complex_dtype_in((start, end)):
        return dtype or dtypes.get_default_dtype()
    if dtype is not None and not dtype.is_complex:
        raise RuntimeError(f"{name}: complex bounds need a complex dtype, got {dtype}")
    return dtype or dtypes.of_python_type(complex)


def _evenly(
    name: str, start: float, end: float, steps: int, dtype: dtypes.dtype, device: Device
) -> Tensor:
    """The numbers in the device's widest float, for the caller to round to ``dtype``."""
    if steps < 0:
        raise RuntimeError(f"{name}: the number of steps must not be negative, got {steps}")
    if dtype is dtypes.bool_ and steps > 1:
        raise NotImplementedError(f"{name}: not implemented for {dtype}")
    if dtype.is_complex:
        real = _evenly(name, start.real, end.real, steps, dtype.to_real(), device)
        return join(real, _evenly(name, start.imag, end.imag, steps, dtype.to_real(), device))
    result = empty.call((steps,), dtype=widest_float(device), device=device)
    if steps < 2:
        return result.fill_(start)
    step = (end - start) / (steps - 1)
    return _spaced_.call(result, float(start), float(end), step, steps - 1)


@composite(
    f"linspace(Tensor start, Tensor end, int steps, {OPTIONS}) -> Tensor",
    numbers=("start", "end"),
    derivative=CONSTANT,
)
def linspace(start: Bound, end: Bound, steps: int, dtype: DType, device: Device) -> Tensor:
    """``steps`` evenly spaced numbers from ``start`` to ``end``, both included."""
    dtype = _spaced_dtype("linspace", start, end, dtype)
    first, last = _number("linspace", start), _number("linspace", end)
    if not dtype._is_inexact:  # the bounds are truncated first
        first, last = fit("linspace", first, dtype), fit("linspace", last, dtype)
    return _evenly("linspace", first, last, steps, dtype, device).to(dtype)


@composite(
    f"logspace(Tensor start, Tensor end, int steps, float base=10.0, {OPTIONS}) -> Tensor",
    numbers=("start", "end"),
    derivative=CONSTANT,
)
def logspace(
    start: Bound, end: Bound, steps: int, base: float, dtype: DType, device: Device
) -> Tensor:
    """``base`` to the power of each number of ``linspace(start, end, steps)``."""
    dtype = _spaced_dtype("logspace", start, end, dtype)
    first, last = _number("logspace", start), _number("logspace", end)
    if not dtype._is_inexact and steps > 1:
        first, last = int(first), int(last)
    return (base ** _evenly("logspace", first, last, steps, dtype, device)).to(dtype)


linspace.crosses_devices = logspace.crosses_devices = True


def _lower_count(row: int, col: int, offset: int) -> int:
    """The number of elements of a matrix on or below a diagonal."""

    def staircase(height: int) -> int:  # rows of 1, 2, 3 and so on, cut off at col
        rising = min(max(height, 0), col)
        return rising * (rising + 1) // 2 + max(height - col, 0) * col

    return staircase(row + offset) - staircase(offset)


def _triangle_indices(name: str, is_lower: bool) -> None:
    def indices(row: int, col: int, offset: int, dtype: DType, device: Device) -> Tensor:
        if min(row, col) < 0:
            raise RuntimeError(f"{name}: row and col must not be negative, got {row} and {col}")
        if is_lower:
            first, total = min(max(-offset, 0), row), _lower_count(row, col, offset)
        else:
            first, total = 0, row * col - _lower_count(row, col, offset - 1)
        # Only the rows that have an element: any others come before or after them.
        count = row - first if is_lower else min(max(col - offset, 0), row)
        edge = arange(count if total else 0, device=device) + (first + offset + is_lower)
        edge = edge.clamp(0, col)
        run, place = runs(edge if is_lower else col - edge, total)
        columns = place if is_lower else place + edge.index_select(0, run)
        return stack([run + first, columns]).to(dtype or dtypes.int64)

    kept = name.removesuffix("_indices")
    indices.__doc__ = (
        f"The rows, and under them the columns, of the elements that ``{kept}`` keeps."
    )
    composite(f"{name}(int row, int col, int offset=0, {OPTIONS}) -> Tensor")(indices)


_triangle_indices("tril_indices", is_lower=True)
_triangle_indices("triu_indices", is_lower=False)
