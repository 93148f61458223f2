"""Autograd on the device, against finite differences of the reference in float64."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rushlight import autograd
from rushlight.tensors import dtypes, host
from rushlight.tensors.tensor import Tensor
from rushlight.testing._table.row import Array, Plain, Sample
from rushlight.testing.conformance import _oracle as oracle
from rushlight.testing.conformance._operands import (
    Operand,
    download,
    instances,
    is_float,
    substitute,
    widened,
)
from rushlight.testing.conformance._oracle import Bound, Mismatch
from rushlight.testing.conformance._trial import Trial, as_results

_MOST_ELEMENTS = 100  # each costs two calls of the reference
_STEP, _SECOND_STEP = 1e-6, 1e-4
# Relative to the largest element of the gradient. In float64 the differences set the limit.
_RTOL = {dtypes.float64: 1e-7, dtypes.float32: 1e-5, dtypes.float16: 4e-3, dtypes.bfloat16: 3e-2}


def suits(sample: Sample) -> bool:
    """Whether the sample has floats to differentiate for, and they are few and ordinary."""
    floats = [widened(x) for x in instances(sample.args, np.ndarray) if is_float(x)]
    ordinary = all((abs(x) < 1000).all() for x in floats) and not (sample.error or sample.test)
    return bool(floats) and ordinary and sum(x.size for x in floats) <= _MOST_ELEMENTS


class _Objective:
    """A weighted sum of the reference's results, as a function of the positional floats."""

    def __init__(self, trial: Trial) -> None:
        self._row, self.arguments = trial.row, trial.operands()
        self.inputs = [x for x in instances(self.arguments[0], Operand) if is_float(x.memory)]
        self.point = [widened(x.view(x.memory)) for x in self.inputs]
        self.weights: dict[int, Array] = {}

    def results(self, point: Sequence[Array]) -> Any:
        moved = dict(zip(self.inputs, point, strict=True))

        def value(x: Operand) -> Array:
            return moved[x].copy() if x in moved else widened(x.view(x.memory))

        return oracle.evaluate(self._row, *substitute(self.arguments, Operand, value))

    def __call__(self, point: Sequence[Array]) -> float:
        results = self.results(point)
        return float(sum(np.vdot(w, np.asarray(results[n])).real for n, w in self.weights.items()))

    def gradient(self, position: int) -> Array:
        """Masked wherever the slopes on the two sides differ."""
        real = self._slopes(position, 1)
        return (
            real + 1j * self._slopes(position, 1j)
            if self.point[position].dtype.kind == "c"
            else real
        )

    def _slopes(self, position: int, direction: complex) -> Array:
        point = [x.copy() for x in self.point]
        x, centre = point[position], self(point)
        ahead, behind = np.empty(x.shape), np.empty(x.shape)
        for index in np.ndindex(x.shape):
            value = x[index]
            for slopes, step in ((ahead, _STEP), (behind, -_STEP)):
                x[index] = value + step * direction
                slopes[index] = (self(point) - centre) / step
            x[index] = value
        slope = (ahead + behind) / 2
        return np.ma.array(slope, mask=~(abs(ahead - behind) < 1e-3 * (1 + abs(slope))))

    def curvature(self, first: Sequence[Array], second: Sequence[Array]) -> float:
        """The second derivative along two directions."""

        def corner(s: float, t: float) -> float:
            moves = zip(self.point, first, second, strict=True)
            return self([np.asarray(x + _SECOND_STEP * (s * u + t * v)) for x, u, v in moves])

        total = corner(1, 1) - corner(1, -1) - corner(-1, 1) + corner(-1, -1)
        return total / (4 * _SECOND_STEP**2)


def _pull_back(
    trial: Trial,
    outputs: Sequence[Any],
    weights: Sequence[Array],
    leaves: list[Tensor],
    again: bool,
) -> Sequence[Tensor | None]:
    """The leaves' gradients. The incoming ones have the trial's layout too."""
    pairs = [
        (x, w) for x, w in zip(outputs, weights, strict=True) if x is not None and x.requires_grad
    ]
    if not pairs:
        return [None] * len(leaves)
    seeds = [
        Operand.of(w.astype(x.dtype._numpy), trial.layout).upload(trial.device)[0] for x, w in pairs
    ]
    return autograd.grad(
        [x for x, _ in pairs], leaves, seeds, create_graph=again, allow_unused=True
    )


def _eighths(random: np.random.Generator, low: int, high: int, like: Array) -> Array:
    """Numbers that every dtype holds exactly."""
    values = random.integers(low, high, like.shape) / 8
    if like.dtype.kind == "c":
        return np.asarray(values + 1j * random.integers(low, high, like.shape) / 8)
    return np.asarray(values)


def run(trial: Trial, second_order: bool = False) -> None:
    """Raise ``Mismatch`` unless the gradients are right."""
    objective, random = _Objective(trial), np.random.default_rng(0)
    expected, given = objective.results(objective.point), trial.sample.gradient
    if isinstance(expected, Plain) or any(map(np.ma.is_masked, expected)):
        return
    for slot, result in enumerate(expected):
        if is_float(result):
            eighths = _eighths(random, 2, 12, result)
            objective.weights[slot] = eighths if given is None else np.ones(result.shape)

    tensors = {x: x.upload(trial.device)[0] for x in instances(objective.arguments, Operand)}
    leaves = [tensors[x].requires_grad_() for x in objective.inputs]
    if trial.writes:  # a leaf may not be written
        target = next(iter(tensors))
        tensors[target] = tensors[target].clone()
    args, kwargs = substitute(objective.arguments, Operand, tensors.__getitem__)
    returned = trial.invoke(args, kwargs)
    results = as_results(args[0] if returned is None else returned)
    outputs = [results[slot] for slot in objective.weights]
    gradients = _pull_back(trial, outputs, list(objective.weights.values()), leaves, second_order)

    rtol = max(_RTOL[x.dtype.to_real()] for x in (*leaves, *outputs))
    is_smooth = given is None and np.isfinite(objective(objective.point))
    for position, (leaf, gradient) in enumerate(zip(leaves, gradients, strict=True)):
        subject = f"gradient{position}"
        if gradient is None:
            gradient = host.from_array(np.zeros(leaf.shape, leaf.dtype._numpy), trial.device)
        oracle.compare_description(subject, gradient, tuple(leaf.shape), leaf.dtype, trial.device)
        if trial.holds_data and (given is None or position == 0):
            want = objective.gradient(position) if given is None else np.array(given, float)
            scale = max(1, np.abs(np.ma.filled(want, 0)).max(initial=0))
            oracle.compare_values(subject, gradient, want, Bound(rtol, rtol * scale))
            is_smooth &= not np.ma.is_masked(want)

    if second_order and is_smooth:
        first, second = [[_eighths(random, -8, 9, x) for x in objective.point] for _ in "uv"]
        products = _pull_back(trial, gradients, first, leaves, again=False)
        if trial.holds_data:
            terms = [
                (download(x).conj() * v).real
                for x, v in zip(products, second, strict=True)
                if x is not None
            ]
            got, size = sum(x.sum() for x in terms), sum(abs(x).sum() for x in terms)
            want = objective.curvature(first, second)
            if not abs(got - want) <= max(rtol, 1e-4) * (1 + size):
                raise Mismatch(f"a second derivative is {got}, not {want}")
