"""Making complex tensors, and taking them apart."""

from __future__ import annotations

import math
from typing import Any

from rushlight.autograd._derivative import CONSTANT, Wirtinger
from rushlight.dispatch.backend import Backend
from rushlight.dispatch.keys import Plan
from rushlight.graph.tracing import is_tracing, pair
from rushlight.ops._declare import composite, planned
from rushlight.ops._families import pointwise
from rushlight.ops._promotion import INT_TO_FLOAT
from rushlight.ops.arithmetic import where
from rushlight.tensors import dtypes, strides
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.tensor import Tensor, assemble, extend


def _as_complex(pairs: Tensor) -> Tensor:
    return view_as_complex(pairs.clone(memory_format=strides.contiguous_format))


@planned(
    "view_as_real(Tensor(a) self) -> Tensor(a)",
    variants="function",
    derivative=Wirtinger(self=lambda grad: _as_complex(grad)),
)
def view_as_real(backend: Backend, self: Tensor) -> Plan:
    """A view with a new last dimension, which holds the real and the imaginary part."""
    source = self._impl
    if not source.dtype.is_complex:
        raise RuntimeError(f"view_as_real: expected a complex tensor, got {source.dtype}")
    steps = (*[2 * stride for stride in source.strides], 1)
    impl = TensorImpl.of((*source.shape, 2), steps, self.dtype.to_real(), self.device, backend.keys)
    return lambda self: assemble(impl, self._storage, 2 * self._offset, self._counter)


