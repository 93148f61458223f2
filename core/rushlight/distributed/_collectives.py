"""The collectives on tensors. With ``async_op`` each returns a ``Work``, and else None.

``src`` and ``dst`` are global ranks, and ``group_src`` and ``group_dst`` places in the group.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np

from rushlight.distributed import _reductions
from rushlight.distributed._groups import Group, ProcessGroup, peer, seconds
from rushlight.distributed._launching import described, joined, on_device, on_host, own_collectives
from rushlight.distributed._reductions import ReduceOp, reduced
from rushlight.distributed._staging import (
    Array,
    apart,
    as_bytes,
    check_dtypes,
    operand,
    operands,
    plainly,
    read,
    room,
)
from rushlight.distributed._work import Work
from rushlight.tensors.tensor import Tensor

_OFFERED_TO_DEVICES = (ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX)
# Ranks that share a core each lose a time slice in a blocking call. Below this, that would show.
_POLLED_BYTES = 1 << 16


def _dense(tensor: Tensor) -> Tensor:
    with plainly():
        return tensor.contiguous()


def _check_count(name: str, tensor: Tensor, count: int) -> None:
    if tensor.numel() != count:
        raise ValueError(
            f"{name}: expected a tensor of {count} elements, got shape {tuple(tensor.shape)}"
        )


def _counted(counts: list[int], tensor: Tensor) -> str:
    return f"{counts[0] if len(set(counts)) == 1 else counts} of {tensor.dtype._name} for each rank"


def _in_parts(array: Array, counts: list[int]) -> list[Any]:
    """MPI's way to give a buffer with a part for each rank."""
    return [as_bytes(array), [count * array.itemsize for count in counts]]


def barrier(
    group: Group = None,
    async_op: bool = False,
    device_ids: Sequence[int] | None = None,
    timeout: timedelta | None = None,
) -> Work | None:
    """Wait until every rank has called it. No device is involved, whatever ``device_ids`` says."""
    if (found := joined("barrier", group)) is None:
        return None
    communicator = found._communicator
    limit = seconds("barrier", timeout, communicator.timeout)
    if not async_op:
        return communicator.run("barrier()", lambda: None, limit)
    future = communicator.start("barrier()", lambda: None, limit)
    return Work("barrier()", future.done, future.result, [])


def monitored_barrier(
    group: Group = None, timeout: timedelta | None = None, wait_all_ranks: bool = False
) -> None:
    """``barrier``. Every collective is monitored, and ends the job at its timeout."""
    if wait_all_ranks:
        raise NotImplementedError("monitored_barrier: it cannot tell which ranks are late")
    barrier(group, timeout=timeout)


