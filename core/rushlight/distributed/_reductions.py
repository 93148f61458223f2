"""The reduction operators, and how each dtype is put so that MPI reduces it rightly."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.tensors import dtypes

Array = NDArray[Any]


class ReduceOp(enum.Enum):
    """How the ranks' elements are combined. ``AVG`` is for floats, and the bitwise ones are not."""

    SUM = "sum"
    AVG = "avg"
    PRODUCT = "prod"
    MIN = "min"
    MAX = "max"
    BAND = "band"
    BOR = "bor"
    BXOR = "bxor"


_BITWISE = (ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR)
_ON_BOOLS = {"sum": "bor", "max": "bor", "prod": "band", "min": "band"}


def check(name: str, op: ReduceOp, dtype: dtypes.dtype) -> None:
    if not isinstance(op, ReduceOp):
        raise TypeError(f"{name}: op must be a ReduceOp, got {type(op).__name__}")
    is_refused = op in _BITWISE if dtype._is_inexact else op is ReduceOp.AVG
    if is_refused or (dtype.is_complex and op not in (ReduceOp.SUM, ReduceOp.AVG)):
        raise ValueError(f"{name}: {op} cannot reduce {dtype}")


def _ordered(bits: Array) -> Array:
    """Between a float's bits and an integer that sorts as the float does, in either direction."""
    flipped: Array = bits ^ ((bits >> (8 * bits.itemsize - 1)) & np.iinfo(bits.dtype).max)
    return flipped


def reduced(
    mpi: Any, array: Array, op: ReduceOp, ranks: int, combine: Callable[[Array, Any], Array]
) -> Array:
    """``combine(numbers, MPI's operator)``, on numbers that stand for the array's.

    They are the array itself where MPI has its dtype. The result is still to be cast back.
    """
    if array.dtype == np.bool_:
        how = getattr(mpi, _ON_BOOLS.get(op.value, op.value).upper())
        return combine(array.view(np.uint8), how)
    how = getattr(mpi, "SUM" if op is ReduceOp.AVG else op.value.upper())
    if array.dtype.kind in "iu":
        return combine(array, how)
    wide = array.astype(np.float32) if array.itemsize < 4 else array
    if op in (ReduceOp.MIN, ReduceOp.MAX):  # in MPI, whether NaN wins differs between ranks
        keys = _ordered(wide.view(f"i{wide.itemsize}"))
        keys[np.isnan(wide)] = getattr(np.iinfo(keys.dtype), op.value)
        return _ordered(combine(keys, how)).view(wide.dtype)
    total = combine(wide, how)
    if op is ReduceOp.AVG:
        with np.errstate(all="ignore"):
            total /= ranks
    return total
