"""Buffers from CuPy's pool, and the count of their bytes."""

from __future__ import annotations

import collections
from typing import Any

from rushlight import Tensor, plugin
from rushlight_cuda_cupy import devices, driver


class Buffer:
    """Memory on one device, which lasts as long as its owner."""

    __slots__ = ("address", "index", "owner")

    def __init__(self, address: int, index: int, owner: object) -> None:
        self.address, self.index, self.owner = address, index, owner


def address(tensor: Tensor) -> int:
    buffer, offset = plugin.memory(tensor)
    return int(buffer.address) + offset * tensor.itemsize


class Usage:
    """The bytes that one device's tensors hold."""

    def __init__(self) -> None:
        self.current = self.peak = self.reserved_peak = 0


#: By device. One that is not here may have no context yet, and a context takes much memory.
usages: dict[int, Usage] = collections.defaultdict(Usage)


class PooledBuffer(Buffer):
    """Freed memory goes at once to the stream that allocated it, whose work runs in order."""

    __slots__ = ("_home", "_nbytes", "_usage", "visitors")
    visitors: tuple[Any, ...]  # the other streams that use it

    def __init__(self, nbytes: int, index: int) -> None:
        self._nbytes, self._usage, self.visitors = 0, usages[index], ()
        (self.address, self.owner), self.index = driver.allocate(nbytes), index
        self._home, self._nbytes, counted = driver.current_stream(), nbytes, self._usage
        counted.current += nbytes
        counted.peak = max(counted.peak, counted.current)

    def __del__(self) -> None:
        self._usage.current -= self._nbytes
        for stream in self.visitors:
            devices.on(self.index, self._wait_for)(stream)

    def _wait_for(self, stream: Any) -> None:
        driver.wait_for_event(self._home, driver.record_event(stream))
