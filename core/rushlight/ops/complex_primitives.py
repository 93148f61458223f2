"""The primitives on complex numbers, written in real ones. So no device computes with any other."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rushlight.dispatch.backend import complex_dtype_in
from rushlight.dispatch.operator import Operator
from rushlight.ops import prims, reductions, scans
from rushlight.ops._declare import on_complex
from rushlight.ops.arithmetic import where
from rushlight.ops.complex_parts import join, view_as_complex, view_as_real
from rushlight.ops.joining import cat, stack
from rushlight.tensors import dtypes, host
from rushlight.tensors.devices import device
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor

_FAR = 20  # in every dtype, tanh is 1 from here on


def _refusing(op: Operator) -> Callable[..., Any]:
    def refuse(*args: Any) -> Any:
        raise NotImplementedError(f"{op.name}: not implemented for {complex_dtype_in(args)}")

    return refuse


def _partwise(op: Operator) -> Callable[..., Tensor]:
    """The rule of a primitive that is linear, with real coefficients."""

    def part(which: str, args: tuple[Any, ...]) -> Tensor:
        return op(*[getattr(x, which) if complex_dtype_in((x,)) else x for x in args])

    return lambda *args: join(part("real", args), part("imag", args))


for _op in vars(prims).values():
    if isinstance(_op, Operator):
        _op.complex = _refusing(_op)
for _op in (prims.neg, prims.add, prims.sub, prims.where, prims.sum, prims.cumsum, prims.check):
    _op.complex = _partwise(_op)
prims.position.complex = lambda z, dims: prims.position(z.real, dims)
prims.length.complex = lambda z, dims: prims.length(z.real, dims)
prims.item.complex = lambda z: host.to_array(z).item()
prims.abs.complex = lambda z: z.real.hypot(z.imag)
prims.eq.complex = lambda z, w: (z.real == w.real) & (z.imag == w.imag)


# Making and moving


@on_complex(prims.full)
def _full(size: Shape, value: complex, dtype: dtypes.dtype, device: device) -> Tensor:
    return join(*[prims.full(size, x, dtype.to_real(), device) for x in (value.real, value.imag)])


@on_complex(prims.convert)
def _convert(z: Tensor, dtype: dtypes.dtype) -> Tensor:
    if not dtype.is_complex:
        return z != 0 if dtype is dtypes.bool_ else z.real._convert(dtype)
    real = z.real.to(dtype.to_real())
    return join(real, z.imag.to(real.dtype) if z.is_complex() else real._full_like(0))


@on_complex(prims.copy_)
def _copy(target: Tensor, source: Tensor) -> Tensor:
    prims.copy_(view_as_real(target), view_as_real(source))
    return target


def _for_both_parts(index: Tensor) -> Tensor:
    return index.unsqueeze(-1).expand(*index.shape, 2)


@on_complex(prims.gather)
def _gather(z: Tensor, dim: int, index: Tensor) -> Tensor:
    return view_as_complex(prims.gather(view_as_real(z), dim, _for_both_parts(index)))


@on_complex(prims.scatter_)
def _scatter(z: Tensor, dim: int, index: Tensor, source: Tensor, how: str | None) -> Tensor:
    if how == "mul":  # one layer of the index at a time, within which none can collide
        for at, factor in zip(index.split(1, dim), source.split(1, dim), strict=True):
            _scatter(z, dim, at, _gather(z, dim, at) * factor, None)
    elif how in (None, "add"):
        prims.scatter_(view_as_real(z), dim, _for_both_parts(index), view_as_real(source), how)
    else:
        raise NotImplementedError(f"scatter: {how} is not implemented for {z.dtype}")
    return z


# Products


@on_complex(prims.mul)
def _mul(z: Tensor, w: Tensor) -> Tensor:
    return join(z.real * w.real - z.imag * w.imag, z.real * w.imag + z.imag * w.real)


@on_complex(prims.div)
def _div(z: Tensor, w: Tensor) -> Tensor:
    """By Smith's method, which squares neither part of the divisor."""
    is_wide = w.real.abs() >= w.imag.abs()
    large, small = where(is_wide, w.real, w.imag), where(is_wide, w.imag, w.real)
    first, second = where(is_wide, z.real, z.imag), where(is_wide, z.imag, z.real)
    ratio = where(large == 0, 0, small / large)
    size = where(large == 0, 0, large + small * ratio)
    across = (second - first * ratio) / size
    return join((first + second * ratio) / size, where(is_wide, across, -across))


