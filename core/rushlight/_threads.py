"""The number of threads that CPU kernels use."""

from __future__ import annotations

import operator

from rushlight.dispatch.operator import forget_plans
from rushlight.tensors.runtime import device_types


def get_num_threads() -> int:
    """The number of threads that one CPU kernel may use."""
    return device_types["cpu"].runtime.thread_count()


def set_num_threads(count: int, /) -> None:
    """Choose the number of threads that one CPU kernel may use, for the whole process."""
    if operator.index(count) < 1:
        raise RuntimeError(f"set_num_threads: expected a positive number, got {count}")
    device_types["cpu"].runtime.set_thread_count(operator.index(count))
    forget_plans()  # they have divided their work already