def broadcast(
    tensor: Tensor,
    src: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Overwrite the tensor with that of one rank."""
    if (found := joined("broadcast", group)) is None:
        return None
    root = peer("broadcast", found, src, group_src)
    is_root = root == found.rank()
    tensor = operand("broadcast", tensor, written=not is_root)
    what = f"broadcast({described(tensor)}, src={found._ranks[root]})"
    results = [] if is_root else [tensor]
    if own := own_collectives(found, tensor):
        dense = _dense(tensor)
        return on_device(
            found, what, lambda: own.broadcast(dense, root), dense, results or [dense], async_op
        )
    array = read(tensor) if is_root else room(tensor)

    def collective(mpi: Any, comm: Any) -> Array:
        comm.Bcast(as_bytes(array), root)
        return array

    return on_host(found, what, collective, results, async_op)


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """Combine the ranks' tensors, in place."""
    if (found := joined("all_reduce", group)) is None:
        return None
    tensor = operand("all_reduce", tensor, written=True)
    _reductions.check("all_reduce", op, tensor.dtype)
    what = f"all_reduce({described(tensor)}, {op.name})"
    own = own_collectives(found, tensor) if op in _OFFERED_TO_DEVICES else None
    if own and own.reduces(tensor.dtype, op.value):
        dense = _dense(tensor)
        return on_device(
            found, what, lambda: own.all_reduce(dense, op.value), dense, [tensor], async_op
        )
    array = read(tensor)

    def collective(mpi: Any, comm: Any) -> Array:
        def combine(numbers: Array, how: Any) -> Array:
            if numbers.nbytes > _POLLED_BYTES:
                comm.Allreduce(mpi.IN_PLACE, numbers, how)
            else:
                found._communicator.job.finish(comm.Iallreduce(mpi.IN_PLACE, numbers, how), numbers)
            return numbers

        return reduced(mpi, array, op, comm.size, combine)

    return on_host(found, what, collective, [tensor], async_op)


def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Combine the ranks' tensors into that of one rank. The others' stay as they are."""
    if (found := joined("reduce", group)) is None:
        return None
    root = peer("reduce", found, dst, group_dst)
    is_root = root == found.rank()
    tensor = operand("reduce", tensor, written=is_root)
    _reductions.check("reduce", op, tensor.dtype)
    array = read(tensor)

    def collective(mpi: Any, comm: Any) -> Array:
        def combine(numbers: Array, how: Any) -> Array:
            total = np.empty_like(numbers) if is_root else None
            comm.Reduce(numbers, total, how, root)
            return numbers[:0].copy() if total is None else total

        return reduced(mpi, array, op, comm.size, combine)

    what = f"reduce({described(tensor)}, {op.name}, dst={found._ranks[root]})"
    return on_host(found, what, collective, [tensor] if is_root else [], async_op)


def _all_gather(
    group: ProcessGroup, results: list[Tensor], tensor: Tensor, counts: list[int], async_op: bool
) -> Work | None:
    what = f"all_gather({_counted(counts, tensor)})"
    if len(set(counts)) == 1 and (own := own_collectives(group, tensor, *results)):
        with plainly():
            dense, source = tensor.new_empty(sum(counts)), tensor.contiguous()
        return on_device(
            group, what, lambda: own.all_gather(dense, source), dense, results, async_op
        )
    target = room(*results)
    array = apart(read(tensor), target)

    def collective(mpi: Any, comm: Any) -> Array:
        comm.Allgatherv(as_bytes(array), _in_parts(target, counts))
        return target

    return on_host(group, what, collective, results, async_op)


def all_gather(
    tensor_list: list[Tensor], tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Fill the list's tensors with each rank's tensor. Their sizes may differ."""
    if (found := joined("all_gather", group)) is None:
        return None
    results = operands("all_gather", tensor_list, found.size(), written=True)
    tensor, counts = operand("all_gather", tensor), [result.numel() for result in results]
    check_dtypes("all_gather", tensor, results[0])
    _check_count("all_gather", tensor, counts[found.rank()])
    return _all_gather(found, results, tensor, counts, async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Fill the output with each rank's input in turn."""
    if (found := joined(name := "all_gather_into_tensor", group)) is None:
        return None
    result, tensor = operand(name, output_tensor, written=True), operand(name, input_tensor)
    check_dtypes(name, tensor, result)
    _check_count(name, result, tensor.numel() * found.size())
    return _all_gather(found, [result], tensor, [tensor.numel()] * found.size(), async_op)


def _roots_list(
    name: str, group: ProcessGroup, root: int, tensors: Any, like: Tensor, written: bool
) -> list[Tensor]:
    """The tensors, one for each rank, that the root must give and the others must not."""
    if root != group.rank():
        if tensors:
            raise ValueError(f"{name}: only rank {group._ranks[root]} may give a list")
        return []
    if tensors is None:
        raise ValueError(f"{name}: rank {group._ranks[root]} must give a list")
    found = operands(name, tensors, group.size(), written)
    check_dtypes(name, like, found[0])
    for tensor in found:
        _check_count(name, tensor, like.numel())
    return found


def gather(
    tensor: Tensor,
    gather_list: list[Tensor] | None = None,
    dst: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Fill the list of one rank, by default 0, with each rank's tensor."""
    if (found := joined("gather", group)) is None:
        return None
    root, tensor = peer("gather", found, dst, group_dst, 0), operand("gather", tensor)
    results = _roots_list("gather", found, root, gather_list, tensor, written=True)
    target = room(*results) if results else np.empty(0)
    array = apart(read(tensor), target)

    def collective(mpi: Any, comm: Any) -> Array:
        comm.Gather(as_bytes(array), as_bytes(target) if results else None, root)
        return target

    what = f"gather({described(tensor)}, dst={found._ranks[root]})"
    return on_host(found, what, collective, results, async_op)


def scatter(
    tensor: Tensor,
    scatter_list: list[Tensor] | None = None,
    src: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Fill each rank's tensor with its entry in the list of one rank, by default 0."""
    if (found := joined("scatter", group)) is None:
        return None
    root, tensor = peer("scatter", found, src, group_src, 0), operand("scatter", tensor, True)
    sources = _roots_list("scatter", found, root, scatter_list, tensor, written=False)
    target = room(tensor)
    array = as_bytes(apart(read(*sources), target)) if sources else None

    def collective(mpi: Any, comm: Any) -> Array:
        comm.Scatter(array, as_bytes(target), root)
        return target

    what = f"scatter({described(tensor)}, src={found._ranks[root]})"
    return on_host(found, what, collective, [tensor], async_op)


def _reduce_scatter(
    group: ProcessGroup,
    result: Tensor,
    sources: list[Tensor],
    counts: list[int],
    op: ReduceOp,
    async_op: bool,
) -> Work | None:
    check_dtypes("reduce_scatter", result, *sources)
    _check_count("reduce_scatter", result, counts[group.rank()])
    _reductions.check("reduce_scatter", op, result.dtype)
    array = read(*sources)

    def collective(mpi: Any, comm: Any) -> Array:
        def combine(numbers: Array, how: Any) -> Array:
            part = np.empty(counts[comm.rank], numbers.dtype)
            comm.Reduce_scatter(numbers, part, counts, how)
            return part

        return reduced(mpi, array, op, comm.size, combine)

    what = f"reduce_scatter({_counted(counts, result)}, {op.name})"
    return on_host(group, what, collective, [result], async_op)


def reduce_scatter(
    output: Tensor,
    input_list: list[Tensor],
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Combine the ranks' lists entry by entry, and fill each rank's output with its entry."""
    if (found := joined(name := "reduce_scatter", group)) is None:
        return None
    result, sources = operand(name, output, written=True), operands(name, input_list, found.size())
    return _reduce_scatter(found, result, sources, [x.numel() for x in sources], op, async_op)


def reduce_scatter_tensor(
    output: Tensor,
    input: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Combine the ranks' inputs, and fill each rank's output with its equal part of that."""
    if (found := joined(name := "reduce_scatter_tensor", group)) is None:
        return None
    result, source = operand(name, output, written=True), operand(name, input)
    _check_count(name, source, result.numel() * found.size())
    return _reduce_scatter(found, result, [source], [result.numel()] * found.size(), op, async_op)


def _all_to_all(
    group: ProcessGroup,
    results: list[Tensor],
    expected: list[int],
    sources: list[Tensor],
    sent: list[int],
    async_op: bool,
) -> Work | None:
    check_dtypes("all_to_all", *results, *sources)
    target, job = room(*results), group._communicator.job
    array = apart(read(*sources), target)

    def collective(mpi: Any, comm: Any) -> Array:
        comm.Alltoall(mpi.IN_PLACE, coming := np.array(sent, np.int64))
        for rank, count, wanted in zip(group._ranks, coming, expected, strict=True):
            if count != wanted:
                job.fail(
                    f"mismatched collectives: in all_to_all, rank {rank} sends {count} elements "
                    f"to rank {job.rank}, which expects {wanted}"
                )
        comm.Alltoallv(_in_parts(array, sent), _in_parts(target, expected))
        return target

    return on_host(group, f"all_to_all({results[0].dtype._name})", collective, results, async_op)


def all_to_all(
    output_tensor_list: list[Tensor],
    input_tensor_list: list[Tensor],
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Send input ``i`` to rank ``i``, and fill output ``i`` with what rank ``i`` sends here."""
    if (found := joined("all_to_all", group)) is None:
        return None
    results = operands("all_to_all", output_tensor_list, found.size(), written=True)
    sources = operands("all_to_all", input_tensor_list, found.size())
    expected, sent = ([tensor.numel() for tensor in each] for each in (results, sources))
    return _all_to_all(found, results, expected, sources, sent, async_op)


def _split_counts(tensor: Tensor, sizes: Sequence[int] | None, ranks: int) -> list[int]:
    rows = len(tensor) if tensor.ndim else -1
    sizes = [rows // ranks] * ranks if sizes is None or not len(sizes) else list(map(int, sizes))
    if len(sizes) != ranks or sum(sizes) != rows or min(sizes) < 0:
        raise ValueError(
            f"all_to_all_single: cannot split shape {tuple(tensor.shape)} along dimension 0 "
            f"into the sizes {sizes}, one for each of {ranks} ranks"
        )
    return [size * math.prod(tensor.shape[1:]) for size in sizes]


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """``all_to_all`` on two tensors that are split along dimension 0, by default equally."""
    if (found := joined(name := "all_to_all_single", group)) is None:
        return None
    result, source = operand(name, output, written=True), operand(name, input)
    expected = _split_counts(result, output_split_sizes, found.size())
    sent = _split_counts(source, input_split_sizes, found.size())
    return _all_to_all(found, [result], expected, [source], sent, async_op)