@planned(
    "view_as_complex(Tensor(a) self) -> Tensor(a)",
    variants="function",
    derivative=Wirtinger(self=lambda grad: view_as_real(grad)),
)
def view_as_complex(backend: Backend, self: Tensor) -> Plan:
    """A view of the pairs of numbers in the last dimension as complex numbers."""
    _check_parts("view_as_complex", self, self)
    shape, steps = self._impl.shape, self._impl.strides
    is_odd = any(size > 1 and step % 2 for size, step in zip(shape[:-1], steps, strict=False))
    if shape[-1:] != (2,) or (self.numel() and (steps[-1] != 1 or is_odd)):
        raise RuntimeError(
            "view_as_complex: the last dimension must have size 2 and stride 1, and the other "
            f"strides must be even, got shape {shape} and strides {steps}; try contiguous()"
        )
    halved = tuple([step // 2 for step in steps[:-1]])
    impl = TensorImpl.of(shape[:-1], halved, self.dtype.to_complex(), self.device, backend.keys)

    def run(self: Tensor) -> Tensor:
        if self._offset % 2:
            raise RuntimeError(f"view_as_complex: the offset must be even, got {self._offset}")
        return assemble(impl, self._storage, self._offset // 2, self._counter)

    return run


def real_numbers(value: Any) -> Any:
    """``view_as_real`` of a complex tensor, and anything else as it is."""
    return view_as_real(value) if isinstance(value, Tensor) and value.is_complex() else value


def _check_parts(name: str, first: Tensor, second: Tensor) -> None:
    if first.dtype is not second.dtype or first.dtype not in (dtypes.float32, dtypes.float64):
        got = " and ".join(dict.fromkeys([str(first.dtype), str(second.dtype)]))
        raise RuntimeError(f"{name}: expected float32 alone or float64 alone, got {got}")


@pointwise(
    "complex(Tensor real, Tensor imag) -> Tensor",
    check=lambda real, imag: _check_parts("complex", real, imag),
    derivative=Wirtinger(real=lambda grad: grad.real, imag=lambda grad: grad.imag),
)
def join(real: Tensor, imag: Tensor) -> Tensor:
    """The complex numbers that have these parts."""
    if is_tracing():
        return pair(real, imag)
    shape = strides.broadcast("complex", [real._impl.shape, imag._impl.shape])
    result = real.new_empty(shape, dtype=real.dtype.to_complex())
    result.real.copy_(real)
    result.imag.copy_(imag)
    return result


@pointwise(
    "polar(Tensor abs, Tensor angle) -> Tensor",
    check=lambda abs, angle: _check_parts("polar", abs, angle),
)
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """The complex numbers that have these magnitudes and angles."""
    return join(abs * angle.cos(), abs * angle.sin())


def _part(z: Tensor, which: int) -> Tensor:
    part: Tensor = z._storage[which] if is_tracing() else view_as_real(z).select(-1, which)
    return part


@composite("real(Tensor(a) self) -> Tensor(a)", variants="function")
def real(self: Tensor) -> Tensor:
    """A view of the real part; or this tensor, if it is real."""
    return _part(self, 0) if self.is_complex() else self


@composite("imag(Tensor(a) self) -> Tensor(a)", variants="function")
def imag(self: Tensor) -> Tensor:
    """A view of the imaginary part of a complex tensor."""
    if not self.is_complex():
        raise RuntimeError(f"imag: a tensor of {self.dtype} has no imaginary part")
    return _part(self, 1)


extend("real", property(real, lambda self, x: real(self).__setitem__(..., x), doc=real.__doc__))
extend("imag", property(imag, lambda self, x: imag(self).__setitem__(..., x), doc=imag.__doc__))


@pointwise(
    "_conjugate(Tensor self) -> Tensor",
    derivative=Wirtinger("ConjBackward0", self=lambda grad: grad.conj()),
)
def _conjugate(self: Tensor) -> Tensor:
    return join(self.real, -self.imag) if self.is_complex() else self


@composite("conj(Tensor(a) self) -> Tensor(a)")
def conj(self: Tensor) -> Tensor:
    """The complex conjugate: a new tensor, or this one if it is real."""
    return _conjugate(self) if self.is_complex() else self


@composite("conj_physical(Tensor self) -> Tensor")
def conj_physical(self: Tensor) -> Tensor:
    """The same as ``conj``."""
    return self.conj()


@composite("conj_physical_(Tensor(a!) self) -> Tensor(a!)")
def conj_physical_(self: Tensor) -> Tensor:
    """The in-place form of ``conj_physical``."""
    return self._conjugate_() if self.is_complex() else self


@pointwise("isreal(Tensor self) -> Tensor", in_place=False, derivative=CONSTANT)
def isreal(self: Tensor) -> Tensor:
    """Whether the imaginary part is zero, as it is throughout a real tensor."""
    return self.imag == 0 if self.is_complex() else self._full_like(1).bool()


def _turning(amount: Tensor, z: Tensor) -> Tensor:
    """The gradient for ``z``, given that for its angle. It is zero at the origin."""
    size = where(z == 0, 1, z.abs())
    return z.sgn() * 1j * (amount / size)


def _sgn_backward(grad: Tensor, self: Tensor) -> Tensor:
    if not self.is_complex():
        return grad._full_like(0)
    return _turning((grad * self.sgn().conj()).imag, self)


@pointwise("sgn(Tensor self) -> Tensor", backward={"self": _sgn_backward}, holomorphic=False)
def sgn(self: Tensor) -> Tensor:
    """``self / |self|``, and zero at zero. For a real number it is ``sign``."""
    if not self.is_complex():
        return self.sign()
    size = where(self == 0, 1, self.abs())
    return join(self.real / size, self.imag / size)


def _angle_backward(grad: Tensor, self: Tensor) -> Tensor:
    return _turning(grad.real, self) if self.is_complex() else grad._full_like(0)


@pointwise(
    "angle(Tensor self) -> Tensor",
    promotion=INT_TO_FLOAT,
    in_place=False,
    backward={"self": _angle_backward},
    holomorphic=False,
)
def angle(self: Tensor) -> Tensor:
    """The angle from the positive real axis, from -pi to pi. NaN passes through."""
    if self.is_complex():
        return self.imag.atan2(self.real)
    return where(self < 0, math.pi, where(self >= 0, 0, self))
