"""Running a pointwise kernel on each block of a product, while the block is still in cache."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from rushlight import plugin
from rushlight_cpu_llvm import jit
from rushlight_cpu_llvm.builder import Module
from rushlight_cpu_llvm.gemm.blocks import batch_offsets
from rushlight_cpu_llvm.renderer import nest, schedule
from rushlight_cpu_llvm.values import I64, POINTER, Pointer

_HEADER = 5  # the parameters that come before the arrays' strides


class Epilogue(NamedTuple):
    """A kernel with no sweeps or positions, and each array's strides over ``(*batch, m, n)``.

    Any of its arrays may be the product itself. One that it writes must overlap no other operand
    of the product.
    """

    kernel: plugin.Kernel
    strides: tuple[tuple[int, ...], ...]

    def check(self, rank: int) -> None:
        if self.kernel.sweeps or self.kernel.positions:
            raise ValueError(f"an epilogue can have no sweeps or positions, got {self.kernel}")
        if [len(each) for each in self.strides] != [rank] * len(self.kernel.arrays):
            raise ValueError(
                f"an epilogue needs {rank} strides for each of its {len(self.kernel.arrays)} "
                f"arrays, got {self.strides}"
            )

    def plan(
        self, batch: tuple[int, ...], m: int, n: int, swapped: bool, first_argument: int
    ) -> tuple[int, tuple[int, ...], list[int]]:
        """The address of the function that a finished block calls, its signature and parameters."""
        own = tuple([each[-2:] for each in self.strides])
        task = schedule.load_task(self.kernel, plugin.Geometry((m, n), (), own))
        dimensions = [at for at in reversed(range(len(batch))) if batch[at] > 1]
        parameters = [task.address, task.width, first_argument, swapped, len(dimensions)]
        parameters += [stride for pair in own for stride in pair]
        for at in dimensions:
            parameters += batch[at], *[each[at] for each in self.strides]
        sizes = tuple([array.dtype.itemsize for array in self.kernel.arrays])
        return _load(sizes, len(self.kernel.scalars)), task.signature, parameters


@functools.cache
def _load(sizes: tuple[int, ...], scalars: int) -> int:
    return jit.load(f"gemm epilogue {sizes} {scalars}", functools.partial(generate, sizes, scalars))


def generate(sizes: tuple[int, ...], scalars: int, module: Module, name: str) -> None:
    """Define ``finish(arguments, parameters, item, row, column, rows, columns) -> status``.

    It launches the renderer's task function, as one task, on arrays that start at the block.
    """
    with module.function(name, I64, POINTER, POINTER, *[I64] * 5, exported=True) as b:
        given, own = (Pointer(each, I64) for each in b.arguments[:2])
        function, width, first_argument, swapped, rank = (own[at] for at in range(_HEADER))
        item, *place = b.arguments[2:]
        row, column, rows, columns = (
            b.select(swapped.ne(0), place[at ^ 1], place[at]) for at in range(4)
        )
        count = len(sizes)
        strides = [(own[_HEADER + 2 * at], own[_HEADER + 2 * at + 1]) for at in range(count)]
        offsets = batch_offsets(item, own + (_HEADER + 2 * count), rank, count)

        arguments = b.array(I64, count + scalars)
        for at in range(count + scalars):
            arguments[at] = given[first_argument + at]
        for at, (size, offset, (down, across)) in enumerate(
            zip(sizes, offsets, strides, strict=True)
        ):
            arguments[at] += (offset + row * down + column * across) * size

        # The renderer lays out its own parameters, here of values in place of numbers.
        geometry: Any = (rows, columns), (), strides
        steps: Any = rows * ((columns + width - 1) // width)
        words = nest.parameters(plugin.Geometry(*geometry), steps, steps)
        parameters = b.array(I64, len(words))
        for at, word in enumerate(words):
            parameters[at] = word
        b.give(b.call(function, I64, arguments, parameters, 0, 0))
