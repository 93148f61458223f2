"""The algorithms: reduce the argument, evaluate a polynomial, and undo the reduction.

Where a function has two pieces, every lane computes both and selects one. No float is converted to
an integer, which would be poison for NaN, and clamps put the constant first so that NaN passes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from rushlight_cpu_llvm.builder import Variable
from rushlight_cpu_llvm.values import F32, F64, I32, Value
from rushlight_cpu_llvm.vmath.constants import DOUBLE, FORMATS, SCALED_ERFC, SINGLE, Format

# Beyond this, the terms of ``Format.half_pi`` no longer reduce an angle accurately.
_LARGEST_ANGLE = 2.0**20

# Exponentials


def exp(x: Value) -> Value:
    b = x.builder
    lowest, highest = _format(x).exp_range
    # Underflow is slow on many processors, and a masked softmax is full of such lanes.
    vanishes = x < lowest
    n, fraction = _split_exp(b.select(vanishes, 0.0, _at_most(x, highest)))
    return b.select(vanishes, 0.0, _scale(fraction + 1.0, n))


def softmax_exp(x: Value) -> Value:
    """A quicker ``exp`` for what should be at most 0. It stops at 1, and gives no subnormals."""
    b = x.builder
    vanishes = x < (1.5 - _format(x).bias) * math.log(2)
    n, fraction = _split_exp(b.select(vanishes, 0.0, _at_most(x, 0.0)))
    power = _power_of_two(n, x)
    return b.select(vanishes, 0.0, b.multiply_add(power, fraction, power))


def expm1(x: Value) -> Value:
    b, format = x.builder, _format(x)
    # The result is -1 long before this lower limit, which keeps the power of two normal.
    n, fraction = _split_exp(_at_least(_at_most(x, format.exp_range[1]), -64.0))
    # Work on half the result, since 2^n can overflow when the result does not.
    half_power = _power_of_two(n - 1, x)
    half = b.multiply_add(half_power, fraction, half_power - 0.5)
    # Halving would cost a subnormal its last bit, and the sum would cost zero its sign.
    return b.select(abs(x) < 2.0**-64, x, half + half)


def tanh(x: Value) -> Value:
    b, format = x.builder, _format(x)
    size = _at_most(abs(x), format.tanh_limit)
    square = size * size
    near = b.multiply_add(size * square, _polynomial(square, format.tanh), size)
    n, fraction = _split_exp(size + size)
    power = _power_of_two(n, x)
    far = 1.0 - 2.0 / b.multiply_add(power, fraction, power + 1.0)
    return _flip_sign(b.select(size < 0.625, near, far), _bits(x))


def erf(x: Value) -> Value:
    b, format = x.builder, _format(x)
    size = _at_most(abs(x), format.erf_limit)
    near = b.multiply_add(size, _polynomial(size * size, format.erf), size)
    # The fourth root of erfc decays gently enough for a polynomial, which saves an exponential.
    fourth_root = _polynomial(size - 1.0, format.erfc_root)
    root = fourth_root * fourth_root
    far = b.multiply_add(-root, root, 1.0)
    return _flip_sign(b.select(size < 1.0, near, far), _bits(x))


def erfc(x: Value) -> Value:
    if x.type.bits == 64:
        return _call_c("erfc", x)
    # The tail magnifies any error in the square, which is exact in float64.
    size = _at_most(abs(x), 10.5).to(F64)
    t = 2.0 / (size + 2.0)
    tail = (_rough_exp(-size * size) * t * _polynomial(t, SCALED_ERFC)).to(F32)
    return x.builder.select(x < 0.0, 2.0 - tail, tail)


def _split_exp(x: Value, coefficients: Sequence[float] = ()) -> tuple[Value, Value]:
    """``n`` and ``fraction`` with ``exp(x) = 2^n (1 + fraction)``.

    The low bits of ``n`` hold it with the exponent's bias added; its high bits mean nothing.
    """
    b, format = x.builder, _format(x)
    multiple, n = _round_product(x, 1 / math.log(2), format.bias)
    r = _subtract_multiple(x, multiple, format.ln2)
    return n, b.multiply_add(r * r, _polynomial(r, coefficients or format.exp), r)


def _rough_exp(x: Value) -> Value:
    """The exponential of a float64 within +-700, as accurate as a float32 result needs."""
    n, fraction = _split_exp(x, SINGLE.exp)
    return _power_of_two(n, x) * (fraction + 1.0)


def _power_of_two(n: Value, like: Value) -> Value:
    """``2^n`` for a biased ``n``, if that is a normal number."""
    return (n << _format(like).fraction_bits).bitcast(like.type)


def _scale(x: Value, n: Value) -> Value:
    """``x 2^n`` for a biased ``n``, in two steps so that it can overflow or be subnormal."""
    twice_biased = n + _format(x).bias
    half = twice_biased >> 1
    return x * _power_of_two(half, x) * _power_of_two(twice_biased - half, x)


# Logarithms and powers


def log(x: Value) -> Value:
    b, format = x.builder, _format(x)
    subnormal = x < 2.0 ** (1 - format.bias)
    exponent, mantissa = _split_exponent(b.select(subnormal, x * 2.0**format.fraction_bits, x))
    exponent = b.select(subnormal, exponent - format.fraction_bits, exponent)
    return _with_log_limits(x, _log_of_parts(exponent, mantissa))


def log1p(x: Value) -> Value:
    total = x + 1.0
    # log(total + lost) is log(total) + lost / total, to well within the last place.
    lost = x - (total - 1.0)
    result = _log_of_parts(*_split_exponent(total), correction=lost / total)
    return x.builder.select(x.eq(0.0), x, _with_log_limits(total, result))


def pow(x: Value, y: Value) -> Value:
    if x.type.bits == 64:
        return _call_c("pow", x, y)
    b = x.builder
    # float64 has the spare digits that exp(y log x) needs, and it holds every float32 as a normal
    # number. The error before the last rounding is so small that exact results come out exact.
    size = abs(x)
    logarithm = _with_log_limits(size.to(F64), _log_of_parts(*_split_exponent(size.to(F64))))
    result = _rough_exp(_at_least(_at_most(y.to(F64) * logarithm, 128.0), -128.0)).to(F32)

    whole = b.intrinsic("trunc", y)
    integral, half = whole.eq(y), whole * 0.5
    odd = integral & b.intrinsic("trunc", half).ne(half)
    result = b.select(odd, _flip_sign(result, _bits(x)), result)
    result = b.select((x < 0.0) & (x > -math.inf) & ~integral, math.nan, result)
    # These are the cases where the exponent was zero times infinity, or times NaN.
    return b.select(y.eq(0.0) | x.eq(1.0) | (size.eq(1.0) & abs(y).eq(math.inf)), 1.0, result)


def _split_exponent(x: Value) -> tuple[Value, Value]:
    """``exponent`` and ``mantissa`` of a normal number, the latter from sqrt(1/2) to sqrt(2)."""
    format = _format(x)
    least_mantissa = _bits(x.builder.constant(math.sqrt(0.5), x.type))
    offset = _bits(x) - least_mantissa
    mantissa = (offset & ((1 << format.fraction_bits) - 1)) + least_mantissa
    # Only AVX-512 among the x86 targets converts vectors of 64-bit integers.
    exponent = (offset >> format.fraction_bits).to(I32)
    return exponent.to(x.type), mantissa.bitcast(x.type)


def _log_of_parts(exponent: Value, mantissa: Value, correction: Value | None = None) -> Value:
    """``log(2^exponent mantissa) + correction``, summed from the smallest term up."""
    b, format = mantissa.builder, _format(mantissa)
    high, low = format.ln2
    # log(1 + f) = 2 atanh(s) = 2 s + s^3 P(s^2). Since 2 s = f - s f, the leading term can be f,
    # which is exact.
    f = mantissa - 1.0
    s = f / (mantissa + 1.0)
    square = s * s
    slope = b.multiply_add(square, _polynomial(square, format.log), -f)
    small = exponent * low if correction is None else b.multiply_add(exponent, low, correction)
    return b.multiply_add(exponent, high, b.multiply_add(s, slope, small) + f)


def _with_log_limits(x: Value, logarithm: Value) -> Value:
    """``logarithm`` where ``x`` is positive and finite, and C's ``log(x)`` elsewhere."""
    b = x.builder
    logarithm = b.select(x.eq(0.0), -math.inf, b.select(x < math.inf, logarithm, x))
    return b.select(x < 0.0, math.nan, logarithm)


