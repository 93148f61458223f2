"""Random tensors.

An element's bits are Philox 4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3")
of its position and the draw's number, keyed by the seed. That is plain integer tensor code, so it
fuses, runs in parallel, and gives the same stream on every device and for any strides.
"""

from __future__ import annotations

import math

from rushlight.autograd._derivative import CONSTANT, Derivative
from rushlight.dispatch.operator import Operator
from rushlight.dispatch.schema import CONVERTERS, instance_of
from rushlight.ops import prims
from rushlight.ops._declare import composite
from rushlight.ops._families import pointwise
from rushlight.ops._promotion import FLOATING, NONE, fit
from rushlight.ops.arithmetic import where, zero_gradient
from rushlight.ops.complex_parts import view_as_real
from rushlight.ops.creation import LIKE_OPTIONS, OPTIONS, Device, DType, Format, empty, empty_like
from rushlight.random import Generator, default_generator
from rushlight.tensors import dtypes
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.wrappers import anywhere

CONVERTERS["Generator"] = instance_of(Generator)

Source = Generator | None
_WORD = 0xFFFFFFFF
_HALF = 1 << 63  # of the range of int64
_STREAM = "SymInt seed, SymInt draw"
GENERATOR = "Generator? generator=None"
_OVERWRITES = Derivative(self=zero_gradient)
PRECISION = {dtypes.bfloat16: 8, dtypes.float16: 11, dtypes.float32: 24, dtypes.float64: 53}


def philox(position: Tensor, draw: Tensor, seed: Tensor) -> list[Tensor]:
    """Four words of 32 random bits, each in an int64, from three int64 tensors."""
    a, b, c, d = position & _WORD, position >> 32, draw & _WORD, draw >> 32
    low_key, high_key = seed, seed >> 32
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, c = (second >> 32 ^ b ^ low_key) & _WORD, (first >> 32 ^ d ^ high_key) & _WORD
        b, d = second, first
        low_key, high_key = low_key + 0x9E3779B9, high_key + 0xBB67AE85
    return [a, b & _WORD, c, d & _WORD]


def _words(like: Tensor, seed: Tensor, draw: Tensor) -> list[Tensor]:
    return philox(prims.position(like, None), draw, seed)


def _unit(high: Tensor, low: Tensor, dtype: dtypes.dtype, bits: int | None = None) -> Tensor:
    """A number in [0, 1) with that many random bits, from two words."""
    bits = bits or PRECISION[dtype]
    whole = (high >> 32 - bits).int() if bits < 32 else high << bits - 32 | low >> 64 - bits
    return whole.to(dtype) * 2.0**-bits


def _draw(generator: Source, target: Tensor) -> tuple[int, int]:
    """A tensor with no data takes nothing from the stream, so building on meta shifts no draw."""
    return (0, 0) if target.is_meta else (generator or default_generator)._draw()


def require(name: str, self: Tensor, holds: bool = True, requirement: str = "") -> None:
    if not self.is_floating_point():
        raise NotImplementedError(f"{name}: not implemented for {self.dtype}")
    if not holds:
        raise RuntimeError(f"{name}: {requirement}")


@pointwise(
    f"_uniform_(Tensor(a!) self, float low, float high, ScalarType stored, {_STREAM})"
    " -> Tensor(a!)",
    derivative=_OVERWRITES,
)
def _uniform_(
    self: Tensor, low: Tensor, high: Tensor, stored: dtypes.dtype, seed: Tensor, draw: Tensor
) -> Tensor:
    first, second, *_ = _words(self, seed, draw)
    value = low + _unit(first, second, self.dtype, PRECISION[stored]) * (high - low)
    # Rounding, to a half type above all, can reach the excluded end.
    return where(value.to(stored).to(self.dtype) < high, value, low)


@composite(f"uniform_(Tensor(a!) self, float a=0, float b=1, *, {GENERATOR}) -> Tensor(a!)")
def uniform_(self: Tensor, a: float, b: float, generator: Source) -> Tensor:
    """Fill with numbers from the uniform distribution on [a, b)."""
    if self.is_complex():
        view_as_real(self).uniform_(a, b, generator=generator)
        return self
    require("uniform_", self, a <= b and math.isfinite(b - a), f"[{a}, {b}) is not a finite range")
    fit("uniform_", max(b - a, -a, b), self.dtype)
    return self._uniform_(a, b, self.dtype, *_draw(generator, self))


@pointwise(
    f"_normal_(Tensor(a!) self, float mean, float std, {_STREAM}) -> Tensor(a!)",
    derivative=_OVERWRITES,
)
def _normal_(self: Tensor, mean: Tensor, std: Tensor, seed: Tensor, draw: Tensor) -> Tensor:
    a, b, c, d = _words(self, seed, draw)
    radius = (-2 * (1 - _unit(a, b, self.dtype)).log()).sqrt()  # by Box and Muller
    return mean + std * radius * (2 * math.pi * _unit(c, d, self.dtype)).cos()


