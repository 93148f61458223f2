"""The kernels of the gather and scatter primitives, with their indices checked."""

from __future__ import annotations

import functools
from typing import Any

from rushlight.dispatch.backend import Backend
from rushlight.dispatch.keys import Plan
from rushlight.dispatch.operator import Operator
from rushlight.loops import binding, splitting
from rushlight.loops.fusion import Dataflow
from rushlight.loops.ir import Kernel, Value
from rushlight.loops.iteration import plan_geometry
from rushlight.loops.renderer import Launch
from rushlight.tensors import dtypes
from rushlight.tensors.host import to_array
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.wrappers import innermost


class OutOfRangeError(IndexError, RuntimeError):
    """An index tensor points outside its dimension. PyTorch raises either, by operator."""


def out_of_range(index: Tensor | None, dim: int, size: int) -> OutOfRangeError:
    subject = "an index"
    if index is not None:
        indices = to_array(innermost(index))
        subject = f"index {indices.max() if indices.max() >= size else indices.min()}"
    return OutOfRangeError(f"{subject} is out of bounds for dimension {dim} with size {size}")


def _address(flow: Dataflow, swept: bool) -> tuple[Value, Value]:
    """The offset that the next array, of indices, asks for; and whether it is in range."""
    size, stride = flow.scalar(dtypes.int64), flow.scalar(dtypes.int64)
    index = flow.load(flow.array(dtypes.int64, False, swept))
    zero = flow.add("constant", dtypes.int64, attribute=0)
    above, below = (
        flow.add("le", dtypes.bool_, zero, index),
        flow.add("lt", dtypes.bool_, index, size),
    )
    ok = flow.add("bitwise_and", dtypes.bool_, above, below)
    checked = flow.add("check", dtypes.int64, index, ok, attribute=0)
    return flow.add("mul", dtypes.int64, checked, stride), ok


@functools.cache
def _gather_kernel(dtype: dtypes.dtype) -> Kernel:
    flow = Dataflow(has_rows=False)
    result, source = flow.array(dtype, True, False), flow.array(dtype, False, False)
    flow.store(result, flow.load(source, *_address(flow, swept=False)))
    return flow.fuse()


@functools.cache
def _scatter_kernel(dtype: dtypes.dtype, how: str | None) -> Kernel:
    # Only indices along one line can collide, so that line is swept, and the rest is parallel.
    flow = Dataflow(has_rows=True)
    target, source = flow.array(dtype, True, False), flow.array(dtype, False, True)
    flow.add("scatter", dtype, flow.load(source), *_address(flow, True), attribute=(target, how))
    return flow.fuse()


def _bind(
    op: Operator,
    backend: Backend,
    args: tuple[Any, ...],
    kernel: Kernel,
    strides: list[Shape],
    wiring: binding.Wiring,
    new_results: list[TensorImpl],
) -> Plan:
    indexed, dim, index = args[0]._impl, args[1], args[2]._impl
    size = indexed.shape[dim]
    launch: Launch = binding.nothing
    if index.numel:
        swept = (dim,) if kernel.sweeps else None
        geometry = plan_geometry(index.shape, swept, [*strides, index.strides])
        launch = splitting.render(backend.renderer, kernel, geometry, indexed.device)

    def explain(status: int, *args: Any) -> Exception:
        return out_of_range(args[2] if args else None, dim, size)

    return binding.bind(op, launch, wiring, new_results, (size, indexed.strides[dim]), explain)


def _across(impl: TensorImpl, dim: int) -> Shape:
    return (*impl.strides[:dim], 0, *impl.strides[dim + 1 :])


def plan_gather(op: Operator, backend: Backend, args: tuple[Any, ...]) -> Plan | None:
    if backend.renderer is None or op.shape_rule is None:
        return None
    result, source = op.shape_rule(*args), args[0]._impl
    wiring = binding.Wiring(3, results=(None,), inputs=(0, 2), scalars=(None, None))
    strides = [result.strides, _across(source, args[1])]
    return _bind(op, backend, args, _gather_kernel(source.dtype), strides, wiring, [result])


def plan_scatter(op: Operator, backend: Backend, args: tuple[Any, ...]) -> Plan | None:
    if backend.renderer is None or op.shape_rule is None:
        return None
    target, dim, _, source, how = args
    op.shape_rule(*args)
    wiring = binding.Wiring(5, results=(0,), inputs=(3, 2), scalars=(None, None))
    strides = [_across(target._impl, dim), source._impl.strides]
    return _bind(op, backend, args, _scatter_kernel(target.dtype, how), strides, wiring, [])
