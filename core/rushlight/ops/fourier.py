"""The three library operators that every Fourier transform is made of.

``dims`` are distinct, and count from the end. For n points in all, the sums are divided by
``n ** (scaling / 2)``, where ``scaling`` is 0, 1 or 2. Each is linear, so its derivative is its
adjoint, which is again one of them.
"""

from __future__ import annotations

from rushlight.autograd._derivative import Wirtinger
from rushlight.ops._library import library_operator
from rushlight.ops.creation import arange
from rushlight.tensors import dtypes
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor

_REAL_OF = {whole: whole.to_real() for whole in dtypes.COMPLEX}
COMPLEX_OF = {part: whole for whole, part in _REAL_OF.items()}


def _described(
    name: str,
    self: Tensor,
    dims: Shape,
    scaling: int,
    results: dict[dtypes.dtype, dtypes.dtype],
    length: int | None = None,
) -> TensorImpl:
    """``results`` has the result's dtype for each operand's, and ``length`` its last size."""
    shape = list(self._impl.shape)
    is_valid = dims and len(set(dims)) == len(dims) and all(-len(shape) <= d < 0 for d in dims)
    if not is_valid or self.dtype not in results or scaling not in (0, 1, 2):
        raise RuntimeError(f"prims.{name}: cannot transform {self._impl} along {dims} by {scaling}")
    if length is not None:
        shape[dims[-1]] = length
    return TensorImpl.dense(tuple(shape), results[self.dtype], self.device)


def _multiplicity(half: Tensor, dim: int, length: int) -> Tensor:
    """How often each entry of half a spectrum stands in the whole."""
    bins = arange(half.shape[dim], device=half.device).view(-1, *[1] * (-dim - 1))
    return ((bins > 0) & (2 * bins < length)).to(_REAL_OF[half.dtype]) + 1


def _c2c_backward(
    grad: Tensor, self_impl: TensorImpl, dims: Shape, scaling: int, inverse: bool
) -> Tensor:
    whole: Tensor = c2c(grad, dims, scaling, not inverse)
    return whole if self_impl.dtype.is_complex else whole.real


def _r2c_backward(grad: Tensor, self_impl: TensorImpl, dims: Shape, scaling: int) -> Tensor:
    length = self_impl.shape[dims[-1]]
    return c2r(grad * (1 / _multiplicity(grad, dims[-1], length)), dims, scaling, length)


def _c2r_backward(grad: Tensor, dims: Shape, scaling: int, length: int) -> Tensor:
    half: Tensor = r2c(grad, dims, scaling)
    return half * _multiplicity(half, dims[-1], length)


@library_operator(
    "fft_c2c(Tensor self, int[] dims, int scaling, bool inverse) -> Tensor",
    derivative=Wirtinger("FftC2CBackward0", self=_c2c_backward),
)
def c2c(self: Tensor, dims: Shape, scaling: int, inverse: bool) -> TensorImpl:
    """The whole transform, of complex or real numbers. The inverse has a positive exponent."""
    return _described("fft_c2c", self, dims, scaling, COMPLEX_OF | {x: x for x in _REAL_OF})


@library_operator(
    "fft_r2c(Tensor self, int[] dims, int scaling) -> Tensor",
    derivative=Wirtinger("FftR2CBackward0", self=_r2c_backward),
)
def r2c(self: Tensor, dims: Shape, scaling: int) -> TensorImpl:
    """The transform of real numbers, with ``n // 2 + 1`` of the n entries along ``dims[-1]``."""
    whole = _described("fft_r2c", self, dims, scaling, COMPLEX_OF)
    return _described("fft_r2c", self, dims, scaling, COMPLEX_OF, whole.shape[dims[-1]] // 2 + 1)


@library_operator(
    "fft_c2r(Tensor self, int[] dims, int scaling, int length) -> Tensor",
    derivative=Wirtinger("FftC2RBackward0", self=_c2r_backward),
)
def c2r(self: Tensor, dims: Shape, scaling: int, length: int) -> TensorImpl:
    """The inverse of ``fft_r2c``, with ``length`` points along ``dims[-1]``.

    The operand may be any: what the spectrum of real numbers could not hold is left out.
    """
    result = _described("fft_c2r", self, dims, scaling, _REAL_OF, length)
    if length < 1 or self.shape[dims[-1]] != length // 2 + 1:
        raise RuntimeError(f"prims.fft_c2r: {self._impl} is not half a spectrum of {length} points")
    return result
