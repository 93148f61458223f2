"""Choosing between one launch for the whole sequence, and the core's product for each step."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from rushlight import Tensor
from rushlight.plugin import memory
from rushlight_cpu_llvm import jit, launcher
from rushlight_cpu_llvm.elements import name_of
from rushlight_cpu_llvm.gemm.packing import layout_of, load_pack
from rushlight_cpu_llvm.gemm.planning import LONG_WORK, TASK_WORK, ceiling, sums_of
from rushlight_cpu_llvm.gemm.tile import load_product
from rushlight_cpu_llvm.kernels import Fill, plan_linear
from rushlight_cpu_llvm.recurrence import steps
from rushlight_cpu_llvm.recurrence.cells import CELLS

# Costs are counted in multiply-adds.
STEP_OVERHEAD = 1 << 20  # of a step that goes through Python: about 25 microseconds
FEWEST_ROWS = 4  # fewer sequences take as long as these
PACKING_ROWS = 6  # and packing the weight, as long as these
WEIGHT_BYTES = 4 << 20  # at most, since each thread has a copy

Sizes = tuple[int, ...]


def plan_forward(
    mode: str,
    input: Tensor,
    states: Sequence[Tensor],
    weights: Sequence[Any],
    sizes: Sizes,
    reverse: bool,
) -> Fill | None:
    w_ih, w_hh, b_ih, b_hh, _ = weights
    tasks = _tasks(states, weights, sizes) if b_hh is None or b_hh.is_contiguous() else 0
    drive = plan_linear(input, w_ih, b_ih) if tasks else None
    if drive is None:
        return None
    launch = _bind(steps.forward, mode, w_hh, sizes, reverse, b_hh is not None, tasks)

    def fill(*args: Any) -> None:
        *results, _, input, states, (w_ih, w_hh, b_ih, b_hh, _), _, _ = args
        drive(results[3], input, w_ih, b_ih)
        launch(*results, w_hh, w_hh if b_hh is None else b_hh, states[0], states[-1])

    return fill


def plan_backward(
    mode: str,
    grad: Tensor,
    final: Sequence[Tensor],
    states: Sequence[Tensor],
    weights: Sequence[Any],
    sizes: Sizes,
    reverse: bool,
    *tape: Tensor,
) -> Fill | None:
    tasks = _tasks(states, weights, sizes)
    if not tasks or not all(each.is_contiguous() for each in (grad, *final, *tape)):
        return None
    launch = _bind(steps.backward, mode, weights[1], sizes, not reverse, False, tasks)

    def fill(driven: Tensor, recurrent: Tensor, _: Tensor, before: Tensor, *args: Any) -> None:
        *results, _, grad, final, states, weights, _, _, output, gates, memory = args
        written = driven, recurrent, before, results[0], results[-1]
        ends = final[0], final[-1], states[0], states[-1]
        launch(*written, weights[1], grad, output, gates, memory, *ends)

    return fill


def _tasks(states: Sequence[Tensor], weights: Sequence[Any], sizes: Sizes) -> int:
    """How many share the batch; or zero, if the steps are better taken one by one."""
    weight, batch, count = weights[1], sizes[0], len(sizes)
    area, threads = weight.numel(), launcher.thread_count()
    if weights[4] is not None or name_of(weight.dtype) not in ("float32", "float64"):
        return 0
    if not batch or not 0 < area * weight.element_size() <= WEIGHT_BYTES:
        return 0
    if not all(each.is_contiguous() for each in states):
        return 0
    tasks = min(threads, batch, count * batch * area // TASK_WORK) or 1
    whole = (count * max(ceiling(batch, tasks), FEWEST_ROWS) + PACKING_ROWS) * area
    # A step that is shared out loses about a quarter to the traffic between cores.
    stepwise = count * (1.25 * max(batch, FEWEST_ROWS) * area / threads + STEP_OVERHEAD)
    return tasks if whole <= stepwise else 0


def _bind(
    kernel: Callable[..., None],
    mode: str,
    weight: Tensor,
    sizes: Sizes,
    reverse: bool,
    has_bias: bool,
    tasks: int,
) -> Callable[..., None]:
    """A launch that takes tensors."""
    dtype, (terms, size) = name_of(weight.dtype), weight.shape
    vector, width, _ = sums_of(dtype)
    is_forward = kernel is steps.forward
    depth, columns = (size, terms) if is_forward else (terms, size)
    strides = weight.stride()[:: -1 if is_forward else 1]
    stride = (ceiling(terms, width) + 1 | 1) * width  # room to overhang, and no power of two
    scratch = steps.scratch_rows(CELLS[mode].states) * stride
    scratch += depth * ceiling(columns, width) * width
    product = load_product(vector, width // vector.lanes, False)
    functions = product, load_pack(dtype, layout_of(*strides))
    layer = len(sizes), size, reverse, has_bias, tasks, *functions, *strides, stride
    signature = [launcher.array_code(vector.size, at < 5) for at in range(9 if is_forward else 14)]
    launch = launcher.bind(
        _load(kernel, mode, dtype),
        signature,
        (*steps.Layer(*layer), 0, *itertools.accumulate(sizes)),
        tasks,
        scratch * vector.size,
        sum(sizes) * terms * size > LONG_WORK,
    )

    def run(*tensors: Tensor) -> None:
        launch(*sum(map(memory, tensors), ()))

    return run


@functools.cache
def _load(kernel: Callable[..., None], mode: str, dtype: str) -> int:
    generate = launcher.task_function(functools.partial(kernel, mode, dtype))
    return jit.load(f"recurrence {kernel.__name__} {mode} {dtype}", generate)
