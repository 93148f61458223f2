"""The pointwise primitives, on scalars or vectors."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from rushlight_cpu_llvm import vmath
from rushlight_cpu_llvm.elements import COMPUTED, STORED, decode, encode
from rushlight_cpu_llvm.values import I32, I64, Type, Value

HALVES = ("float16", "bfloat16")


def rounded(x: Value, dtype: str) -> Value:
    """A half type is computed as float32, and must be cut back to what it can hold."""
    return decode(encode(x, dtype), dtype) if dtype in HALVES else x


def convert(x: Value, dtype: str) -> Value:
    target = COMPUTED[dtype]
    if x.type.kind == "float" and target.kind in ("signed", "unsigned"):
        # LLVM leaves an overflowing conversion undefined, so it must never see one.
        wide = I64 if target.bits == 64 or target.kind == "unsigned" else I32
        limit = 2.0 ** (wide.bits - 1)
        x = x.builder.select((x >= -limit) & (x < limit), x, -limit).to(wide)
    return rounded(x.to(target), dtype)


def bitcast(x: Value, source: str, target: str) -> Value:
    return decode(encode(x, source).bitcast(STORED[target]), target)


def _floor_divide(x: Value, y: Value) -> Value:
    b = x.builder
    if x.type.kind == "unsigned":
        return x // b.maximum(y, 1)
    # Hardware traps on a zero divisor, and on the least integer over -1.
    safe = b.select(y.eq(0) | y.eq(-1), 1, y)
    quotient = x // safe
    inexact = (quotient * safe).ne(x) & ((x ^ safe) < 0)
    return b.select(y.eq(-1), -x, quotient - inexact.to(x.type))


def _extreme(beats: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def pick(x: Value, y: Value) -> Value:
        best = x.builder.select(beats(x, y), x, y)
        return x.builder.select(x.ne(x), x, best) if x.type.kind == "float" else best

    return pick


OPERATIONS: dict[str, Callable[..., Value]] = {
    **vmath.FUNCTIONS,
    "neg": operator.neg,
    "abs": abs,
    "floor": lambda x: x.builder.intrinsic("floor", x),
    "round": lambda x: x.builder.intrinsic("roundeven", x),
    "sqrt": lambda x: x.builder.intrinsic("sqrt", x),
    "bitwise_not": operator.invert,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "floor_divide": _floor_divide,
    "maximum": _extreme(operator.gt),
    "minimum": _extreme(operator.lt),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "shift_left": lambda x, count: x << (count & x.type.bits - 1),
    "shift_right": lambda x, count: x >> (count & x.type.bits - 1),
    "eq": Value.eq,
    "lt": operator.lt,
    "le": operator.le,
}


def identity(how: str, type: Type) -> float:
    """The value that a reduction starts from."""
    if how in ("add", "mul"):
        return int(how == "mul")
    if type.kind == "float":
        least, greatest = -math.inf, math.inf
    else:
        least = -(1 << type.bits - 1) if type.kind == "signed" else 0
        greatest = least + (1 << type.bits) - 1
    return least if how == "maximum" else greatest