@composite(f"normal_(Tensor(a!) self, float mean=0, float std=1, *, {GENERATOR}) -> Tensor(a!)")
def normal_(self: Tensor, mean: float, std: float, generator: Source) -> Tensor:
    """Fill with numbers from a normal distribution."""
    if self.is_complex():  # the parts share the variance
        view_as_real(self).normal_(mean, std / math.sqrt(2), generator=generator)
        return self
    require("normal_", self, std >= 0, f"std must not be negative, got {std}")
    return self._normal_(mean, std, *_draw(generator, self))


@pointwise(
    f"_exponential_(Tensor(a!) self, float rate, {_STREAM}) -> Tensor(a!)", derivative=_OVERWRITES
)
def _exponential_(self: Tensor, rate: Tensor, seed: Tensor, draw: Tensor) -> Tensor:
    first, second, *_ = _words(self, seed, draw)
    unit = _unit(first, second, self.dtype).clamp(min=2.0 ** -PRECISION[self.dtype] / 2)
    return -(-unit).log1p() / rate


@composite(f"exponential_(Tensor(a!) self, float lambd=1, *, {GENERATOR}) -> Tensor(a!)")
def exponential_(self: Tensor, lambd: float, generator: Source) -> Tensor:
    """Fill with positive numbers from the exponential distribution of rate ``lambd``."""
    require("exponential_", self, lambd > 0, f"lambd must be positive, got {lambd}")
    return self._exponential_(lambd, *_draw(generator, self))


@pointwise(
    f"_integers_(Tensor(a!) self, SymInt low, SymInt count, {_STREAM}) -> Tensor(a!)",
    promotion=NONE,
    derivative=_OVERWRITES,
)
def _integers_(self: Tensor, low: Tensor, count: Tensor, seed: Tensor, draw: Tensor) -> Tensor:
    first, second, *_ = _words(self, seed, draw)
    return low + (first << 31 ^ second) % count


def fill_integers(name: str, self: Tensor, low: int, high: int, generator: Source) -> Tensor:
    """Fill with integers from ``low`` up to ``high``, which is left out."""
    dtype, count = self.dtype, high - low
    if dtype.is_complex:
        raise NotImplementedError(f"{name}: not implemented for {dtype}")
    if count <= 0:
        raise RuntimeError(f"{name}: there are no integers from {low} up to {high}")
    if any(fit(name, n, dtype) != n for n in (low, high - 1)) and not dtype.is_floating_point:
        raise RuntimeError(f"{name}: {dtype} cannot hold the numbers from {low} up to {high}")
    if count < _HALF:
        return self._integers_(low, count, *_draw(generator, self))
    # The count is too large for int64. Take 64 bits less 2 ** 63, and fold the excess back.
    blank = empty(self.shape, dtype=dtypes.int64, device=self.device)
    upper, lower = [x._integers_(0, 1 << 32, *_draw(generator, x)) for x in (blank.clone(), blank)]
    bits = upper << 32 | lower
    bits = where(bits > count - 1 - _HALF, bits - (count - 2 * _HALF), bits)
    return self.copy_(bits + ((low + 2 * _HALF) % (2 * _HALF) - _HALF))


@composite(f"randint.low(SymInt low, SymInt high, int[] size, {OPTIONS}, {GENERATOR}) -> Tensor")
def randint_between(
    low: int, high: int, size: Shape, dtype: DType, device: Device, generator: Source
) -> Tensor:
    """Integers from ``low`` up to ``high``, which is left out; as int64 by default."""
    blank = empty(size, dtype=dtype or dtypes.int64, device=device)
    return fill_integers("randint", blank, low, high, generator)


@composite(f"randint(SymInt high, int[] size, {OPTIONS}, {GENERATOR}) -> Tensor")
def randint(high: int, size: Shape, dtype: DType, device: Device, generator: Source) -> Tensor:
    """Integers from 0 up to ``high``, which is left out."""
    return randint_between(0, high, size, dtype=dtype, device=device, generator=generator)


@composite(f"randperm(SymInt n, {OPTIONS}, {GENERATOR}) -> Tensor")
def randperm(n: int, dtype: DType, device: Device, generator: Source) -> Tensor:
    """The numbers from 0 up to ``n`` in a random order."""
    fit("randperm", max(n - 1, 0), dtype or dtypes.int64)
    keys = randint(1 << 62, (n,), device=device, generator=generator)
    return keys.argsort().to(dtype or dtypes.int64)