# Trigonometry and remainders


def sin(x: Value) -> Value:
    return _with_large_angles("sin", x, _flip_sign(_sine(abs(x), quarter_turns=0), _bits(x)))


def cos(x: Value) -> Value:
    return _with_large_angles("cos", x, _sine(abs(x), quarter_turns=1))


def atan2(y: Value, x: Value) -> Value:
    return _call_c("atan2", y, x)


def fmod(x: Value, y: Value) -> Value:
    return _call_c("fmod", x, y)


def _sine(x: Value, quarter_turns: int) -> Value:
    """``sin(x + quarter_turns pi / 2)``, for ``x`` up to ``_LARGEST_ANGLE``."""
    b, format = x.builder, _format(x)
    multiple, quadrant = _round_product(x, 2 / math.pi, quarter_turns)
    if b.target.has_fma:
        r = _subtract_multiple(x, multiple, format.half_pi)
    else:
        r = _subtract_multiple(x.to(F64), multiple.to(F64), DOUBLE.half_pi).to(x.type)
    square = r * r
    sine = b.multiply_add(r * square, _polynomial(square, format.sin), r)
    cosine = b.multiply_add(square, _polynomial(square, format.cos), 1.0)
    odd = (quadrant << (x.type.bits - 1)) < 0
    return _flip_sign(b.select(odd, cosine, sine), quadrant << (x.type.bits - 2))


