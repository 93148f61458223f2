"""More distributions, each made from the uniform, normal, exponential or integer one."""

from __future__ import annotations

import math

from rushlight.autograd._derivative import CONSTANT, Derivative
from rushlight.ops._declare import composite
from rushlight.ops._promotion import common_dtype
from rushlight.ops.arithmetic import zero_gradient
from rushlight.ops.creation import LIKE_OPTIONS, OPTIONS, Device, DType, Format, empty, empty_like
from rushlight.ops.random import GENERATOR, PRECISION, Source, fill_integers, require, trials
from rushlight.tensors import dtypes
from rushlight.tensors.devices import get_default_device
from rushlight.tensors.strides import Shape, broadcast
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.wrappers import innermost

_FILLS = f"*, {GENERATOR}) -> Tensor(a!)"
_MAKES = f"*, {GENERATOR}) -> Tensor"


def _flat(*names: str) -> Derivative:
    """A draw has the gradient zero for each of these parameters."""
    return Derivative(**dict.fromkeys(names, zero_gradient))


def _scratch(self: Tensor, shape: Shape | None = None) -> Tensor:
    """Floats to draw in, before they are rounded to the dtype of ``self``."""
    dtype = dtypes.float64 if self.dtype is dtypes.float64 else dtypes.float32
    return self.new_empty(self._impl.shape if shape is None else shape, dtype=dtype)


@composite(f"bernoulli_.Tensor(Tensor(a!) self, Tensor p, {_FILLS}", derivative=_flat("self", "p"))
def bernoulli_(self: Tensor, p: Tensor, generator: Source) -> Tensor:
    """Fill with ones, each with its probability in ``p``, and with zeros otherwise."""
    require("bernoulli", p)
    return self.copy_(trials(p.to(self.device).expand(self.shape), generator))


@composite(f"bernoulli_.float(Tensor(a!) self, float p=0.5, {_FILLS}")
def bernoulli_number_(self: Tensor, p: float, generator: Source) -> Tensor:
    """Fill with ones with probability ``p``, and with zeros otherwise."""
    if not 0 <= p <= 1:
        raise RuntimeError(f"bernoulli: the probability must be in [0, 1], got {p}")
    return self.copy_(trials(_scratch(self, ()).fill_(p).expand(self.shape), generator))


@composite(f"bernoulli(Tensor self, {_MAKES}", derivative=_flat("self"))
def bernoulli(self: Tensor, generator: Source) -> Tensor:
    """Ones, each with its probability in ``self``, and zeros otherwise."""
    return bernoulli_(self.new_empty(self.shape), self, generator=generator)


@composite(f"bernoulli.p(Tensor self, float p, {_MAKES}", derivative=_flat("self"))
def bernoulli_number(self: Tensor, p: float, generator: Source) -> Tensor:
    """Ones with probability ``p``, and zeros otherwise, modelled on ``self``."""
    return bernoulli_number_(self.new_empty(self.shape), p, generator=generator)


def _normal(mean: Tensor | float, std: Tensor | float, generator: Source) -> Tensor:
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    for each in tensors:
        require("normal", each)
    if isinstance(std, Tensor):
        least = 0 if std.is_meta or not std.numel() else innermost(std).min().item()
    else:
        least = std
    if not least >= 0:
        raise RuntimeError(f"normal: std must not be negative, got {least}")
    shape = broadcast("normal", [x._impl.shape for x in tensors])
    noise = _scratch(tensors[0], shape).normal_(generator=generator)
    return (noise * std + mean).to(common_dtype(tensors))


@composite(
    f"normal.Tensor_Tensor(Tensor mean, Tensor std, {_MAKES}", derivative=_flat("mean", "std")
)
def normal(mean: Tensor, std: Tensor, generator: Source) -> Tensor:
    """A number from each of the normal distributions with these means and deviations."""
    return _normal(mean, std, generator)


@composite(f"normal.Tensor_float(Tensor mean, float std=1, {_MAKES}", derivative=_flat("mean"))
def normal_of_means(mean: Tensor, std: float, generator: Source) -> Tensor:
    """The same, with one deviation for all."""
    return _normal(mean, std, generator)


@composite(f"normal.float_Tensor(float mean, Tensor std, {_MAKES}", derivative=_flat("std"))
def normal_of_deviations(mean: float, std: Tensor, generator: Source) -> Tensor:
    """The same, with one mean for all."""
    return _normal(mean, std, generator)