def _factories(name: str, filler: Operator, what: str) -> None:
    def plain(size: Shape, dtype: DType, device: Device, generator: Source) -> Tensor:
        return filler(empty(size, dtype=dtype, device=device), generator=generator)

    def like(
        self: Tensor, dtype: DType, device: Device, memory_format: Format, generator: Source
    ) -> Tensor:
        blank = empty_like(self, dtype=dtype, device=device, memory_format=memory_format)
        return filler(blank, generator=generator)

    plain.__doc__, like.__doc__ = f"Numbers from {what}.", f"``{name}``, modelled on ``self``."
    composite(f"{name}(int[] size, {OPTIONS}, {GENERATOR}) -> Tensor")(plain)
    schema = f"{name}_like(Tensor self, {LIKE_OPTIONS}, {GENERATOR}) -> Tensor"
    composite(schema, variants="function", derivative=CONSTANT)(like)


_factories("rand", uniform_, "the uniform distribution on [0, 1)")
_factories("randn", normal_, "the standard normal distribution")


@pointwise(f"_bernoulli(Tensor chance, {_STREAM}) -> Tensor", accepts=FLOATING, derivative=CONSTANT)
def _bernoulli(chance: Tensor, seed: Tensor, draw: Tensor) -> Tensor:
    first, second, *_ = _words(chance, seed, draw)
    is_valid = (chance >= 0) & (chance <= 1)
    chance = prims.check(chance, is_valid, "RuntimeError", "a probability is not in [0, 1]")
    return _unit(first, second, chance.dtype) < chance


def trials(chance: Tensor, generator: Source) -> Tensor:
    """Bools, each of which is true with its own probability."""
    return _bernoulli.call(chance, *_draw(generator, chance))


def _dropout_backward(grad: Tensor, p: float, scale: float, seed: int, draw: int) -> Tensor:
    return _dropout.call(grad, p, scale, seed, draw)  # the same draw gives the same mask


@pointwise(
    f"_dropout(Tensor self, float p, float scale, {_STREAM}) -> Tensor",
    variants="",
    in_place=False,
    accepts=FLOATING,
    derivative=Derivative("NativeDropoutBackward0", self=_dropout_backward),
)
def _dropout(self: Tensor, p: Tensor, scale: Tensor, seed: Tensor, draw: Tensor) -> Tensor:
    first, second, *_ = _words(self, seed, draw)
    return self * where(_unit(first, second, dtypes.float32) < p, 0, scale)


@composite("dropout(Tensor(a) input, float p, bool train) -> Tensor(a)")
def dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """In training, zero each element with probability ``p``; scale the rest to keep the mean."""
    if not 0 <= p <= 1:
        raise RuntimeError(f"dropout: the probability must be in [0, 1], got {p}")
    if not train or not p:
        return input
    return _dropout.call(input, p, 1 / (1 - p) if p < 1 else 0.0, *_draw(None, input))


@composite(
    f"multinomial(Tensor self, int num_samples, bool replacement=False, *, {GENERATOR}) -> Tensor",
    derivative=CONSTANT,
)
def multinomial(self: Tensor, num_samples: int, replacement: bool, generator: Source) -> Tensor:
    """Indices drawn from each row, with probabilities in proportion to its weights."""
    require(
        "multinomial", self, self.ndim in (1, 2), f"expected 1 or 2 dimensions, got {self.ndim}"
    )
    if num_samples <= 0 or (num_samples > self.shape[-1] and not replacement):
        raise RuntimeError(f"multinomial: cannot draw {num_samples} of {self.shape[-1]} categories")
    if self.shape[-1] > 1 << 24:
        raise RuntimeError(f"multinomial: at most 2 ** 24 categories, got {self.shape[-1]}")
    weights = self.to(dtypes.widened(self.dtype))
    valid = ((weights >= 0) & weights.isfinite()).all() & (weights.sum(-1) > 0).all()
    if anywhere(~valid):
        raise RuntimeError(
            "multinomial: the weights must be finite, not negative, and not all zero"
        )
    if replacement and num_samples > 1:
        return _invert_distribution(weights, num_samples, generator)
    # Each category's waiting time has its weight as the rate; the first to arrive win.
    speeds = weights / empty_like(weights).exponential_(generator=generator)
    return speeds.argmax(-1, keepdim=True) if num_samples == 1 else speeds.topk(num_samples)[1]


def _invert_distribution(weights: Tensor, count: int, generator: Source) -> Tensor:
    """Bisect the running sum for uniform numbers."""
    running, size = weights.cumsum(-1), weights.shape[-1]
    targets = weights.new_empty(*weights.shape[:-1], count).uniform_(generator=generator)
    targets, found = (
        targets * running[..., -1:],
        targets.new_zeros(targets.shape, dtype=dtypes.int64),
    )
    for bit in reversed(range(size.bit_length())):
        further = (found + (1 << bit)).clamp(max=size - 1)
        found = where(running.gather(-1, (further - 1).clamp(min=0)) <= targets, further, found)
    return found
