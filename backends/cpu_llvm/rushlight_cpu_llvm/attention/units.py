"""How a launch is cut into units of work, and how a task finds their operands.

An *item* is one head of keys and values, with the group of query heads that it serves. A *unit* is
one part of an item; each kernel has its own idea of a part.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple

from rushlight_cpu_llvm import elements
from rushlight_cpu_llvm.gemm.blocks import Word, batch_offsets
from rushlight_cpu_llvm.gemm.matrix import Matrix
from rushlight_cpu_llvm.launcher import Task
from rushlight_cpu_llvm.values import Value


class Variant(NamedTuple):
    """All that a kernel's code depends on."""

    dtype: str
    mask: str | None  # its dtype. A bool mask is read as uint8.

    def operand_dtypes(self, count: int) -> list[str]:
        """Of query, key, value, mask, output, peak, share, grad, and the three gradients."""
        sums = "float64" if self.dtype == "float64" else "float32"
        inputs = [self.dtype] * 3
        return [*inputs, self.mask or self.dtype, *[sums] * 4, *inputs][:count]


class Problem(NamedTuple, Generic[Word]):
    """The first parameters of a launch.

    Each operand's strides between heads, rows and columns follow, then the kernel's own
    parameters, and last the dimensions of the items: a size, and each operand's stride.
    """

    queries: Word
    keys: Word
    features: Word  # of a query or a key
    value_features: Word
    group: Word
    is_causal: Word
    batch_rank: Word
    parts: Word  # of each item
    units: Word
    tasks: Word


class Operand(NamedTuple):
    """An item's share of a tensor."""

    first: Matrix
    head_stride: Value
    position: int  # among the launch's arguments

    def head(self, index: Value) -> Matrix:
        return self.first._replace(start=self.first.start + self.head_stride * index)


class Unit(NamedTuple):
    item: Value
    part: Value
    operands: list[Operand]


class Work:
    """One task's view of a launch whose arguments are the scale, and then the operands."""

    def __init__(self, task: Task, variant: Variant, operands: int, own_count: int) -> None:
        self.task, self.variant, self.b = task, variant, task.builder
        self.problem = Problem(*(task.parameters[at] for at in range(len(Problem._fields))))
        self.dtypes = variant.operand_dtypes(operands)
        self._strides = task.parameters + len(self.problem)
        self.own = self._strides + 3 * operands
        self._dimensions = self.own + own_count
        self.scale = task.float(0).to(elements.COMPUTED[variant.dtype])

    @contextmanager
    def each_unit(self) -> Iterator[Unit]:
        task, problem, strides = self.task, self.problem, self._strides
        first, last = (problem.units * (task.index + end) // problem.tasks for end in (0, 1))
        with self.b.loop(first, last) as index:
            item, operands = index // problem.parts, []
            offsets = batch_offsets(item, self._dimensions, problem.batch_rank, len(self.dtypes))
            for at, (dtype, offset) in enumerate(zip(self.dtypes, offsets, strict=True)):
                start = task.array(1 + at, elements.STORED[dtype]) + offset
                matrix = Matrix(start, strides[3 * at + 1], strides[3 * at + 2])
                operands.append(Operand(matrix, strides[3 * at], at))
            yield Unit(item, index % problem.parts, operands)

    def keys_seen(self, queries: Value, keys: Value) -> Value:
        """How many of the first ``keys`` the first ``queries`` may see."""
        return self.b.select(self.problem.is_causal.ne(0), self.b.minimum(queries, keys), keys)


def hides(mask: Value) -> Value:
    return mask.eq(-math.inf if mask.type.kind == "float" else 0)


def masked(logits: Value, mask: Value) -> Value:
    if mask.type.kind == "float":
        return logits + mask.to(logits.type)
    return logits.builder.select(hides(mask), -math.inf, logits)


def peak_of(top: Value) -> Value:
    """What is subtracted from logits whose greatest is ``top``, even if all are masked."""
    return top.builder.select(top.eq(-math.inf), 0.0, top)


def share_of(total: Value) -> Value:
    """What normalises powers that sum to ``total``. A query that sees nothing gets zeros."""
    return total.builder.select(total.eq(0.0), 0.0, 1.0 / total)
