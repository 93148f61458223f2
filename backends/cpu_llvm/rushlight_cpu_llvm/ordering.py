"""Kernels that put elements in order: NaN is the greatest, and equal ones keep their places."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight import Tensor
from rushlight.plugin import memory
from rushlight_cpu_llvm import jit, launcher
from rushlight_cpu_llvm.builder import Variable
from rushlight_cpu_llvm.elements import STORED, decode, name_of
from rushlight_cpu_llvm.values import BOOL, I32, I64, Value

_FEW_TO_SORT = 1024  # elements, for which a dozen more calls of NumPy would not pay
_MOST_KEPT = 128  # each new leader shifts those behind it, so beyond this a sort is safer
_WIDTH, _ELEMENTS_PER_TASK = 16, 1 << 15


def argsort(out: Tensor, tensor: Tensor) -> None:
    """Sort each key with its index in the low bits: NumPy has vector code only for plain sorts."""
    # NumPy's bfloat16 does not put NaN last.
    rows = (tensor.float() if name_of(tensor.dtype) == "bfloat16" else tensor).detach().numpy()
    order = out.numpy()
    if rows.size > _FEW_TO_SORT and (rows.itemsize > 2 or rows.dtype.kind == "f"):
        keys, bits = _integer_keys(rows), (rows.shape[-1] - 1).bit_length()
        least, packed = keys.min(), order.view(np.uint64)
        dropped = max((int(keys.max()) - int(least)).bit_length() + bits - 64, 0)
        np.subtract(keys, least, out=order, dtype=np.int64)
        packed >>= dropped
        packed <<= bits
        packed |= np.arange(rows.shape[-1], dtype=np.uint64)
        packed.sort()
        packed &= (1 << bits) - 1
        if not dropped:
            return
        # Keys that differ only in the bits that were dropped may have come out wrong.
        ordered = np.take_along_axis(keys, order, -1)
        if (ordered[..., 1:] >= ordered[..., :-1]).all():
            return
    order[...] = np.argsort(rows, kind="stable")


def _integer_keys(rows: NDArray[Any]) -> NDArray[Any]:
    if rows.dtype.kind != "f":
        return rows
    bits = rows.view(f"i{rows.itemsize}")
    greatest, sign = np.iinfo(bits.dtype).max, bits >> 8 * rows.itemsize - 1
    return np.where(np.isnan(rows), greatest, ((bits & greatest) ^ sign) - sign)


def _rank(stored: Value, dtype: str, largest: bool) -> Value:
    """An integer that is greater for an element that comes earlier."""
    b, x = stored.builder, decode(stored, dtype)
    integer = I64 if x.type.bits == 64 else I32
    if x.type.kind == "float":
        size = abs(x).bitcast(integer)
        x = b.select(x.ne(x), (1 << integer.bits - 1) - 1, b.select(x < 0, -size, size))
    return x.to(integer) if largest else ~x.to(integer)


def _emit_leading(dtype: str, largest: bool, task: launcher.Task) -> None:
    """Keep the leaders so far in order. Few vectors have an element that beats the last of them."""
    b, (rows, per_task, length, k) = task.builder, [task.parameters[i] for i in range(4)]
    integer = I64 if STORED[dtype].bits == 64 else I32
    ranks = b.array(integer, _MOST_KEPT + 1) + 1
    ranks[-1] = (1 << integer.bits - 1) - 1  # which nothing passes
    first = task.index * per_task
    with b.loop(first, b.minimum(first + per_task, rows)) as row:
        places, elements = task.array(0, I64) + row * k, task.array(1, STORED[dtype]) + row * length
        with b.loop(0, length, _WIDTH) as start:
            stop, may_lead = b.minimum(start + _WIDTH, length), Variable(b.constant(True, BOOL))
            with b.when((start >= k) & (start + _WIDTH <= length), likely=True):
                vector = _rank((elements + start).load(_WIDTH), dtype, largest)
                may_lead.set((vector > ranks[k - 1]).any())
            with b.when(may_lead.get()), b.loop(start, stop) as place:
                rank = _rank(elements[place], dtype, largest)
                slot = Variable(b.minimum(place, k))
                with b.when((place < k) | (rank > ranks[slot.get() - 1])):
                    slot.set(b.minimum(place, k - 1))
                    with b.repeat(lambda: rank > ranks[slot.get() - 1]):
                        at = slot.get()
                        ranks[at], places[at] = ranks[at - 1], places[at - 1]
                        slot.set(at - 1)
                    ranks[slot.get()], places[slot.get()] = rank, place


def plan_leading(tensor: Tensor, k: int, largest: bool) -> Callable[..., Any] | None:
    dtype, length = name_of(tensor.dtype), tensor.shape[-1]
    if not (0 < k <= _MOST_KEPT and tensor.numel() and tensor.is_contiguous() and dtype in STORED):
        return None
    emit = functools.partial(_emit_leading, dtype, largest)
    rows, per_task = tensor.numel() // length, -(-_ELEMENTS_PER_TASK // length)
    launch = launcher.bind(
        jit.load(f"leading {dtype} {largest}", launcher.task_function(emit)),
        [launcher.array_code(8, True), launcher.array_code(tensor.element_size(), False)],
        [rows, per_task, length, k],
        tasks=-(-rows // per_task),
    )
    return lambda out, tensor, k, largest: launch(*memory(out), *memory(tensor))


def first_true(out: Tensor, flags: Tensor, count: int) -> None:
    places, found = out.numpy(), np.flatnonzero(flags.numpy())[:count]
    places[: len(found)], places[len(found) :] = found, -1
