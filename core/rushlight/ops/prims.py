"""The primitives: all that a device has to compute.

They do no promotion: the operands of one call share a dtype, and the caller has checked what it
can. Pointwise operands broadcast. Any operand may be strided, and so may a tensor that is written.
Those that have a decomposition here are optional. None is differentiable by itself.
"""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

from rushlight.autograd._derivative import CONSTANT
from rushlight.dispatch.backend import Backend
from rushlight.dispatch.keys import Plan
from rushlight.dispatch.operator import Operator, tensors_in
from rushlight.loops import indexing
from rushlight.loops.iteration import result_order
from rushlight.ops import _special
from rushlight.ops._loop import Loop
from rushlight.ops._promotion import ANY, FLOATING, INTEGER, INTEGRAL, NONE, NUMERIC
from rushlight.tensors import dtypes
from rushlight.tensors.devices import device
from rushlight.tensors.host import to_array
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import Shape, broadcast, wrap_dims
from rushlight.tensors.tensor import Tensor

Rule = Callable[..., Any]
Categories = frozenset[dtypes.Category]


def _primitive(schema: str, doc: str | None, rule: Rule, default: Rule | None = None) -> Operator:
    op = Operator(f"prims::{schema}", doc)
    op.shape_rule, op.decomposition = rule, default
    return op


def _rendered(op: Operator, body: Rule | None = None, **options: Any) -> Operator:
    """Let a renderer run the primitive when it is called alone."""

    def plan(backend: Backend, args: tuple[Any, ...]) -> Plan | None:
        if backend.renderer is None:
            return None
        assert op.shape_rule is not None
        op.shape_rule(*args)
        if not loops:
            loops.append(Loop(op, body or op.entry, NONE, **options))
        return loops[0].plan(backend, args)

    loops: list[Loop] = []
    op.generic = plan
    return op


def _shared_dtype(name: str, tensors: list[Tensor], accepts: Categories = ANY) -> dtypes.dtype:
    found = [tensor._impl.dtype for tensor in tensors]
    if len(set(found)) > 1 or found[0].to_real()._category not in accepts:
        raise RuntimeError(f"prims.{name}: cannot take operands of {', '.join(map(str, found))}")
    return found[0]


def _elementwise(name: str, args: tuple[Any, ...], dtype: dtypes.dtype) -> TensorImpl:
    impls = [tensor._impl for tensor in tensors_in(args)]
    shape = broadcast(name, [impl.shape for impl in impls])
    return TensorImpl.dense(shape, dtype, impls[0].device, result_order(shape, impls))


def _pointwise(
    name: str,
    arity: int,
    accepts: Categories,
    doc: str,
    result: dtypes.dtype | None = None,
    default: Rule | None = None,
) -> Operator:
    def rule(*args: Tensor) -> TensorImpl:
        shared = _shared_dtype(name, list(args), accepts)
        return _elementwise(name, args, result or shared)

    parameters = ", ".join(["Tensor self", "Tensor other"][:arity])
    return _rendered(_primitive(f"{name}({parameters}) -> Tensor", doc, rule, default))


# Integer arithmetic wraps, and nothing may trap. Floating-point functions are as in C.
neg = _pointwise("neg", 1, NUMERIC, "``-x``.")
abs = _pointwise("abs", 1, NUMERIC, "``|x|``.")
floor = _pointwise("floor", 1, FLOATING, "Round down.")
round = _pointwise("round", 1, FLOATING, "Round to the nearest integer, and halves to even.")
sqrt = _pointwise("sqrt", 1, FLOATING, "The square root.")
exp = _pointwise("exp", 1, FLOATING, "``e ** x``.")
expm1 = _pointwise("expm1", 1, FLOATING, "``e ** x - 1``, accurate near zero.")
log = _pointwise("log", 1, FLOATING, "The natural logarithm.")
log1p = _pointwise("log1p", 1, FLOATING, "``log(1 + x)``, accurate near zero.")
sin = _pointwise("sin", 1, FLOATING, "The sine.")
cos = _pointwise("cos", 1, FLOATING, "The cosine.")
tanh = _pointwise("tanh", 1, FLOATING, "The hyperbolic tangent.")
erf = _pointwise("erf", 1, FLOATING, "The error function.", default=_special.erf)
erfc = _pointwise("erfc", 1, FLOATING, "``1 - erf(x)``, accurately.", default=_special.erfc)
bitwise_not = _pointwise("bitwise_not", 1, INTEGRAL, "``~x``.")

