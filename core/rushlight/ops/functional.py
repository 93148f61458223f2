"""Pure twins of the operators that write: each changes copies of its targets, and returns those."""

from __future__ import annotations

import re
from typing import Any

from rushlight._locks import forksafe_lock
from rushlight.dispatch.operator import Operator
from rushlight.ops._declare import composite
from rushlight.ops.views import _as_strided, batched_like
from rushlight.tensors import strides
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor

_twins: dict[Operator, Operator] = {}
_lock = forksafe_lock()


@composite(
    "_write_(Tensor(a!) self, Tensor src, int[] size, int[] stride, int skip) -> Tensor(a!)",
    variants="",
)
def write_(self: Tensor, src: Tensor, size: Shape, stride: Shape, skip: int) -> Tensor:
    _as_strided.call(self, size, stride, skip).copy_(src)
    return self


def may_overlap(impl: TensorImpl) -> bool:
    """Whether two elements may be one in memory, as in the windows that indexing scatters to."""
    return impl.numel > 0 and strides.may_overlap(impl.shape, impl.strides)


def spanned(tensor: Tensor) -> Tensor:
    """All the memory from a tensor's first element to its last, as a vector."""
    return _as_strided.call(tensor, (tensor._impl.span,), (1,), 0)


def pure(op: Operator) -> Operator:
    """The twin of an operator, which is named like ``pure.add_.Tensor``."""
    with _lock:
        if op not in _twins:
            _twins[op] = _declare(op)
        return _twins[op]


def _declare(op: Operator) -> Operator:
    written = op.schema.written

    def layouts(args: Any) -> list[TensorImpl]:
        found = []
        for impl in (args[position]._impl for position in written):
            dense = TensorImpl.dense(impl.shape, impl.dtype, impl.device, impl.order)
            kept = TensorImpl.of(impl.shape, impl.strides, impl.dtype, impl.device, dense.keys)
            is_kept = op is write_ or impl.is_dense or (op.loop is None and may_overlap(impl))
            found.append(kept if is_kept else dense)
        return found

    def describe(*args: Any) -> Any:
        return tuple(layouts(args)) if written[1:] else layouts(args)[0]

    def run(*args: Any) -> Any:
        copied = list(args)
        for position, impl in zip(written, layouts(args), strict=True):
            blank = batched_like(args[position], *args).new_empty_strided(impl.shape, impl.strides)
            if op is not write_ and may_overlap(impl):  # the copy's elements must overlap too
                spanned(blank).copy_(spanned(args[position]))
            else:
                blank.copy_(args[position])
            copied[position] = blank
        op.apply(copied)
        return tuple([copied[at] for at in written]) if written[1:] else copied[written[0]]

    signature = re.sub(r"\([^()]*!\)|!", "", op.schema.text.rpartition("->")[0])
    name = signature.strip().rpartition("::")[2]
    if op.namespace != "aten":
        name = f"{op.namespace}_{name}"
    results = f"({', '.join(['Tensor'] * len(written))})" if written[1:] else "Tensor"
    twin = Operator(f"pure::{name} -> {results}")
    twin.shape_rule, twin.decomposition, twin.mutating = describe, run, op
    twin.numbers, twin.crosses_devices = op.numbers, op.crosses_devices
    twin.takes_host_scalars, twin.loop = op.takes_host_scalars, op.loop
    return twin
