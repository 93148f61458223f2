"""The CPU's memory and threads, as the core sees them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight import plugin
from rushlight_cpu_llvm import launcher
from rushlight_cpu_llvm.allocator import allocator


class CpuRuntime(plugin.Runtime):
    indexed = False

    def allocate(self, nbytes: int, index: int) -> Any:
        return allocator(nbytes)()

    def allocator(self, nbytes: int, index: int) -> Callable[[], Any]:
        return allocator(nbytes)

    def upload(self, buffer: Any, start: int, data: NDArray[np.uint8]) -> None:
        np.frombuffer(buffer, np.uint8, data.size, start)[:] = data

    def download(self, buffer: Any, start: int, data: NDArray[np.uint8]) -> None:
        data[:] = np.frombuffer(buffer, np.uint8, data.size, start)

    def address(self, buffer: Any) -> int:
        return int(np.frombuffer(buffer, np.uint8).ctypes.data) if len(buffer) else 0

    def thread_count(self) -> int:
        return launcher.thread_count()

    def set_thread_count(self, count: int) -> None:
        launcher.set_thread_count(count)
