"""The pointwise primitives, as C++ expressions."""

from __future__ import annotations

import math
import struct

import rushlight
from rushlight import plugin

COMBINERS = {"add": "Add", "mul": "Mul", "maximum": "Maximum", "minimum": "Minimum"}

_SAME_NAME = "floor sqrt exp expm1 log log1p sin cos tanh erf erfc fmod pow atan2"
_C_MATH = {name: name for name in _SAME_NAME.split()} | {"round": "rint", "abs": "fabs"}
_FORMS = {
    **{name: f"{combiner}()({{0}}, {{1}})" for name, combiner in COMBINERS.items()},
    "neg": "-modular({0})",
    "abs": "{0} < 1 ? -modular({0}) : modular({0})",
    "sub": "modular({0}) - modular({1})",
    "div": "{0} / {1}",
    "floor_divide": "floor_divide({0}, {1})",
    "bitwise_not": "~{0}",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "shift_left": "modular({0}) << ({1} & {mask})",
    "shift_right": "{0} >> ({1} & {mask})",
    "eq": "{0} == {1}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
}


def type_of(dtype: rushlight.dtype) -> str:
    """The prelude's type for an element in memory."""
    return "boolean" if dtype is rushlight.bool else str(dtype).removeprefix("torch.")


def wide_type_of(dtype: rushlight.dtype) -> str:
    """The type that ``widen`` gives."""
    name = type_of(dtype)
    return {"boolean": "int32", "float16": "float32", "bfloat16": "float32"}.get(name, name)


def literal(number: float, dtype: rushlight.dtype) -> str:
    if not dtype.is_floating_point:
        return f"int64({int(number) % (1 << 64):#x}ULL)"
    if math.isfinite(number):
        return float(number).hex()
    return f"bitcast<float64>({struct.unpack('Q', struct.pack('d', number))[0]:#x}ULL)"


def identity(how: str, dtype: rushlight.dtype) -> str:
    """The value that a reduction starts from."""
    if how in ("add", "mul") or dtype is rushlight.bool:
        return literal(how in ("mul", "minimum"), dtype)
    if dtype.is_floating_point:
        return literal(-math.inf if how == "maximum" else math.inf, dtype)
    limits = rushlight.iinfo(dtype)
    return literal(limits.min if how == "maximum" else limits.max, dtype)


def _converted(x: str, source: rushlight.dtype, target: rushlight.dtype) -> str:
    if source.is_floating_point and not target.is_floating_point and target is not rushlight.bool:
        through = "int64" if target in (rushlight.int64, rushlight.uint8) else "int32"
        return f"truncated<{through}>({x})"
    return x


def expression(value: plugin.Value, operands: list[str]) -> str:
    """What to construct a pointwise value's type from, given its operands' names."""
    op, dtype, wide = value.op, value.dtype, [f"widen({operand})" for operand in operands]
    if op == "constant":
        return literal(bool(value.attribute) if dtype is rushlight.bool else value.attribute, dtype)
    if op == "convert":
        return _converted(wide[0], value.operands[0].dtype, dtype)
    if op == "bitcast":
        return f"bitcast<{type_of(dtype)}>({operands[0]})"
    if op == "where":
        return f"{wide[0]} ? {operands[1]} : {operands[2]}"
    if op == "bitwise_not" and dtype is rushlight.bool:
        return f"!{wide[0]}"
    if op in _C_MATH and dtype.is_floating_point:
        return f"{_C_MATH[op]}{'' if dtype is rushlight.float64 else 'f'}({', '.join(wide)})"
    return _FORMS[op].format(*wide, mask=8 * dtype.itemsize - 1)
