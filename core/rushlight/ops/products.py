"""Products of matrices and vectors."""

from __future__ import annotations

import math
from collections.abc import Callable

from rushlight.autograd._derivative import Derivative
from rushlight.dispatch.keys import Plan
from rushlight.dispatch.operator import Operator
from rushlight.ops import prims
from rushlight.ops._declare import composite, in_place_form, staged, synonyms
from rushlight.ops._families import pointwise
from rushlight.ops._promotion import common_dtype, fit
from rushlight.ops.arithmetic import where
from rushlight.ops.joining import stack
from rushlight.tensors import dtypes, strides
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.tensor import Tensor, method


def check_dtypes(name: str, first: Tensor, *others: Tensor | None) -> None:
    for other in others:
        if other is not None and other._impl.dtype is not first._impl.dtype:
            raise RuntimeError(
                f"{name}: the operands must have one dtype, got {first.dtype} and {other.dtype}"
            )
    if first._impl.dtype is dtypes.bool_:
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
        check_dtypes(name, self, mat2)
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


@staged("matmul(Tensor self, Tensor other) -> Tensor")
def matmul(self: Tensor, other: Tensor) -> Plan:
    """The matrix product, with batches broadcast. A vector counts as a row or a column."""
    left, right = self._impl.shape, other._impl.shape
    if not left or not right:
        raise _mismatch("matmul", self, other, "neither may be 0-dim")
    _check_inner("matmul", self, other, left[-1], right[-min(2, len(right))])
    check_dtypes("matmul", self, other)
    if len(left) == len(right) == 2:
        return mm.entry
    if len(right) == 1:
        return lambda x, y: mm.call(_as_rows(x), y.unsqueeze(1)).view(left[:-1])
    if len(right) == 2:
        shape = (*left[:-1], right[1])
        return lambda x, y: mm.call(_as_rows(x), y).view(shape)
    if len(left) == 1:
        return lambda x, y: matmul(x.unsqueeze(0), y).squeeze(-2)
    if left[:-2] == right[:-2]:
        return _matrix_product.entry
    batch = strides.broadcast("matmul", [left[:-2], right[:-2]])
    left, right = batch + left[-2:], batch + right[-2:]
    return lambda x, y: _matrix_product.call(x.expand(left), y.expand(right))


@composite("dot(Tensor self, Tensor tensor) -> Tensor")
def dot(self: Tensor, tensor: Tensor) -> Tensor:
    """The inner product of two vectors."""
    if not self.ndim == tensor.ndim == 1:
        raise _mismatch("dot", self, tensor, "both must be vectors")
    return matmul(self, tensor)


@composite("vdot(Tensor self, Tensor other) -> Tensor")
def vdot(self: Tensor, other: Tensor) -> Tensor:
    """``dot`` with the conjugate of ``self``."""
    if not self.ndim == other.ndim == 1:
        raise _mismatch("vdot", self, other, "both must be vectors")
    return matmul(self.conj(), other)


