"""What a call should give, by the row's reference, and whether the device's result is that."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rushlight.tensors import devices, dtypes, host
from rushlight.tensors.tensor import Tensor
from rushlight.testing._table.row import Array, DType, Plain, Row, Sample, Tolerance
from rushlight.testing.conformance._operands import (
    download,
    instances,
    is_float,
    substitute,
    widened,
)


class Bound(NamedTuple):
    """A float may be off by ``atol + rtol * |expected|``."""

    rtol: float = 0
    atol: float = 0
    signed_zeros: bool = False


class Mismatch(AssertionError):
    """A wrong result. ``assertion`` is a line of code that shows it, given ``result``."""

    def __init__(self, message: str, assertion: str = "") -> None:
        super().__init__(message)
        self.assertion = assertion


def evaluate(row: Row, args: Any, kwargs: dict[str, Any]) -> Any:
    """The reference's result. If it is of arrays, it is a tuple of them, however many."""
    kwargs = {name: value for name, value in kwargs.items() if name != "device"}
    args, kwargs = substitute((args, kwargs), Plain, lambda plain: plain.array)
    result = row.reference(*args, **kwargs)
    parts = result if isinstance(result, tuple) else (result,)
    if all(isinstance(part, (np.ndarray, np.generic)) for part in parts):
        return tuple([np.asanyarray(part) for part in parts])
    return Plain(result)


def result_dtype(sample: Sample, expected: Array) -> DType:
    """Only float64 is in doubt, since the reference computes all floats in it."""
    if sample.dtype is not None:
        return sample.dtype
    if expected.dtype == np.complex128:
        return result_dtype(sample, expected.real).to_complex()
    if expected.dtype != np.float64:
        return host.dtype_of(expected)
    arguments = sample.args, sample.kwargs
    floats = [x for x in instances(arguments, np.ndarray) if is_float(x)]
    named = [dtype for dtype in instances(arguments, DType) if dtype._is_inexact]
    found = {
        x.to_real() for x in named or map(host.dtype_of, [x for x in floats if x.ndim] or floats)
    }
    if len(found) == 1:
        return found.pop()
    return dtypes.float64 if dtypes.float64 in found else dtypes.float32


def bound(tolerance: Tolerance, dtype: DType) -> Bound:
    if not dtype._is_inexact or not tolerance.ulps:
        return Bound(signed_zeros=tolerance.signed_zeros)
    limits = dtypes.finfo(dtype)
    rtol = limits.eps * (min(tolerance.ulps / 4, 2) if limits.bits == 16 else tolerance.ulps)
    # Hardware may flush what is subnormal in float32, and no subnormal of float16 is.
    least = limits.tiny * limits.eps if dtype is dtypes.float16 else limits.tiny
    return Bound(rtol, rtol * tolerance.floor + least)


def compare_description(
    subject: str, got: Any, shape: tuple[int, ...], dtype: DType, device: devices.device
) -> None:
    if not isinstance(got, Tensor):
        raise Mismatch(f"{subject} is a {type(got).__name__}, not a tensor")
    for name, have, want in (
        ("shape", tuple(got.shape), shape),
        ("dtype", got.dtype, dtype),
        ("device", got.device, device),
    ):
        if have != want:
            raise Mismatch(f"{subject} has {name} {have}, not {want}")


def compare_values(subject: str, tensor: Tensor, expected: Array, allowed: Bound) -> None:
    got, ignored = download(tensor), np.ma.getmaskarray(expected)
    want = np.ma.getdata(expected).astype(got.dtype)
    if is_float(got):
        got, want = widened(got), widened(want)
        near = np.isfinite(want) & (abs(got - want) <= allowed.atol + allowed.rtol * abs(want))
        right = near | (got == want)
        if allowed.signed_zeros:
            right &= np.signbit(got.real) == np.signbit(want.real)
        right |= np.isnan(got) & np.isnan(want)
    else:
        right = got == want
    if len(wrong := np.argwhere(~(right | ignored))):
        index = tuple(wrong[0].tolist())
        have, value = got[index].item(), want[index].item()
        element = f"{subject}.tolist()" + "".join(f"[{n}]" for n in index)
        assertion = f"np.testing.assert_equal({element}, {value})"
        if allowed.rtol:
            margin = f"rtol={allowed.rtol:.2g}, atol={allowed.atol:.2g}"
            assertion = f"np.testing.assert_allclose({element}, {value}, {margin})"
        raise Mismatch(f"{subject}{list(index) or ''} is {have}, not {value}", assertion)


def compare_plain(got: Any, expected: Any) -> None:
    """Compare Python values by their text, which tells 1 from 1.0, and has NaN equal to itself."""
    if isinstance(got, np.ndarray):
        got = got.tolist()
    if repr(tuple(got) if isinstance(got, tuple) else got) != repr(expected):
        assertion = f"assert repr(result) == {repr(expected)!r}"
        raise Mismatch(f"result is {got!r}, not {expected!r}", assertion)
