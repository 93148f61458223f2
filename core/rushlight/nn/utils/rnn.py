"""Batches of sequences of different lengths: as lists, padded, and packed."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

import rushlight
from rushlight.ops.recurrent import step_sizes
from rushlight.tensors.tensor import Tensor

__all__ = [
    "PackedSequence",
    "invert_permutation",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


def _conversion(dtype: rushlight.dtype) -> Any:
    def convert(self: PackedSequence) -> PackedSequence:
        return self.to(dtype)

    convert.__doc__ = f"The sequence with its data in {dtype}."
    return convert


class PackedSequence(_Fields):
    """Sequences without padding: ``data`` has their first elements, then their second, and so on.

    ``batch_sizes``, on the CPU, counts the elements of each step. Within a step the longest
    sequence comes first; the indices lead from the caller's order to that one, and back.
    """

    def __new__(
        cls,
        data: Any,
        batch_sizes: Tensor | None = None,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if batch_sizes is None:
            if not isinstance(data, (list, tuple)) or len(data) != 2:
                raise AssertionError("PackedSequence: expected data and batch_sizes, or a pair")
            data, batch_sizes = data
        elif batch_sizes.device.type != "cpu":
            raise ValueError(
                f"PackedSequence: batch_sizes must stay on the CPU, got {batch_sizes.device}; "
                "move a sequence with its own to()"
            )
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Convert or move the data, as ``Tensor.to`` does. The indices follow it to its device."""
        data = self.data.to(*args, **kwargs)
        if data is self.data:
            return self
        indices = [None if x is None else x.to(data.device) for x in self[2:]]
        return type(self)(data, self.batch_sizes, *indices)

    def cpu(self, *args: Any, **kwargs: Any) -> Self:
        """The sequence on the CPU."""
        return self.to(*args, **{"device": "cpu"} | kwargs)

    def cuda(self, device: Any = None, *args: Any, **kwargs: Any) -> Self:
        """The sequence on a CUDA device."""
        device = f"cuda:{device}" if isinstance(device, builtins.int) else device
        return self.to(device or "cuda", None, *args, **kwargs)

    def pin_memory(self) -> Self:
        """The sequence with its data and indices in pinned memory."""
        tensors: list[Any] = [self.data, *self[2:]]
        data, *indices = [None if x is None else x.pin_memory() for x in tensors]
        return type(self)(data, self.batch_sizes, *indices)

    def is_pinned(self) -> bool:
        """Whether the data is in pinned memory."""
        return bool(self.data.is_pinned())

    @property
    def is_cuda(self) -> bool:
        """Whether the data is on a CUDA device."""
        return bool(self.data.is_cuda)

    double, float = _conversion(rushlight.float64), _conversion(rushlight.float32)
    half, long = _conversion(rushlight.float16), _conversion(rushlight.int64)
    int, short = _conversion(rushlight.int32), _conversion(rushlight.int16)
    char, byte = _conversion(rushlight.int8), _conversion(rushlight.uint8)


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """The permutation that undoes this one."""
    if permutation is None:
        return None
    places = rushlight.arange(len(permutation), dtype=permutation.dtype, device=permutation.device)
    return rushlight.zeros_like(places).scatter_(0, permutation, places)