add = _pointwise("add", 2, NUMERIC, "``x + y``.")
sub = _pointwise("sub", 2, NUMERIC, "``x - y``.")
mul = _pointwise("mul", 2, NUMERIC, "``x * y``.")
div = _pointwise("div", 2, FLOATING, "``x / y``.")
floor_divide = _pointwise("floor_divide", 2, INTEGER, "``x // y``; any value if y is zero.")
fmod = _pointwise("fmod", 2, FLOATING, "The remainder that has the sign of x.")
pow = _pointwise("pow", 2, FLOATING, "``x ** y``.")
atan2 = _pointwise("atan2", 2, FLOATING, "The angle of the point with height x and abscissa y.")
maximum = _pointwise("maximum", 2, ANY, "The greater, or NaN if either is.")
minimum = _pointwise("minimum", 2, ANY, "The lesser, or NaN if either is.")
bitwise_and = _pointwise("bitwise_and", 2, INTEGRAL, "``x & y``.")
bitwise_or = _pointwise("bitwise_or", 2, INTEGRAL, "``x | y``.")
bitwise_xor = _pointwise("bitwise_xor", 2, INTEGRAL, "``x ^ y``.")
shift_left = _pointwise("shift_left", 2, INTEGER, "``x << y``, with y from 0 to the width less 1.")
shift_right = _pointwise("shift_right", 2, INTEGER, "``x >> y``, with y as for ``shift_left``.")
eq = _pointwise("eq", 2, ANY, "``x == y``.", dtypes.bool_)
lt = _pointwise("lt", 2, ANY, "``x < y``.", dtypes.bool_)
le = _pointwise("le", 2, ANY, "``x <= y``.", dtypes.bool_)


def _ruled(schema: str, default: Rule | None = None) -> Callable[[Rule], Operator]:
    return lambda rule: _primitive(schema, rule.__doc__, rule, default)


@_rendered
@_ruled("where(Tensor condition, Tensor self, Tensor other) -> Tensor")
def where(condition: Tensor, self: Tensor, other: Tensor) -> TensorImpl:
    """``self`` where the bool condition holds, and ``other`` elsewhere."""
    if condition.dtype is not dtypes.bool_:
        raise RuntimeError(f"where: the condition must be a bool tensor, got {condition.dtype}")
    return _elementwise("where", (condition, self, other), _shared_dtype("where", [self, other]))


@_rendered
@_ruled("convert(Tensor self, ScalarType dtype) -> Tensor")
def convert(self: Tensor, dtype: dtypes.dtype) -> TensorImpl:
    """Convert as C does. A float that the integer type cannot hold gives any value."""
    return _elementwise("convert", (self,), dtype)


@_rendered
@_ruled("bitcast(Tensor self, ScalarType dtype) -> Tensor")
def bitcast(self: Tensor, dtype: dtypes.dtype) -> TensorImpl:
    """Read each element's bits as another numeric dtype of the same size."""
    if dtype.itemsize != self.dtype.itemsize or dtypes.bool_ in (dtype, self.dtype):
        raise RuntimeError(f"prims.bitcast: cannot read {self.dtype} as {dtype}")
    return _elementwise("bitcast", (self,), dtype)


@_ruled("copy_(Tensor(a!) self, Tensor src) -> Tensor(a!)")
def copy_(self: Tensor, src: Tensor) -> TensorImpl:
    """Write ``src``, which broadcasts, into ``self``. They do not overlap, or are the same."""
    _shared_dtype("copy_", [self, src])
    if broadcast("copy_", [self._impl.shape, src._impl.shape]) != self._impl.shape:
        raise RuntimeError(f"copy_: cannot fit shape {src._impl.shape} into {self._impl.shape}")
    return self._impl


_rendered(copy_, lambda src: src)


