"""Matrix products."""

from __future__ import annotations

import math

from rushlight.autograd._derivative import Derivative
from rushlight.dispatch.operator import Operator
from rushlight.ops import prims
from rushlight.ops._declare import composite
from rushlight.tensors import dtypes, strides
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.tensor import Tensor


def _check_dtypes(name: str, *operands: Tensor | None) -> None:
    found = list(dict.fromkeys([x._impl.dtype for x in operands if x is not None]))
    if len(found) > 1:
        raise RuntimeError(
            f"{name}: the operands must have one dtype, got {found[0]} and {found[1]}"
        )
    if found[0] is dtypes.bool_:
        raise NotImplementedError(f"{name}: not implemented for torch.bool")


def _mismatch(name: str, left: Tensor, right: Tensor, reason: str) -> RuntimeError:
    return RuntimeError(
        f"{name}: cannot multiply shapes {left._impl.shape} and {right._impl.shape}: {reason}"
    )


def _check_inner(name: str, left: Tensor, right: Tensor, columns: int, rows: int) -> None:
    if columns != rows:
        raise _mismatch(name, left, right, f"{columns} and {rows} must be equal")


def _laid_out_like(impl: TensorImpl, left: Tensor, right: Tensor) -> Tensor:
    """``left @ right``, by columns if ``impl`` is, so that undoing a transpose costs no copy."""
    if impl.strides[-2] == 1 and impl.strides[-1] != 1:
        return _matrix_product(right.mT, left.mT).mT
    return _matrix_product(left, right)


def _product(name: str, rank: int | None, node: str, doc: str | None) -> Operator:
    def shape(self: Tensor, mat2: Tensor) -> TensorImpl:
        left, right = self._impl.shape, mat2._impl.shape
        if rank is not None and not len(left) == len(right) == rank:
            raise _mismatch(name, self, mat2, f"both must have {rank} dimensions")
        if left[:-2] != right[:-2]:
            raise _mismatch(name, self, mat2, "the batch sizes must be equal")
        _check_inner(name, self, mat2, left[-1], right[-2])
        _check_dtypes(name, self, mat2)
        return TensorImpl.dense((*left[:-1], right[-1]), self.dtype, self.device)

    def body(self: Tensor, mat2: Tensor) -> Tensor:
        return prims.matmul.call(self, mat2)

    body.__doc__ = doc
    derivative = Derivative(
        node,
        self=lambda grad, self_impl, mat2: _laid_out_like(self_impl, grad, mat2.mT),
        mat2=lambda grad, self, mat2_impl: _laid_out_like(mat2_impl, self.mT, grad),
    )
    return composite(
        f"{name}(Tensor self, Tensor mat2) -> Tensor", shape=shape, derivative=derivative
    )(body)


mm = _product("mm", 2, "MmBackward0", "The product of two matrices.")
bmm = _product("bmm", 3, "BmmBackward0", "The products of two equal batches of matrices.")
_matrix_product = _product("_matrix_product", None, "BmmBackward0", None)


def _as_rows(x: Tensor) -> Tensor:
    shape = x._impl.shape
    return x if len(shape) == 2 else x.reshape(math.prod(shape[:-1]), shape[-1])


@composite("matmul(Tensor self, Tensor other) -> Tensor")
def matmul(self: Tensor, other: Tensor) -> Tensor:
    """The matrix product, with batches broadcast. A vector counts as a row or a column."""
    left, right = self._impl.shape, other._impl.shape
    if not left or not right:
        raise _mismatch("matmul", self, other, "neither may be 0-dim")
    _check_inner("matmul", self, other, left[-1], right[-min(2, len(right))])
    _check_dtypes("matmul", self, other)
    if len(right) == 1:
        return mm.call(_as_rows(self), other.unsqueeze(1)).view(left[:-1])
    if len(right) == 2:
        product = mm.call(_as_rows(self), other)
        return product if len(left) == 2 else product.view(*left[:-1], right[1])
    if len(left) == 1:
        return matmul(self.unsqueeze(0), other).squeeze(-2)
    if left[:-2] != right[:-2]:
        batch = strides.broadcast("matmul", [left[:-2], right[:-2]])
        self, other = self.expand(batch + left[-2:]), other.expand(batch + right[-2:])
    return _matrix_product.call(self, other)


@composite("dot(Tensor self, Tensor tensor) -> Tensor")
def dot(self: Tensor, tensor: Tensor) -> Tensor:
    """The inner product of two vectors."""
    if not self.ndim == tensor.ndim == 1:
        raise _mismatch("dot", self, tensor, "both must be vectors")
    return matmul(self, tensor)


def _input_gradient(grad: Tensor, weight: Tensor) -> Tensor:
    return linear.call(grad, weight.t())


def _linear_shape(input: Tensor, weight: Tensor, bias: Tensor | None) -> TensorImpl:
    given, weights = input._impl.shape, weight._impl.shape
    if not given or len(weights) != 2:
        raise _mismatch(
            "linear", input, weight, "the weight must be a matrix, and the input not 0-dim"
        )
    if given[-1] != weights[1]:
        raise RuntimeError(
            f"linear: an input of shape {given} has {given[-1]} features, but a weight of shape "
            f"{weights} takes {weights[1]}"
        )
    _check_dtypes("linear", input, weight, bias)
    shape = (*given[:-1], weights[0])
    if bias is not None and strides.broadcast("linear", [shape, bias._impl.shape]) != shape:
        raise RuntimeError(
            f"linear: a bias of shape {bias._impl.shape} does not fit a result of {shape}"
        )
    return TensorImpl.dense(shape, input.dtype, input.device)


@composite(
    "linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor",
    variants="",
    shape=_linear_shape,
    derivative=Derivative(
        "AddmmBackward0",
        bias=lambda grad: grad,
        input=_input_gradient,
        weight=lambda grad, input: mm.call(_as_rows(grad).t(), _as_rows(input)),
    ),
)
def linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """``input @ weight.T + bias``."""
    product = matmul(input, weight.t())
    return product if bias is None else product + bias