def _places(sizes: Any, batch: int, device: rushlight.device) -> Tensor:
    """Where each packed element is among the rows of a ``(steps, batch)`` grid."""
    present = np.arange(batch) < np.asarray(sizes)[:, None]
    return rushlight.tensor(np.flatnonzero(present), device=device)


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Pack an input of ``(steps, batch, ...)``, or with ``batch_first`` of ``(batch, steps, ...)``.

    With ``enforce_sorted`` the longest sequences must come first. Otherwise they are sorted here.
    """
    name = "pack_padded_sequence"
    if not isinstance(lengths, Tensor):
        lengths = rushlight.as_tensor(lengths, dtype=rushlight.int64, device="cpu")
    if lengths.ndim != 1 or lengths.device.type != "cpu":
        raise RuntimeError(f"{name}: lengths must be a vector on the CPU, got {lengths._impl}")
    if input.ndim < 2 or not input.numel():
        raise RuntimeError(f"{name}: expected steps and a batch, neither empty, got {input._impl}")
    input = input.transpose(0, 1) if batch_first else input
    (steps, batch), counts = input.shape[:2], np.array(lengths.long().tolist())
    if len(counts) != batch:
        raise RuntimeError(f"{name}: got {len(counts)} lengths for a batch of {batch}")
    if counts.min() <= 0 or counts.max() > steps:
        raise RuntimeError(f"{name}: lengths must be from 1 to {steps}, got {counts.tolist()}")
    order = None
    if not enforce_sorted:
        order = rushlight.tensor(np.argsort(-counts, kind="stable"), device=input.device)
        input = input.index_select(1, order)
    elif (np.diff(counts) > 0).any():
        raise RuntimeError(
            f"{name}: lengths must be in decreasing order, got {counts.tolist()}; "
            "pass enforce_sorted=False to have them sorted"
        )
    sizes = (counts > np.arange(counts.max())[:, None]).sum(1)
    data = input.flatten(0, 1).index_select(0, _places(sizes, batch, input.device))
    return PackedSequence(data, rushlight.tensor(sizes, device="cpu"), order)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The padded batch, in the order that it was packed from, and the lengths on the CPU."""
    data, batch_sizes, _, order = sequence
    sizes = step_sizes("pad_packed_sequence", data, batch_sizes)
    steps, batch = len(sizes) if total_length is None else total_length, sizes[0]
    if steps < len(sizes):
        raise ValueError(
            f"pad_packed_sequence: total_length is {steps}, but a sequence has {len(sizes)} steps"
        )
    blank = data.new_full((steps * batch, *data.shape[1:]), padding_value)
    padded = blank.index_copy(0, _places(sizes, batch, data.device), data)
    padded = padded.unflatten(0, (steps, batch))
    padded = padded.transpose(0, 1) if batch_first else padded
    lengths = rushlight.tensor((np.arange(batch)[:, None] < sizes).sum(1), device="cpu")
    if order is None:
        return padded, lengths
    # With no data there is no telling the order, and the lengths are meta too.
    lengths = lengths.to("meta") if order.is_meta else lengths[order.cpu()]
    return padded.index_select(0 if batch_first else 1, order), lengths


def pad_sequence(
    sequences: Tensor | Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack sequences of ``(steps, ...)``, padding each to the longest, on the left or right."""
    if not isinstance(sequences, Iterable):
        raise RuntimeError(f"pad_sequence: expected tensors, got {type(sequences).__name__}")
    if padding_side not in ("left", "right"):
        raise RuntimeError(f"pad_sequence: the side must be left or right, got {padding_side!r}")
    listed = list(sequences)
    for x in listed:
        if not isinstance(x, Tensor):
            raise TypeError(f"pad_sequence: a sequence must be a tensor, got {type(x).__name__}")
    if not listed or any(not x.ndim or x.shape[1:] != listed[0].shape[1:] for x in listed):
        raise RuntimeError(
            "pad_sequence: expected one or more sequences that differ only in length, got shapes "
            f"{list(dict.fromkeys(x._impl.shape for x in listed))}"
        )
    first, counts = listed[0], np.array([len(x) for x in listed])
    batch, steps = len(listed), int(counts.max())
    which, when = np.nonzero(np.arange(steps) < counts[:, None])
    if padding_side == "left":
        when = when + steps - counts[which]
    places = which * steps + when if batch_first else when * batch + which
    # One write for all, since a write for each would cost a pass over the batch in the backward.
    padded = first.new_full((batch * steps, *first.shape[1:]), padding_value).index_copy(
        0,
        rushlight.tensor(places, device=first.device),
        rushlight.cat([x.to(first.device, first.dtype) for x in listed]),
    )
    return padded.unflatten(0, (batch, steps) if batch_first else (steps, batch))


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False
) -> list[Tensor]:
    """Copies of the sequences of a batch that was padded on the right."""
    rows = padded_sequences.unbind(0 if batch_first else 1)
    counts = lengths.tolist() if isinstance(lengths, Tensor) else lengths
    if len(counts) != len(rows):
        raise ValueError(f"unpad_sequence: got {len(counts)} lengths for a batch of {len(rows)}")
    return [row[: max(int(count), 0)].clone() for row, count in zip(rows, counts, strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack a list of sequences."""
    padded = pad_sequence(sequences)
    return pack_padded_sequence(padded, [len(x) for x in sequences], enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The list of the sequences, in the order that they were packed from."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