@on_complex(prims.matmul)
def _matmul(left: Tensor, right: Tensor) -> Tensor:
    """One real product, in which each number on the right is a 2 by 2 block."""
    if left.numel() < right.numel():  # so that the smaller operand is the one that is doubled
        return _matmul(right.mT, left.mT).mT.contiguous()
    blocks = view_as_real(stack([right, join(-right.imag, right.real)], -2).contiguous())
    product = prims.matmul(view_as_real(left).flatten(-2), blocks.flatten(-2).flatten(-3, -2))
    return view_as_complex(product.view(*product.shape[:-1], right.shape[-1], 2))


@on_complex(prims.prod)
def _prod(z: Tensor, dims: Shape) -> Tensor:
    for dim in dims:
        if not z.shape[dim]:
            z = z.sum(dim, keepdim=True) + 1
        while (half := z.shape[dim] // 2) > 0:
            first, second, odd = z.split([half, half, z.shape[dim] % 2], dim)
            z = cat([first * second, odd], dim)
    return z.new_empty(z.shape).copy_(z)


@on_complex(prims.cumprod)
def _cumprod(z: Tensor, dims: Shape) -> Tensor:
    return scans.scan_by_doubling("cumprod", z, dims[0] if dims else 0, Tensor.mul).contiguous()


# A kernel can reduce or scan only one real number at a time, so these are never fused.
for _op in (reductions._prod, reductions._prod_backward, scans.cumprod):
    _op.complex = _op.decomposition


# Elementary functions. On a branch cut, the sign of the zero chooses the side.


def _times(zero_wins: Tensor, other: Tensor) -> Tensor:
    """The product, which is zero even if ``other`` is infinite."""
    return where((zero_wins == 0) & ~other.isfinite(), zero_wins, zero_wins * other)


@on_complex(prims.exp)
def _exp(z: Tensor) -> Tensor:
    # Near the top of the range exp(x) overflows, though its product with the cosine may not.
    is_large = z.real > math.log(dtypes.finfo(z.dtype).max) - 1
    size = where(is_large, z.real / 2, z.real).exp()
    again = where(is_large, size, 1)
    return join(size * z.imag.cos() * again, _times(_times(z.imag.sin(), size), again))


@on_complex(prims.expm1)
def _expm1(z: Tensor) -> Tensor:
    whole = z.exp()
    near = z.real.expm1() * z.imag.cos() - 2 * (z.imag / 2).sin().square()
    return join(where(z.real.abs() < 1, near, whole.real - 1), whole.imag)


@on_complex(prims.log)
def _log(z: Tensor) -> Tensor:
    x, y = z.real.abs(), z.imag.abs()
    large, small = x.maximum(y), x.minimum(y)
    near_one = ((large - 1) * (large + 1) + small * small).log1p() / 2
    is_huge = large > dtypes.finfo(z.dtype).max / 2
    scale = where(is_huge, 0.5, x._full_like(1))
    elsewhere = (x * scale).hypot(y * scale).log() - scale.log()
    return join(where((large > 0.7) & (large < 2), near_one, elsewhere), z.angle())


@on_complex(prims.log1p)
def _log1p(z: Tensor) -> Tensor:
    x, y = z.real, z.imag
    whole = join(1 + x, y).log()
    near = (x * (2 + x) + y * y).log1p() / 2
    return join(where((x.abs() < 0.5) & (y.abs() < 0.5), near, whole.real), whole.imag)


@on_complex(prims.sqrt)
def _sqrt(z: Tensor) -> Tensor:
    x, y = z.real, z.imag
    scale = where(x.abs().maximum(y.abs()) > 1, 0.5, x._full_like(2**16))
    square = scale * scale
    large = (((x * square).abs() + (x * square).hypot(y * square)) / 2).sqrt() / scale
    large = where(y.isinf(), math.inf, large)
    small = where((large == 0) | y.isinf(), large, y.abs() / (2 * large))
    return join(where(x < 0, small, large), where(x < 0, large, small).copysign(y))


@on_complex(prims.sin)
def _sin(z: Tensor) -> Tensor:
    return join(_times(z.real.sin(), z.imag.cosh()), z.real.cos() * z.imag.sinh())


@on_complex(prims.cos)
def _cos(z: Tensor) -> Tensor:
    return join(z.real.cos() * z.imag.cosh(), -_times(z.real.sin(), z.imag.sinh()))


@on_complex(prims.tanh)
def _tanh(z: Tensor) -> Tensor:
    x, sine, cosine = z.real, z.imag.sin(), z.imag.cos()
    rise, is_far = x.sinh(), x.abs() > _FAR
    size = cosine * cosine + rise * rise
    real = where(is_far, x.sign(), rise * (1 + rise * rise).sqrt() / size)
    return join(real, sine * cosine * where(is_far, 4 * (-2 * x.abs()).exp(), 1 / size))


@on_complex(prims.pow)
def _pow(z: Tensor, w: Tensor) -> Tensor:
    return where(w == 0, 1, where((z == 0) & (w.real > 0), 0, (w * z.log()).exp()))