def _full(size: Shape, value: float, dtype: dtypes.dtype, device: device) -> Tensor:
    from rushlight.ops.creation import empty

    return empty(size, dtype=dtype, device=device)._fill_(value)


@_ruled("full(int[] size, Scalar value, ScalarType dtype, Device device) -> Tensor")
def full(size: Shape, value: float, dtype: dtypes.dtype, device: device) -> TensorImpl:
    """A tensor of one value, which is of the dtype's kind."""
    return TensorImpl.dense(size, dtype, device)


@_ruled("iota(int length, Device device) -> Tensor")
def iota(length: int, device: device) -> TensorImpl:
    """The int64 numbers from 0 up to ``length``."""
    return TensorImpl.dense((length,), dtypes.int64, device)


def _iota(length: int, device: device) -> Tensor:
    return full((length,), 0, dtypes.int64, device)._ramp_(0, 1)


def _through_a_loop(op: Operator, build: Rule) -> None:
    """A renderer has no operand to iterate over here, so it fills a new tensor in place."""
    op.generic = lambda backend, args: None if backend.renderer is None else build


_through_a_loop(full, _full)
_through_a_loop(iota, _iota)


def _row_shape(self: Tensor, dims: Shape | None) -> Shape:
    shape = self._impl.shape
    return tuple([size if dims is None or dim in dims else 1 for dim, size in enumerate(shape)])


def _position(self: Tensor, dims: Shape | None) -> Tensor:
    shape = _row_shape(self, dims)
    return iota(math.prod(shape), self.device).view(shape)


@_ruled("position(Tensor self, int[]? dims) -> Tensor", _position)
def position(self: Tensor, dims: Shape | None) -> TensorImpl:
    """Number the elements of a row along ``dims``; or, in a pointwise body, of the whole tensor."""
    return TensorImpl.dense(_row_shape(self, dims), dtypes.int64, self.device)


def _length(self: Tensor, dims: Shape) -> Tensor:
    count = math.prod(_row_shape(self, dims))
    return full((), count, dtypes.int64, self.device)


@_ruled("length(Tensor self, int[] dims) -> Tensor", _length)
def length(self: Tensor, dims: Shape) -> TensorImpl:
    """The number of elements in a row along ``dims``, as a 0-dim int64 tensor."""
    return TensorImpl.dense((), dtypes.int64, self.device)


def _check(self: Tensor, ok: Tensor, error: str, message: str) -> Tensor:
    if ok._impl.numel and not ok.all().item():
        raise getattr(builtins, error)(message)
    return self.expand(broadcast("check", [self._impl.shape, ok._impl.shape]))


@_ruled("check(Tensor self, Tensor ok, str error, str message) -> Tensor", _check)
def check(self: Tensor, ok: Tensor, error: str, message: str) -> TensorImpl:
    """``self``, if all of ``ok`` is true. Otherwise the built-in exception named ``error``."""
    return _elementwise("check", (self, ok), self.dtype)


check.raises = True


def _combining(name: str, accepts: Categories, doc: str, scans: bool = False) -> Operator:
    def rule(self: Tensor, dims: Shape) -> TensorImpl:
        shape, dtype = self._impl.shape, _shared_dtype(name, [self], accepts)
        if wrap_dims(name, dims, len(shape)) != dims or (scans and len(dims) > 1):
            raise RuntimeError(f"prims.{name}: cannot work along {dims} of shape {shape}")
        if not scans:
            shape = tuple([1 if dim in dims else size for dim, size in enumerate(shape)])
        return TensorImpl.dense(shape, dtype, self.device)

    op = _primitive(f"{name}(Tensor self, int[] dims) -> Tensor", doc, rule)
    return _rendered(op, along="dims")


