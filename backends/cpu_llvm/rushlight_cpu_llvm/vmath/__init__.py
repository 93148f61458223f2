"""Elementary functions of float32 and float64 values, at any number of lanes.

They follow C over the whole range: NaN, infinities, signed zeros and subnormals. A lane's result
depends on neither its neighbours nor their number.
"""

from __future__ import annotations

from collections.abc import Callable

from rushlight_cpu_llvm.values import Value
from rushlight_cpu_llvm.vmath.functions import (
    atan2,
    cos,
    erf,
    erfc,
    exp,
    expm1,
    fmod,
    log,
    log1p,
    pow,
    sin,
    softmax_exp,
    tanh,
)

FUNCTIONS: dict[str, Callable[..., Value]] = {
    function.__name__: function
    for function in (exp, expm1, log, log1p, tanh, erf, erfc, sin, cos, pow, atan2, fmod)
}

__all__ = [
    "FUNCTIONS", "atan2", "cos", "erf", "erfc", "exp", "expm1", "fmod", "log", "log1p", "pow",
    "sin", "softmax_exp", "tanh",
]  # fmt: skip
