"""The GPUs' memory, copies and synchronization, as the core sees them."""

from __future__ import annotations

import collections
import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight import plugin
from rushlight_cuda_cupy import devices, driver, failures, memory, streams
from rushlight_cuda_cupy.collectives import NcclCollectives
from rushlight_cuda_cupy.memory import Buffer

_STAGED_BYTES = 1 << 16  # up to here the driver takes a copy of an upload, without waiting


def _copy_and_wait(target: int, source: int, nbytes: int) -> None:
    driver.copy(target, source, nbytes)
    _finish_current_stream()


def _finish_current_stream() -> None:
    driver.finish_stream(driver.current_stream())
    failures.raise_any()


class CudaRuntime(plugin.Runtime):
    is_accelerator = True
    dlpack_type = 2

    def __init__(self) -> None:
        devices.count()  # without a driver or a GPU, the plugin fails to load, and says why
        self._in_flight: collections.deque[tuple[Any, object]] = collections.deque()
        self._lock = threading.Lock()
        self._with_streams: set[int] = set()

    # Devices

    def count(self) -> int:
        return devices.count()

    def current(self) -> int:
        return driver.get_device()

    def set_current(self, index: int) -> None:
        driver.set_device(index)

    def properties(self, index: int) -> devices.Properties:
        return devices.properties(index)

    def stream(self, index: int, priority: int | None) -> plugin.Stream:
        if priority is not None and index not in self._with_streams:
            # Until now, order on the one stream was enough for an upload to seem complete.
            self._with_streams.add(index)
            devices.on(index, driver.synchronize)()
        return streams.Stream(index, priority)

    def synchronize(self, index: int) -> None:
        devices.on(index, driver.synchronize)()
        self._release_copied()
        failures.raise_any()

    def collectives(
        self, index: int, rank: int, size: int, share: Callable[[Any], Any]
    ) -> plugin.Collectives:
        return NcclCollectives(index, rank, size, share)

    # Memory

    def allocate(self, nbytes: int, index: int) -> Buffer:
        return self.allocator(nbytes, index)()

    def allocator(self, nbytes: int, index: int) -> Callable[[], Buffer]:
        return devices.on(index, functools.partial(memory.PooledBuffer, nbytes, index))

    def allocate_pinned(self, nbytes: int) -> memoryview:
        return driver.allocate_pinned(nbytes)

    def adopt(self, address: int, owner: object) -> tuple[Buffer, int]:
        index = driver.device_of(address)
        if index < 0:
            raise BufferError(f"the address {address:#x} is not in a GPU's memory")
        return Buffer(address, index, owner), index

    def address(self, buffer: Buffer) -> int:
        return buffer.address

    def memory_stats(self, index: int) -> dict[str, int]:
        usage, reserved = memory.Usage(), 0
        if index in memory.usages:
            usage, reserved = memory.usages[index], devices.on(index, driver.reserved_bytes)()
        usage.reserved_peak = max(usage.reserved_peak, reserved)
        return {
            "allocated_bytes.all.current": usage.current,
            "allocated_bytes.all.peak": usage.peak,
            "reserved_bytes.all.current": reserved,
            "reserved_bytes.all.peak": usage.reserved_peak,
        }

    def reset_peak_memory_stats(self, index: int) -> None:
        if usage := memory.usages.get(index):
            usage.peak, usage.reserved_peak = usage.current, 0

    def free_and_total_memory(self, index: int) -> tuple[int, int]:
        return devices.on(index, driver.free_and_total_bytes)()

    def empty_cache(self) -> None:
        for index in list(memory.usages):
            self.memory_stats(index)  # notes the peak before it is lost
            devices.on(index, driver.release_unused)()

    # Copies

    def upload(self, buffer: Buffer, start: int, data: NDArray[np.uint8]) -> None:
        copy = _copy_and_wait
        if data.size <= _STAGED_BYTES and buffer.index not in self._with_streams:
            copy, data = driver.copy, data.copy()  # the caller's might be pinned, and read later
        devices.on(buffer.index, copy)(buffer.address + start, data.ctypes.data, data.size)

    def download(self, buffer: Buffer, start: int, data: NDArray[np.uint8]) -> None:
        devices.on(buffer.index, _copy_and_wait)(
            data.ctypes.data, buffer.address + start, data.size
        )

    def start_upload(self, buffer: Buffer, start: int, data: NDArray[np.uint8]) -> None:
        devices.on(buffer.index, self._start)(buffer.address + start, data.ctypes.data, data)

    def start_download(self, buffer: Buffer, start: int, data: NDArray[np.uint8]) -> None:
        devices.on(buffer.index, self._start)(data.ctypes.data, buffer.address + start, data)

    def _start(self, target: int, source: int, data: NDArray[np.uint8]) -> None:
        self._release_copied()
        driver.copy(target, source, data.size)
        self._in_flight.append((driver.record_event(driver.current_stream()), data))

    def _release_copied(self) -> None:
        """Let go of the pinned memory whose copies have ended."""
        with self._lock:
            while self._in_flight and driver.is_complete(self._in_flight[0][0]):
                self._in_flight.popleft()

    def copy_between(
        self, target: Buffer, start: int, source: Buffer, origin: int, nbytes: int
    ) -> None:
        devices.on(source.index, _finish_current_stream)()
        devices.on(target.index, _copy_and_wait)(
            target.address + start, source.address + origin, nbytes
        )