# The dimensions are not negative. Reduced ones stay, with size 1. A scan has one, or none if the
# tensor is 0-dim.
sum = _combining("sum", NUMERIC, "The sum, with an error that does not grow with the length.")
prod = _combining("prod", NUMERIC, "The product.")
amax = _combining("amax", ANY, "The greatest of a row that is not empty, or NaN if it has one.")
amin = _combining("amin", ANY, "The least of a row that is not empty, or NaN if it has one.")
cumsum = _combining("cumsum", NUMERIC, "The running sum.", scans=True)
cumprod = _combining("cumprod", NUMERIC, "The running product.", scans=True)
# These are optional: their decompositions are with the other scans by doubling.
cummax = _combining("cummax", ANY, "The greatest so far, or NaN after one.", scans=True)
cummin = _combining("cummin", ANY, "The least so far, or NaN after one.", scans=True)


def _check_index(name: str, indexed: Tensor, dim: int, index: Tensor) -> None:
    outer, inner = indexed._impl.shape, index._impl.shape
    fits = len(outer) == len(inner) and 0 <= dim < len(outer)
    if not fits or any(inner[d] > outer[d] for d in range(len(outer)) if d != dim):
        raise RuntimeError(
            f"{name}: an index of shape {inner} must have as many dimensions as the tensor of "
            f"shape {outer}, and be no larger apart from dimension {dim}"
        )
    if index.dtype is not dtypes.int64:
        raise RuntimeError(f"{name}: the index must be int64, got {index.dtype}")


@_ruled("gather(Tensor self, int dim, Tensor index) -> Tensor")
def gather(self: Tensor, dim: int, index: Tensor) -> TensorImpl:
    """For dim 1, ``result[i, j] = self[i, index[i, j]]``. The core checks the indices."""
    _check_index("gather", self, dim, index)
    return TensorImpl.dense(index._impl.shape, self.dtype, self.device)


@_ruled("scatter_(Tensor(a!) self, int dim, Tensor index, Tensor src, str? how) -> Tensor(a!)")
def scatter_(self: Tensor, dim: int, index: Tensor, src: Tensor, how: str | None) -> TensorImpl:
    """For dim 1, ``self[i, index[i, j]] = src[i, j]``, with indices checked as in ``gather``.

    With ``how``, which names add, mul, maximum or minimum, each value is combined with what is
    there. ``src`` has the shape of ``index``.
    """
    _check_index("scatter", self, dim, index)
    _shared_dtype("scatter_", [self, src], ANY if how in (None, "maximum", "minimum") else NUMERIC)
    if src._impl.shape != index._impl.shape or how not in (
        None,
        "add",
        "mul",
        "maximum",
        "minimum",
    ):
        raise RuntimeError(
            f"prims.scatter_: cannot scatter {src._impl} by {index._impl} with {how}"
        )
    return self._impl


def _indices_in_range(self: Tensor, dim: int, index: Tensor, *rest: Any) -> None:
    size = self._impl.shape[dim]
    if index.numel() and not ((index >= 0) & (index < size)).all():
        raise indexing.out_of_range(index, dim, size)


gather.precondition = scatter_.precondition = _indices_in_range
gather.generic = lambda backend, args: indexing.plan_gather(gather, backend, args)
scatter_.generic = lambda backend, args: indexing.plan_scatter(scatter_, backend, args)


@_ruled("argsort(Tensor self) -> Tensor")
def argsort(self: Tensor) -> TensorImpl:
    """The indices that sort the last dimension stably, with NaN last."""
    if not self._impl.shape:
        raise RuntimeError("prims.argsort: the tensor must have a dimension")
    return TensorImpl.dense(self._impl.shape, dtypes.int64, self.device)


@_ruled("matmul(Tensor self, Tensor other) -> Tensor")
def matmul(self: Tensor, other: Tensor) -> TensorImpl:
    """Matrix products over equal leading dimensions. Half types accumulate in float32."""
    left, right = self._impl.shape, other._impl.shape
    if not 2 <= len(left) == len(right) or left[:-2] != right[:-2] or left[-1] != right[-2]:
        raise RuntimeError(f"prims.matmul: cannot multiply shapes {left} and {right}")
    dtype = _shared_dtype("matmul", [self, other], NUMERIC)
    return TensorImpl.dense((*left[:-1], right[-1]), dtype, self.device)


item = Operator("prims::item(Tensor self) -> Scalar", "The only element, as a Python number.")
item.derivative = CONSTANT
item.decomposition = lambda self: to_array(self).item()
