"""Complex operands of a kernel, each of which is two interleaved real arrays or two scalars."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from rushlight.dispatch.operator import Operator
from rushlight.graph import tracing
from rushlight.loops import lowering
from rushlight.loops.ir import Array
from rushlight.loops.renderer import Launch
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.tensor import Tensor

#: 0 for the real part of an operand, 1 for the imaginary one, and None for all of a real operand.
Part = int | None


@dataclass(frozen=True)
class Paired(lowering.Lowered):
    """``inputs`` and ``scalars`` name a complex operand once for each part that is read."""

    #: For each of the kernel's arrays: which of the results and then ``inputs``, and its part.
    array_parts: tuple[tuple[int, Part], ...]
    scalar_parts: tuple[Part, ...]

    @functools.cached_property
    def results(self) -> tuple[Array, ...]:
        return tuple(
            array if part is None else array._replace(dtype=array.dtype.to_complex())
            for array, (_, part) in zip(self.kernel.arrays, self.array_parts, strict=True)
            if array.written and part != 1
        )

    def arrays(self, operands: Sequence[TensorImpl]) -> Sequence[TensorImpl]:
        return [_real_part(operands[number]) for number, _ in self.array_parts]

    def adapted(self, launch: Launch) -> Launch:
        first_scalar = 2 * (self.array_parts[-1][0] + 1)

        def split(*given: Any) -> Any:
            passed: list[Any] = []
            for number, part in self.array_parts:
                buffer, offset = given[2 * number : 2 * number + 2]
                passed += buffer, offset if part is None else 2 * offset + part
            for value, part in zip(given[first_scalar:], self.scalar_parts, strict=True):
                passed.append(value if part is None else (value.real, value.imag)[part])
            return launch(*passed)

        return split


def _real_part(impl: TensorImpl) -> TensorImpl:
    if not impl.dtype.is_complex:
        return impl
    steps = tuple([2 * stride for stride in impl.strides])
    return TensorImpl.of(impl.shape, steps, impl.dtype.to_real(), impl.device, impl.keys)


def lower(
    function: Callable[..., tuple[Tensor, ...]],
    inputs: dict[str, TensorImpl],
    keeps: Callable[[Operator], bool],
    scalars: Collection[str],
    has_rows: bool,
) -> lowering.Lowered:
    """Trace a function and lower it. The graph and the kernel hold real numbers alone."""
    origins: dict[str, tuple[str, Part]] = {lowering.ROW_LENGTH: (lowering.ROW_LENGTH, None)}
    placeholders: dict[str, TensorImpl] = {}
    for name, impl in inputs.items():
        for part in (0, 1) if impl.dtype.is_complex else (None,):
            label = name if part is None else f"{name}_{('real', 'imag')[part]}"
            origins[label], placeholders[label] = (name, part), _real_part(impl)
    written: list[tuple[int, Part]] = []

    def on_parts(**symbols: Tensor) -> tuple[Tensor, ...]:
        for name in inputs.keys() - symbols.keys():
            symbols[name] = tracing.pair(symbols.pop(f"{name}_real"), symbols.pop(f"{name}_imag"))
        results = function(**symbols)
        for number, result in enumerate(results):
            written.extend([(number, 0), (number, 1)] if result.is_complex() else [(number, None)])
        return tuple([results[n] if p is None else results[n]._storage[p] for n, p in written])

    graph = tracing.trace(on_parts, placeholders, keeps)
    real = lowering.lower(graph, [x for x in placeholders if origins[x][0] in scalars], has_rows)
    if len(placeholders) == len(inputs) and all(part is None for _, part in written):
        return real
    read = [(n, origins[label][1]) for n, label in enumerate(real.inputs, written[-1][0] + 1)]
    return Paired(
        real.kernel,
        tuple([origins[label][0] for label in real.inputs]),
        tuple([origins[label][0] for label in real.scalars]),
        real.errors,
        graph,
        (*written, *read),
        tuple([origins[label][1] for label in real.scalars]),
    )
