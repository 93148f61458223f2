"""The GPUs: what each is, and running a function with one of them current."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from rushlight_cuda_cupy import driver

_Function = TypeVar("_Function", bound=Callable[..., Any])

count = functools.cache(driver.device_count)


@dataclass(frozen=True)
class Properties:
    """One GPU, in PyTorch's words."""

    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int
    max_threads_per_multi_processor: int
    L2_cache_size: int
    warp_size: int = 32


@functools.cache
def properties(index: int) -> Properties:
    found = driver.properties(index)
    numbers = (
        "major minor totalGlobalMem multiProcessorCount maxThreadsPerMultiProcessor l2CacheSize"
    )
    return Properties(found["name"].decode(), *[found[name] for name in numbers.split()])


def on(index: int, function: _Function) -> _Function:
    """The function, made to run with that device current."""
    if count() == 1:
        return function

    def run(*args: Any) -> Any:
        before = driver.get_device()
        if before == index:
            return function(*args)
        try:
            driver.set_device(index)
            return function(*args)
        finally:
            driver.set_device(before)

    return cast(_Function, run)
