"""Choosing a kernel for a call of attention, and cutting it into units and tasks."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from rushlight import Tensor
from rushlight.plugin import memory
from rushlight_cpu_llvm import elements, jit, launcher
from rushlight_cpu_llvm.attention import backward, decoding, forward
from rushlight_cpu_llvm.attention.blocks import KEY_BLOCK, Recipe
from rushlight_cpu_llvm.attention.units import Problem, Variant
from rushlight_cpu_llvm.gemm.packing import Layout, layout_of, load_pack
from rushlight_cpu_llvm.gemm.planning import LONG_WORK, TASK_WORK, Strides, ceiling, sums_of
from rushlight_cpu_llvm.gemm.tile import load_product
from rushlight_cpu_llvm.launcher import Launch

QUERY_BLOCK = 128  # at most: so many repay copying the keys
FEW_QUERIES = 4  # fill so little of a panel that they are better taken one by one

Fill = Callable[..., None]

_MASK = 3  # its place among the operands
#: The places of the operands that a kernel copies as they are, and of those that it transposes.
_COPIED = {forward: ((1, 2), (0, 3)), backward: ((0, 1, 2, 7), (0, 3, 4, 7))}


def plan_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    grouped: bool,
    scale: float,
) -> Fill | None:
    if not _is_supported(query, key, value, grouped):
        return None
    has_mask = mask is not None
    launch: Launch | None = None

    def fill(output: Tensor, peak: Tensor, share: Tensor, *args: Any) -> None:
        nonlocal launch
        query, key, value, mask, _, _, scale = args
        operands = query, key, value, mask if has_mask else query, output, peak, share
        if launch is None:  # only now are the results' strides known
            launch = _Call(operands, has_mask, is_causal, grouped).forward()
        launch(scale, *sum(map(memory, operands), ()))

    return fill


def plan_backward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    grouped: bool,
    scale: float,
    output: Tensor,
    peak: Tensor,
    share: Tensor,
    grad: Tensor,
) -> Fill | None:
    if not _is_supported(query, key, value, grouped):
        return None
    if not (peak.is_contiguous() and share.is_contiguous()):
        return None
    has_mask = mask is not None
    launch: Launch | None = None

    def fill(*args: Any) -> None:
        nonlocal launch
        query, key, value, mask, _, _, scale, *results = args[3:]
        operands = query, key, value, mask if has_mask else query, *results, *args[:3]
        if launch is None:
            launch = _Call(operands, has_mask, is_causal, grouped).backward()
        launch(scale, *sum(map(memory, operands), ()))

    return fill


def _is_supported(query: Tensor, key: Tensor, value: Tensor, grouped: bool) -> bool:
    if grouped and key.shape[-3] != value.shape[-3]:
        return False
    return bool(query.numel() and key.numel() and value.numel())


def _broadcasting(shape: Strides, steps: Strides, rank: int, kept: int) -> Strides:
    """Strides for any shape that the tensor broadcasts to, with its last ``kept`` left alone."""
    edge = len(shape) - kept
    leading = [step if size > 1 else 0 for size, step in zip(shape, steps[:edge], strict=False)]
    return (*(0,) * (rank - len(shape)), *leading, *steps[edge:])


class _Call:
    """The sizes and strides of a call, with its heads sorted into items and groups."""

    def __init__(
        self, operands: Sequence[Tensor], has_mask: bool, is_causal: bool, grouped: bool
    ) -> None:
        query, key, _, mask, output = operands[:5]
        mask_dtype = elements.name_of(mask.dtype).replace("bool", "uint8") if has_mask else None
        self.variant = Variant(elements.name_of(query.dtype), mask_dtype)
        *batch, queries, value_features = output.shape
        *key_batch, keys, features = key.shape
        self.sizes, self.is_causal = (queries, keys, features, value_features), is_causal
        self.group = group = batch[-1] // key_batch[-1] if grouped else 1
        if grouped:
            batch[-1] = key_batch[-1]
        self.items, rank = math.prod(batch), len(batch) + 2

        # Each operand's strides over the items, then between the heads of a group, and its own two.
        self.strides: list[Strides] = []
        for at, operand in enumerate(operands):
            steps = operand.stride()
            if at <= _MASK:  # the rest are not broadcast
                steps = _broadcasting(operand.shape, steps, rank, 0 if at == _MASK else 2)
            if group == 1 or at in (1, 2, 9, 10):
                self.strides.append((*steps[:-2], 0, *steps[-2:]))
            else:
                self.strides.append((*steps[:-3], steps[-3] * group, *steps[-3:]))
        self.dimensions: list[int] = []
        for size, *steps_of in reversed(list(zip(batch, *self.strides, strict=False))):
            if size > 1:
                self.dimensions += size, *steps_of

        # Few queries are bound by memory, so each key counts as a few more.
        self.work = self.items * (group * queries + 4) * keys * (features + value_features)
        self.threads = min(launcher.thread_count(), self.work // TASK_WORK) or 1

    def forward(self) -> Launch:
        queries = self.sizes[0]
        if queries <= FEW_QUERIES and all(steps[-1] == 1 for steps in self.strides[:_MASK]):
            return self._decode()
        block = self._query_block(ceiling(2 * self.threads, self.items * self.group))
        return self._in_blocks(forward, self.group * ceiling(queries, block), block, 1)

    def backward(self) -> Launch:
        queries, keys = self.sizes[:2]
        rounds = ceiling(self.items, self.threads)
        if 7 * self.items >= 5 * rounds * self.threads:
            return self._in_blocks(backward, 1, self._query_block(1), 1)
        cuts = ceiling(2 * self.threads, self.items)
        block = self._query_block(ceiling(cuts, self.group))
        key_parts = min(cuts, ceiling(keys, KEY_BLOCK))
        query_parts = min(cuts, self.group * ceiling(queries, block))
        return self._in_blocks(backward, key_parts + query_parts, block, key_parts)

    def _query_block(self, wanted: int) -> int:
        """The size, in whole panels, of even blocks: ``wanted`` to a head, if there are queries."""
        queries, width = self.sizes[0], sums_of(self.variant.dtype)[1]
        blocks = max(wanted if self.threads > 1 else 1, ceiling(queries, QUERY_BLOCK))
        return ceiling(queries, blocks * width) * width

    def _decode(self) -> Launch:
        queries, keys, _, value_features = self.sizes
        parts = 1
        if self.items < 4 * self.threads:
            parts = self.threads // math.gcd(self.threads, self.items)
            parts = min(parts, ceiling(keys, decoding.CHUNK))
        size = sums_of(self.variant.dtype)[0].size
        states = self.group * queries * (value_features + decoding.SUMS) * size
        launch = self._bind(decoding, parts, (), states)
        workspace = self.items * (8 + parts * states) if parts > 1 else 0
        return lambda *args: launch(*args, bytearray(workspace), 0)

    def _in_blocks(self, kernel: ModuleType, parts: int, block: int, key_parts: int) -> Launch:
        _, keys, features, value_features = self.sizes
        vector, width, _ = sums_of(self.variant.dtype)
        dtypes = self.variant.operand_dtypes(kernel.OPERANDS)
        product = load_product(vector, width // vector.lanes, False)
        own = [*Recipe(product, load_pack(dtypes[5], Layout.COLUMNS), block, key_parts)]

        plain, transposed = _COPIED[kernel]
        for at, (dtype, (*_, row, column)) in enumerate(zip(dtypes, self.strides, strict=True)):
            is_transposed = at in transposed and (at != _MASK or self.variant.mask)
            own.append(load_pack(dtype, layout_of(row, column)) if at in plain else 0)
            own.append(load_pack(dtype, layout_of(column, row)) if is_transposed else 0)

        summed = ceiling(keys, key_parts * KEY_BLOCK) * KEY_BLOCK
        areas = [(KEY_BLOCK, columns) for columns in (features, value_features, block)]
        offset = 0
        for rows, columns in areas + kernel.areas(block, summed, features, value_features):
            stride = (ceiling(columns, width) | 1) * width  # odd, to spread over the cache's sets
            own += offset, stride
            offset += rows * stride
        return self._bind(kernel, parts, own, offset * vector.size)

    def _bind(self, kernel: ModuleType, parts: int, own: Sequence[int], scratch: int) -> Launch:
        units, rank = self.items * parts, len(self.dimensions) // (1 + len(self.strides))
        tasks = min(units, 8 * self.threads) if self.threads > 1 else 1
        problem = Problem(*self.sizes, self.group, self.is_causal, rank, parts, units, tasks)
        strides = [step for steps in self.strides for step in steps[-3:]]
        address, signature = _load(kernel, self.variant)
        parameters = *problem, *strides, *own, *self.dimensions
        return launcher.bind(address, signature, parameters, tasks, scratch, self.work > LONG_WORK)


@functools.cache
def _load(kernel: ModuleType, variant: Variant) -> tuple[int, list[int]]:
    """A kernel's address and signature."""
    first_written = 8 if kernel is backward else 4
    signature = [launcher.FLOAT] + [
        launcher.array_code(elements.STORED[dtype].size, written=at >= first_written)
        for at, dtype in enumerate(variant.operand_dtypes(kernel.OPERANDS))
    ]
    if kernel is decoding:
        signature.append(launcher.array_code(1, written=True))
    generate = launcher.task_function(functools.partial(kernel.emit, variant))
    return jit.load(f"attention {kernel.__name__} {variant}", generate), signature
