"""The six kinds of transform, each over one, two or any number of dimensions."""

from __future__ import annotations

from typing import NamedTuple

from rushlight.dispatch.keys import Plan
from rushlight.ops import fourier
from rushlight.ops._declare import staged
from rushlight.ops._promotion import INT_TO_FLOAT, promoted
from rushlight.ops.padding import constant_pad_nd
from rushlight.tensors import dtypes
from rushlight.tensors.strides import Shape, wrap_dim
from rushlight.tensors.tensor import Tensor

#: The scaling of a forward transform. With the inverse's it makes 2.
_SCALINGS = {None: 0, "backward": 0, "ortho": 1, "forward": 2}


class _Kind(NamedTuple):
    name: str
    inverse: bool
    doc: str
    takes_half: bool = False
    gives_half: bool = False


_KINDS = (
    _Kind("fft", False, "The discrete Fourier transform"),
    _Kind("ifft", True, "The inverse of ``fft{}``"),
    _Kind("rfft", False, "The lower half of the transform of real numbers", gives_half=True),
    _Kind("irfft", True, "The inverse of ``rfft{}``", takes_half=True),
    _Kind(
        "hfft", False, "The real transform of a Hermitian signal, from its half", takes_half=True
    ),
    _Kind("ihfft", True, "The inverse of ``hfft{}``", gives_half=True),
)


def _dims(name: str, rank: int, sizes: Shape | None, given: Shape | None) -> Shape:
    """Those to transform, counted from the end."""
    if given is None:
        if len(sizes or ()) > rank:
            raise RuntimeError(f"{name}: s={sizes} is too long for a tensor of {rank} dimensions")
        return tuple(range(-(rank if sizes is None else len(sizes)), 0))
    if given and not rank:
        raise IndexError(f"{name}: got dimension {given[0]}, but the tensor has no dimensions")
    dims = tuple([wrap_dim(name, dim, rank) - rank for dim in given])
    if len(set(dims)) < len(dims):
        raise RuntimeError(f"{name}: the dimensions must be distinct, got {given}")
    if sizes is not None and len(sizes) != len(dims):
        raise RuntimeError(f"{name}: s={sizes} and dim={given} must have the same length")
    return dims


def _lengths(name: str, kind: _Kind, shape: Shape, dims: Shape, sizes: Shape | None) -> list[int]:
    """The number of points along each of the dimensions. A size of -1 leaves it to the shape."""
    natural = [shape[dim] for dim in dims]
    if kind.takes_half:
        natural[-1] = 2 * (natural[-1] - 1)
    lengths = [n if s == -1 else s for n, s in zip(natural, sizes or natural, strict=True)]
    if min(lengths, default=1) < 1:
        raise RuntimeError(f"{name}: cannot transform {min(lengths)} points, from shape {shape}")
    return lengths


def _dtype(name: str, kind: _Kind, given: dtypes.dtype) -> dtypes.dtype:
    """That in which the library operator takes the numbers."""
    dtype = promoted(given, INT_TO_FLOAT)
    if dtype.is_complex and kind.gives_half:
        raise RuntimeError(f"{name}: expected real numbers, got {dtype}")
    if not dtype.is_complex and dtype not in fourier.COMPLEX_OF:
        raise RuntimeError(f"{name}: {dtype} is not supported; convert with .float()")
    return fourier.COMPLEX_OF.get(dtype, dtype) if kind.takes_half else dtype


def _plan(
    name: str, kind: _Kind, self: Tensor, sizes: Shape | None, given: Shape | None, norm: str | None
) -> Plan:
    shape, dtype = self._impl.shape, _dtype(name, kind, self.dtype)
    dims = _dims(name, len(shape), sizes, given)
    if norm not in _SCALINGS:
        raise RuntimeError(f"{name}: norm must be 'backward', 'ortho' or 'forward', got {norm!r}")
    if not dims:
        if kind.takes_half or kind.gives_half:
            raise RuntimeError(f"{name}: there must be a dimension to transform")
        return lambda x, *_: x.to(fourier.COMPLEX_OF.get(dtype, dtype), copy=True)
    scaling = 2 - _SCALINGS[norm] if kind.inverse else _SCALINGS[norm]
    lengths = _lengths(name, kind, shape, dims, sizes)
    needed = [*lengths[:-1], lengths[-1] // 2 + 1] if kind.takes_half else lengths
    pad = [0] * (-2 * min(dims))
    for dim, size in zip(dims, needed, strict=True):
        pad[-2 * dim - 1] = size - shape[dim]

    def run(x: Tensor, *_: object) -> Tensor:
        x = constant_pad_nd(x, pad) if any(pad) else x
        x = x if x.dtype is dtype else x.to(dtype)
        # Conjugating turns the sign of the exponent, which the operators for halves have fixed.
        if kind.takes_half:
            return fourier.c2r(x if kind.inverse else x.conj(), dims, scaling, lengths[-1])
        if kind.gives_half:
            half = fourier.r2c(x, dims, scaling)
            return half.conj() if kind.inverse else half
        return fourier.c2c(x, dims, scaling, kind.inverse)

    return run


def _declare(kind: _Kind) -> None:
    def single(self: Tensor, n: int | None, dim: int, norm: str | None) -> Plan:
        if n is not None and n < 1:
            raise RuntimeError(f"{kind.name}: n must be positive, got {n}")
        return _plan(kind.name, kind, self, None if n is None else (n,), (dim,), norm)

    single.__doc__ = f"{kind.doc.format('')}. The signal is cut or padded to ``n`` points."
    schema = f"fft_{kind.name}(Tensor self, int? n=None, int dim=-1, str? norm=None) -> Tensor"
    staged(schema, variants="")(single)
    _declare_several(kind, "2", "int[1] dim=[-2, -1]", "two dimensions")
    _declare_several(kind, "n", "int[1]? dim=None", "all dimensions, or those named")


def _declare_several(kind: _Kind, suffix: str, parameter: str, over: str) -> None:
    name = kind.name + suffix

    def several(self: Tensor, s: Shape | None, dim: Shape | None, norm: str | None) -> Plan:
        return _plan(name, kind, self, s, dim, norm)

    several.__doc__ = f"{kind.doc.format(suffix)}, over {over}."
    schema = f"fft_{name}(Tensor self, int[1]? s=None, {parameter}, str? norm=None) -> Tensor"
    staged(schema, variants="")(several)


for _kind in _KINDS:
    _declare(_kind)