@composite("mv(Tensor self, Tensor vec) -> Tensor")
def mv(self: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    if (self.ndim, vec.ndim) != (2, 1):
        raise _mismatch("mv", self, vec, "expected a matrix and a vector")
    return matmul(self, vec)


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
    check_dtypes("linear", input, weight, bias)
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


@pointwise(
    "_scale_and_add(Tensor base, Tensor product, Scalar beta, Scalar alpha) -> Tensor",
    derivative=Derivative(
        base=lambda grad, beta: grad * beta, product=lambda grad, alpha: grad * alpha
    ),
)
def _scale_and_add(base: Tensor, product: Tensor, beta: Tensor, alpha: Tensor) -> Tensor:
    return where(beta == 0, beta, beta * base) + alpha * product


def _add_product(
    name: str, self: Tensor, product: Tensor, beta: float, alpha: float, dtype: dtypes.dtype
) -> Tensor:
    shape = product._impl.shape
    if strides.broadcast(name, [self._impl.shape, shape]) != shape:
        raise RuntimeError(f"{name}: cannot add shape {self._impl.shape} to a product of {shape}")
    factors = [fit(name, factor, product.dtype) for factor in (beta, alpha)]
    return _scale_and_add(self.to(product.dtype), product, *factors).to(dtype).contiguous()


def _accumulating(
    name: str, left: str, right: str, what: str, multiply: Callable[[Tensor, Tensor], Tensor]
) -> Operator:
    """Declare the operator, and return its in-place form."""

    def general(self: Tensor, x: Tensor, y: Tensor, beta: float, alpha: float) -> Tensor:
        wide = dtypes.widened(self.dtype)
        return _add_product(name, self, multiply(x.to(wide), y.to(wide)), beta, alpha, self.dtype)

    def layer(self: Tensor, x: Tensor, y: Tensor, beta: float, alpha: float) -> Tensor:
        if beta == alpha == 1:
            return linear.call(x, y.t(), self)  # which a device may do in one kernel
        return general(self, x, y, beta, alpha)

    def body(self: Tensor, x: Tensor, y: Tensor, beta: float, alpha: float) -> Plan:
        check_dtypes(name, self, x, y)
        is_layer = multiply is mm and x.ndim == y.ndim == 2 and self._impl.shape == y.shape[1:]
        return layer if is_layer and x.shape[1] == y.shape[0] else general

    body.__doc__ = f"``beta * self`` plus ``alpha`` times {what}. A zero ``beta`` hides NaN too."
    operands = f"Tensor self, Tensor {left}, Tensor {right}"
    schema = f"{name}({operands}, *, Scalar beta=1, Scalar alpha=1) -> Tensor"
    return in_place_form(staged(schema)(body))


def _summed_products(left: Tensor, right: Tensor) -> Tensor:
    if not left.ndim == right.ndim == 3 or left.shape[::2] != right.shape[:2]:
        raise _mismatch("addbmm", left, right, "expected (b, n, m) and (b, m, p)")
    return mm.call(left.transpose(0, 1).flatten(1), right.flatten(0, 1))


_accumulating("addmm", "mat1", "mat2", "the matrix product", mm)
_accumulating("addmv", "mat", "vec", "the product of the matrix and the vector", mv)
_accumulating("baddbmm", "batch1", "batch2", "each matrix product", bmm)
_addbmm_ = _accumulating(
    "addbmm", "batch1", "batch2", "the sum of the matrix products", _summed_products
)


@method
def addbmm_(
    self: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """The in-place form of ``addbmm``. A tensor that broadcasts grows to the product's shape.

    A view does not, since it would run over its neighbours.
    """
    may_grow = self._base is None and isinstance(batch1, Tensor) and isinstance(batch2, Tensor)
    if may_grow and self.shape != (*batch1.shape[1:2], *batch2.shape[2:]):
        result = self.addbmm(batch1, batch2, beta=beta, alpha=alpha)
        return self.resize_(result.shape).copy_(result)
    return _addbmm_(self, batch1, batch2, beta=beta, alpha=alpha)


@composite("outer(Tensor self, Tensor vec2) -> Tensor")
def outer(self: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of the products of each element of one vector with each of the other."""
    if not self.ndim == vec2.ndim == 1:
        raise _mismatch("outer", self, vec2, "both must be vectors")
    return (self.unsqueeze(1) * vec2).contiguous()


synonyms(outer, "ger")


@composite(
    "addr(Tensor self, Tensor vec1, Tensor vec2, *, Scalar beta=1, Scalar alpha=1) -> Tensor",
    in_place=True,
)
def addr(self: Tensor, vec1: Tensor, vec2: Tensor, beta: float, alpha: float) -> Tensor:
    """``beta * self + alpha * outer(vec1, vec2)``. A zero ``beta`` hides NaN too."""
    dtype = common_dtype((self, vec1, vec2))
    for factor in (beta, alpha):
        if (isinstance(factor, bool) and dtype is not dtypes.bool_) or (
            isinstance(factor, float) and not dtype._is_inexact
        ):
            raise RuntimeError(f"addr: {factor} cannot scale a result of {dtype}")
    wide = dtypes.widened(dtype)
    return _add_product("addr", self, outer(vec1.to(wide), vec2.to(wide)), beta, alpha, dtype)


@composite("kron(Tensor self, Tensor other) -> Tensor")
def kron(self: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a block of ``other`` for each element of ``self``, scaled by it."""
    rank = max(self.ndim, other.ndim)
    left, right = ((1,) * (rank - x.ndim) + x._impl.shape for x in (self, other))
    blocks = self.reshape([n for size in left for n in (size, 1)])
    product = blocks * other.reshape([n for size in right for n in (1, size)])
    return product.contiguous().view([m * n for m, n in zip(left, right, strict=True)])


@composite("cross(Tensor self, Tensor other, int? dim=None) -> Tensor")
def cross(self: Tensor, other: Tensor, dim: int | None) -> Tensor:
    """The cross product of the vectors along ``dim``, by default the first of size 3."""
    if dim is None:
        dim = self._impl.shape.index(3) if 3 in self._impl.shape else -1
    if self.ndim != other.ndim or not self.ndim or not self.size(dim) == other.size(dim) == 3:
        raise _mismatch("cross", self, other, "expected equal ranks, and vectors of size 3")
    check_dtypes("cross", self, other)
    a, b = (x.to(dtypes.widened(x.dtype)).unbind(dim) for x in (self, other))
    parts = [a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return stack(parts, dim).to(self.dtype)


@composite("trace(Tensor self) -> Tensor")
def trace(self: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if self.ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, got shape {self._impl.shape}")
    check_dtypes("trace", self)
    return self.diagonal().sum()
