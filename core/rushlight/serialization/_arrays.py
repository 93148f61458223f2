"""The steps by which a pickle may build NumPy arrays and scalars of plain numbers.

NumPy's own functions would also build arrays of objects, from pointers that the file supplies.
"""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

_reconstruct, _scalar = np.empty(0).__reduce__()[0], np.float32().__reduce__()[0]
_frombuffer = np.empty(0).__reduce_ex__(5)[0]

GLOBALS: dict[str, Any] = {"numpy.ndarray": np.ndarray, "numpy.dtype": np.dtype}
for _core in ("numpy._core", "numpy.core"):  # the second is NumPy 1's
    GLOBALS[f"{_core}.multiarray._reconstruct"] = _reconstruct
    GLOBALS[f"{_core}.multiarray.scalar"] = _scalar
    GLOBALS[f"{_core}.numeric._frombuffer"] = _frombuffer


def _fills(data: Any, dtype: Any, shape: Any) -> bool:
    return (
        type(data) in (bytes, bytearray)
        and isinstance(dtype, np.dtype)
        and dtype.kind in "biufc"
        and type(shape) is tuple
        and len(shape) <= 64
        and all(type(size) is int and 0 <= size < 1 << 63 for size in shape)
        and math.prod(shape) * dtype.itemsize == len(data)
    )


def may_call(function: Any, args: tuple[Any, ...]) -> bool:
    match args:
        case (str(code), False | 0, True | 1) if function is np.dtype:
            return re.fullmatch(r"[biufc]\d{1,2}", code) is not None
        case (kind, (0,), b"b") if function is _reconstruct:
            return kind is np.ndarray
        case (dtype, bytes(data)) if function is _scalar:
            return _fills(data, dtype, ())
        case (data, dtype, shape, "C" | "F") if function is _frombuffer:
            return _fills(data, dtype, shape)
        case (data, dtype, shape, "K", tuple(axes)) if function is _frombuffer:
            return _fills(data, dtype, shape) and all(type(axis) is int for axis in axes)
    return False


def may_build(target: Any, state: Any) -> bool:
    match state:
        case (3, "<" | ">" | "|", None, None, None, -1, -1, 0) if isinstance(target, np.dtype):
            return target.kind in "biufc" and not target.isbuiltin  # those are shared
        case (1, shape, dtype, bool(), bytes(data)) if type(target) is np.ndarray:
            return target.size == 0 and target.base is None and _fills(data, dtype, shape)
    return False