@composite(
    f"normal.float_float(float mean, float std, int[] size, {OPTIONS}, {GENERATOR}) -> Tensor"
)
def normal_of_size(
    mean: float, std: float, size: Shape, dtype: DType, device: Device, generator: Source
) -> Tensor:
    """Numbers from one normal distribution."""
    blank = empty(size, dtype=dtype, device=device or get_default_device())
    return blank.normal_(mean, std, generator=generator)


@composite(f"log_normal_(Tensor(a!) self, float mean=1, float std=2, {_FILLS}")
def log_normal_(self: Tensor, mean: float, std: float, generator: Source) -> Tensor:
    """Fill with numbers whose logarithms are normal, with this mean and deviation."""
    require("log_normal_", self, std > 0, f"std must be positive, got {std}")
    return self.copy_(_scratch(self).normal_(mean, std, generator=generator).exp_())


@composite(f"cauchy_(Tensor(a!) self, float median=0, float sigma=1, {_FILLS}")
def cauchy_(self: Tensor, median: float, sigma: float, generator: Source) -> Tensor:
    """Fill with numbers from a Cauchy distribution, half of them within ``sigma`` of the median."""
    require("cauchy_", self, sigma > 0, f"sigma must be positive, got {sigma}")
    angle = _scratch(self).uniform_(-math.pi / 2, math.pi / 2, generator=generator)
    return self.copy_(median + sigma * (angle.sin() / angle.cos()))


@composite(f"geometric_(Tensor(a!) self, float p, {_FILLS}")
def geometric_(self: Tensor, p: float, generator: Source) -> Tensor:
    """Fill with the numbers of trials up to the first success, which has probability ``p``."""
    if self.dtype is dtypes.bool_ or self.is_complex():
        raise NotImplementedError(f"geometric_: not implemented for {self.dtype}")
    if not 0 < p < 1:
        raise RuntimeError(f"geometric_: p must be strictly between 0 and 1, got {p}")
    return self.copy_(_scratch(self).exponential_(-math.log1p(-p), generator=generator).ceil_())


def _end_of_integers(dtype: dtypes.dtype) -> int:
    """One more than the greatest number up to which the dtype holds every integer."""
    if dtype.is_floating_point:
        return (1 << PRECISION[dtype]) + 1
    return 2 if dtype is dtypes.bool_ else dtypes.iinfo(dtype).max + 1


@composite(f"random_(Tensor(a!) self, {_FILLS}")
def random_(self: Tensor, generator: Source) -> Tensor:
    """Fill with integers from 0, as far as the dtype holds every one."""
    return fill_integers("random_", self, 0, _end_of_integers(self.dtype), generator)


@composite(f"random_.to(Tensor(a!) self, SymInt to, {_FILLS}")
def random_up_to_(self: Tensor, to: int, generator: Source) -> Tensor:
    """Fill with integers from 0 up to ``to``, which is left out."""
    return fill_integers("random_", self, 0, to, generator)


@composite(f"random_.low(Tensor(a!) self, SymInt low, SymInt? to, {_FILLS}")
def random_between_(self: Tensor, low: int, to: int | None, generator: Source) -> Tensor:
    """Fill with integers from ``low`` up to ``to``, or as far as the dtype holds every one."""
    high = _end_of_integers(self.dtype) if to is None else to
    return fill_integers("random_", self, low, high, generator)


@composite(
    f"randint_like.low_dtype(Tensor self, SymInt low, SymInt high, {LIKE_OPTIONS}, {GENERATOR})"
    " -> Tensor",
    variants="function",
    derivative=CONSTANT,
)
def randint_like_between(
    self: Tensor,
    low: int,
    high: int,
    dtype: DType,
    device: Device,
    memory_format: Format,
    generator: Source,
) -> Tensor:
    """Integers from ``low`` up to ``high``, which is left out, modelled on ``self``."""
    blank = empty_like(self, dtype=dtype, device=device, memory_format=memory_format)
    return fill_integers("randint_like", blank, low, high, generator)


@composite(
    f"randint_like(Tensor self, SymInt high, {LIKE_OPTIONS}, {GENERATOR}) -> Tensor",
    variants="function",
    derivative=CONSTANT,
)
def randint_like(
    self: Tensor, high: int, dtype: DType, device: Device, memory_format: Format, generator: Source
) -> Tensor:
    """Integers from 0 up to ``high``, which is left out, modelled on ``self``."""
    blank = empty_like(self, dtype=dtype, device=device, memory_format=memory_format)
    return fill_integers("randint_like", blank, 0, high, generator)