def _with_large_angles(name: str, x: Value, usual: Value) -> Value:
    b = x.builder
    large, result = abs(x) > _LARGEST_ANGLE, Variable(usual)
    with b.when(large.any(), likely=False):
        # The other lanes keep their own result, which may differ from C's in the last place.
        result.set(b.select(large, _call_c(name, x), usual))
    return result.get()


# Shared steps


def _call_c(name: str, *operands: Value) -> Value:
    """Apply a function of the C library to each lane, in float64."""
    b, type = operands[0].builder, operands[0].type
    if type.lanes == 1:
        return b.call(name, F64, *(operand.to(F64) for operand in operands)).to(type)
    arrays = [b.array(type.vector(1), type.lanes) for _ in operands]
    for array, operand in zip(arrays, operands, strict=True):
        array.store(operand)
    with b.loop(0, type.lanes) as lane:
        arrays[0][lane] = _call_c(name, *(array[lane] for array in arrays))
    return arrays[0].load(type.lanes)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    if len(coefficients) <= 5:
        return _horner(x, coefficients)
    # A long chain of multiply-adds waits on its own latency, so run two side by side. The first
    # two terms, whose rounding matters most, stay in Horner's order.
    b, square = x.builder, x * x
    even, odd = _horner(square, coefficients[2::2]), _horner(square, coefficients[3::2])
    rest = b.multiply_add(x, odd, even)
    return b.multiply_add(x, b.multiply_add(x, rest, coefficients[1]), coefficients[0])


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    total: Value | float = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = x.builder.multiply_add(x, total, coefficient)
    return x.builder.wrap(total, x.type)


def _round_product(x: Value, factor: float, offset: int) -> tuple[Value, Value]:
    """``round(x factor)``: as a float, and plus ``offset`` in the low bits of an integer."""
    # The last place of a number this large is worth 1, so adding it rounds.
    shifter = 1.5 * 2.0 ** _format(x).fraction_bits + offset
    shifted = x.builder.multiply_add(x, factor, shifter)
    return shifted - shifter, _bits(shifted)


def _subtract_multiple(x: Value, multiple: Value, terms: Sequence[float]) -> Value:
    """``x - multiple sum(terms)``. The leading terms cancel exactly, so no digits are lost."""
    for term in terms:
        x = x.builder.multiply_add(multiple, -term, x)
    return x


def _flip_sign(x: Value, bits: Value) -> Value:
    """Negate the lanes where the top bit of ``bits`` is set."""
    return (_bits(x) ^ (bits & (1 << (x.type.bits - 1)))).bitcast(x.type)


def _at_most(x: Value, limit: float) -> Value:
    return x.builder.minimum(x.builder.constant(limit, x.type), x)


def _at_least(x: Value, limit: float) -> Value:
    return x.builder.maximum(x.builder.constant(limit, x.type), x)


def _bits(x: Value) -> Value:
    return x.bitcast(_format(x).integer)


def _format(x: Value) -> Format:
    return FORMATS[x.type.bits]
