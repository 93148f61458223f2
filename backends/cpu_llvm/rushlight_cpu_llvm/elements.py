"""How each dtype's elements lie in memory, and how they are converted to one another.

The half types are only ever stored: they travel as 16 bits, and are computed on as float32.
"""

from __future__ import annotations

from rushlight_cpu_llvm.values import BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, Value

STORED = {
    "bool": U8,
    "uint8": U8,
    "int8": I8,
    "int16": I16,
    "int32": I32,
    "int64": I64,
    "float16": U16,
    "bfloat16": U16,
    "float32": F32,
    "float64": F64,
}
COMPUTED = STORED | {"bool": BOOL, "float16": F32, "bfloat16": F32}


def name_of(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def decode(stored: Value, dtype: str) -> Value:
    """A value as it was loaded, in the type that is computed on. Nothing is lost."""
    if dtype == "bfloat16":
        return (stored.to(U32) << 16).bitcast(F32)
    if dtype == "float16":
        if stored.builder.target.has_half_conversion:
            return stored.bitcast(F16).to(F32)
        return _widen_float16(stored.to(U32))
    return stored.to(COMPUTED[dtype])


def encode(value: Value, dtype: str) -> Value:
    """The inverse of ``decode``, rounding to the nearest and to even."""
    b = value.builder
    if dtype == "bfloat16":
        bits = value.bitcast(U32)
        rounded = bits + 0x7FFF + ((bits >> 16) & 1)
        # A NaN keeps its bits, for bitcast's sake, unless it would be cut down to an infinity.
        nan = b.select((bits & 0x7F0000).eq(0), 0x7FC00000, bits)
        return (b.select(value.ne(value), nan, rounded) >> 16).to(U16)
    if dtype == "float16":
        if b.target.has_half_conversion:
            return value.to(F16).bitcast(U16)
        return _narrow_float16(value).to(U16)
    return value.to(STORED[dtype])


def _widen_float16(bits: Value) -> Value:
    # Multiplying rebiases the exponent, and normalises subnormals on the way.
    shifted = (bits & 0x7FFF) << 13
    finite = (shifted.bitcast(F32) * 2.0**112).bitcast(U32)
    magnitude = bits.builder.select(shifted >= 0x7C00 << 13, shifted | 0x7F800000, finite)
    return (magnitude | (bits & 0x8000) << 16).bitcast(F32)


def _narrow_float16(value: Value) -> Value:
    b, size = value.builder, abs(value)
    bits = size.bitcast(U32)
    normal = (bits - (112 << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13
    # Adding one half leaves a subnormal's ten bits, rounded, at the bottom of the sum.
    subnormal = (size + 0.5).bitcast(U32) - 0x3F000000
    finite = b.select(size < 2.0**-14, subnormal, b.minimum(normal, 0x7C00))
    nan = (bits >> 13) & 0x3FF | 0x7E00  # quiet, with its payload, as the hardware leaves it
    return b.select(size.ne(size), nan, finite) | (value.bitcast(U32) >> 16) & 0x8000
