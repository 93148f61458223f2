"""Many tensors in a few collectives, since each collective has a fixed cost."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rushlight.distributed._collectives import broadcast
from rushlight.distributed._groups import ProcessGroup
from rushlight.distributed._staging import alias, plainly
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.tensor import Tensor, allocator, assemble

_BROADCAST_BYTES = 1 << 26


class Bucket:
    """A flat layout for tensors of one dtype and device. Each keeps the order of its strides."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self.tensors = tensors
        self._slots, size = [], 0
        for tensor in tensors:
            impl = tensor._impl
            self._slots.append(
                (TensorImpl.dense(impl.shape, impl.dtype, impl.device, impl.order), size)
            )
            size += impl.numel
        self._allocate = allocator(TensorImpl.dense((size,), impl.dtype, impl.device))

    def allocate(self) -> tuple[Tensor, list[Tensor]]:
        """An unset flat tensor, and each tensor's part of it."""
        flat = self._allocate()
        return flat, [assemble(impl, flat._storage, offset) for impl, offset in self._slots]


def buckets(tensors: Iterable[Tensor], limit: float, first: float | None = None) -> list[Bucket]:
    """In the order in which they fill up. A bucket is full once it has that many bytes."""
    full: list[list[Tensor]] = []
    filling: dict[Any, tuple[list[Tensor], int]] = {}
    for tensor in tensors:
        members, size = filling.pop(kind := (tensor.dtype, tensor.device), ([], 0))
        members.append(tensor)
        if size + tensor.nbytes >= (limit if full or first is None else first):
            full.append(members)
        else:
            filling[kind] = members, size + tensor.nbytes
    return [Bucket(members) for members in full + [members for members, _ in filling.values()]]


def _distinct(tensor: Tensor) -> Tensor:
    """An alias with each element once. Buffers of positions are often expanded."""
    tensor = alias(tensor)
    sizes = zip(tensor.shape, tensor.stride(), strict=True)
    return tensor.as_strided(
        [size if step else min(size, 1) for size, step in sizes], tensor.stride()
    )


def broadcast_all(tensors: Iterable[Tensor], group: ProcessGroup, root: int) -> None:
    """Overwrite them with those of the rank at a place in the group, where they lie alike."""
    with plainly():
        for bucket in buckets(map(_distinct, tensors), _BROADCAST_BYTES):
            flat, parts = bucket.allocate()
            pairs = list(zip(bucket.tensors, parts, strict=True))
            for tensor, part in pairs if root == group.rank() else ():
                part.copy_(tensor)
            broadcast(flat, group=group, group_src=root)
            for tensor, part in pairs if root != group.rank() else ():
                tensor.copy_(part)
