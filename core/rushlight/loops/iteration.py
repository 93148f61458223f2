"""The iteration planner: the order and merging of a launch's dimensions, and overlap."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.loops.ir import Geometry
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import Shape, broadcast_strides, dense_strides, memory_order
from rushlight.tensors.tensor import Tensor


def result_order(shape: Shape, operands: Sequence[TensorImpl]) -> Sequence[int] | None:
    """The layout of a pointwise result, which follows its operands'; None if contiguous."""
    for impl in operands:
        if not impl.is_contiguous:
            break
    else:
        return None
    return memory_order(shape, [broadcast_strides(x.shape, x.strides, shape) for x in operands])


def position_strides(shape: Shape, dims: Shape | None) -> Shape:
    """The strides that number the elements within ``dims``, or within the whole, in C order."""
    if dims is None:
        return dense_strides(shape)
    steps = dense_strides(tuple([size if dim in dims else 1 for dim, size in enumerate(shape)]))
    return tuple([step if dim in dims else 0 for dim, step in enumerate(steps)])


def geometry_of(
    shape: Shape, swept: Shape | None, operands: Sequence[TensorImpl], positions: int
) -> Geometry:
    """The geometry of a launch over ``shape``, to which its arrays broadcast."""
    if swept is None and (count := operands[0].numel) > 1:
        for impl in operands:
            if not impl.is_contiguous or impl.shape != shape:
                break
        else:  # the usual case, in a tenth of the time
            return Geometry((count,), (), ((1,),) * (len(operands) + positions))
    steps = [broadcast_strides(x.shape, x.strides, shape) for x in operands]
    if positions:
        steps += [position_strides(shape, swept)] * positions
    return plan_geometry(shape, swept, steps)


def plan_geometry(shape: Shape, swept: Shape | None, strides: Sequence[Shape]) -> Geometry:
    """Order the dimensions by stride, and merge those that every operand steps through evenly.

    ``strides`` are the operands', already broadcast to ``shape``. With ``swept`` None, the kernel
    has no sweeps.
    """
    dims = [dim for dim, size in enumerate(shape) if size != 1]
    if len(dims) > 1:
        sizes = tuple([shape[dim] for dim in dims])
        order = memory_order(sizes, [tuple([each[dim] for dim in dims]) for each in strides])
        dims = [dims[index] for index in order]
    parallel, steps = _merge(shape, [dim for dim in dims if dim not in (swept or ())], strides)
    inner: Shape = ()
    if swept is not None:
        empty = [dim for dim in swept if not shape[dim]][:1]  # then the others need no loops
        inner, inner_steps = _merge(shape, empty or [dim for dim in dims if dim in swept], strides)
        steps += inner_steps
    return Geometry(parallel, inner, tuple(zip(*steps, strict=True)))


def _merge(
    shape: Shape, dims: list[int], strides: Sequence[Shape]
) -> tuple[Shape, list[list[int]]]:
    """The merged sizes, and for each of them the operands' strides."""
    sizes: list[int] = []
    steps: list[list[int]] = []
    for dim in dims:
        size, step = shape[dim], [each[dim] for each in strides]
        if sizes and steps[-1] == [size * stride for stride in step]:
            sizes[-1], steps[-1] = sizes[-1] * size, step
        else:
            sizes.append(size)
            steps.append(step)
    return tuple(sizes) or (1,), steps or [[0] * len(strides)]


def check_distinct_elements(name: str, written: TensorImpl) -> None:
    if written.is_expanded:
        raise RuntimeError(
            f"{name}: more than one element of the written-to tensor (shape {written.shape}, "
            f"strides {written.strides}) refers to a single memory location; clone() it first"
        )


def overlaps(first: Tensor, second: Tensor) -> bool:
    """Whether the two tensors' extents in memory meet. Their elements may still interleave."""
    if first._storage is not second._storage:
        return False
    starts = [x._offset * x._impl.dtype.itemsize for x in (first, second)]
    ends = [(x._offset + x._impl.span) * x._impl.dtype.itemsize for x in (first, second)]
    return max(starts) < min(ends)


def separate(name: str, written: Tensor, read: Tensor) -> Tensor:
    """``read``, or a copy of it, that stays unchanged while ``written`` is written elementwise."""
    if not overlaps(written, read):
        return read
    ours, theirs = written._impl, read._impl
    steps = broadcast_strides(theirs.shape, theirs.strides, ours.shape)
    in_step = zip(ours.shape, ours.strides, steps, strict=True)
    if written._offset == read._offset and all(size == 1 or a == b for size, a, b in in_step):
        return read
    return apart(name, written, read)


def apart(name: str, written: Tensor, read: Tensor) -> Tensor:
    """``read``, or a copy if it may overlap ``written``. Where it must, PyTorch refuses."""
    if not overlaps(written, read):
        return read
    if written._impl.is_dense and read._impl.is_dense:
        raise RuntimeError(
            f"{name}: some elements of the input tensor and the written-to tensor refer to a "
            "single memory location; clone() the input first"
        )
    return read.data.clone()
