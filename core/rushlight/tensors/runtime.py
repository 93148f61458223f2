"""What the core needs from a device apart from kernels, and the table of loaded devices."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.tensors.collectives import Collectives
from rushlight.tensors.devices import device
from rushlight.tensors.dtypes import QUANTIZED, dtype
from rushlight.tensors.streams import Event, Stream


class OutOfMemoryError(RuntimeError):
    """A device could not allocate a tensor. The process can go on."""


class Runtime(abc.ABC):
    """A device type's memory.

    A buffer is whatever ``allocate`` returns, and is freed when the last reference to it goes. The
    buffers of ``cpu`` alone are known to the core: they are objects with Python's buffer protocol.
    """

    #: Whether tensors show an index (``cuda:0``). A type that is always one device does not.
    indexed = True
    #: False for a device that keeps shapes alone.
    holds_data = True
    #: Whether ``rushlight.accelerator`` offers it to programs that name no device.
    is_accelerator = False
    #: DLPack's number for this kind of memory, if ``address`` is a real one and ``adopt`` works.
    dlpack_type: int | None = None

    @abc.abstractmethod
    def allocate(self, nbytes: int, index: int) -> Any:
        """An uninitialised buffer on the device of that index, or ``MemoryError``."""

    @abc.abstractmethod
    def upload(self, buffer: Any, start: int, data: NDArray[np.uint8]) -> None:
        """Copy host bytes into the buffer, from byte ``start`` on."""

    @abc.abstractmethod
    def download(self, buffer: Any, start: int, data: NDArray[np.uint8]) -> None:
        """Fill the host bytes from the buffer, from byte ``start`` on, once they are computed."""

    def allocator(self, nbytes: int, index: int) -> Callable[[], Any]:
        """``allocate`` for a size that a plan will ask for again and again."""
        return functools.partial(self.allocate, nbytes, index)

    def allocate_pinned(self, nbytes: int) -> memoryview:
        """Host bytes that are quick to copy to and from this device."""
        return memoryview(bytearray(nbytes))

    def start_upload(self, buffer: Any, start: int, data: NDArray[np.uint8]) -> None:
        """``upload`` from pinned memory. It may return early, and must then keep ``data`` alive."""
        self.upload(buffer, start, data)

    def start_download(self, buffer: Any, start: int, data: NDArray[np.uint8]) -> None:
        """``download`` to pinned memory, likewise."""
        self.download(buffer, start, data)

    def copy_between(self, target: Any, start: int, source: Any, origin: int, nbytes: int) -> None:
        """Copy bytes from a buffer on one device of this type to a buffer on another."""
        data = np.empty(nbytes, np.uint8)
        self.download(source, origin, data)
        self.upload(target, start, data)

    def adopt(self, address: int, owner: object) -> tuple[Any, int]:
        """A buffer over another library's memory, which keeps ``owner``; and its device's index."""
        raise NotImplementedError(f"{type(self).__name__} cannot take another library's memory")

    def count(self) -> int:
        """The number of devices of this type."""
        return 1

    def current(self) -> int:
        """The index that is meant when a device is named without one."""
        return 0

    def set_current(self, index: int) -> None:
        """Choose what ``current`` gives in this thread."""
        if index != self.current():
            raise NotImplementedError(f"{type(self).__name__} cannot change its current device")

    def properties(self, index: int) -> Any:
        """An object that describes one device. It has a ``name`` at least."""
        return SimpleNamespace(name=type(self).__name__)

    def stream(self, index: int, priority: int | None) -> Stream:
        """A new stream on that device; or its default one, if the priority is None."""
        return _Synchronizing(self, index)

    def collectives(
        self, index: int, rank: int, size: int, share: Callable[[Any], Any]
    ) -> Collectives | None:
        """The device's own, for one of a group's ranks; or None, to go through host memory.

        All the ranks call this together. ``share(value)`` gives each the value of rank 0.
        """
        return None

    def memory_stats(self, index: int) -> dict[str, int]:
        """Those that it counts of "{allocated,reserved}_bytes.all.{current,peak}"."""
        return {}

    def reset_peak_memory_stats(self, index: int) -> None:  # noqa: B027
        """Start the peaks again from the current counts."""

    def free_and_total_memory(self, index: int) -> tuple[int, int]:
        raise NotImplementedError(f"{type(self).__name__} does not tell how much memory it has")

    def empty_cache(self) -> None:  # noqa: B027
        """Give back the memory that is kept for reuse."""

    def synchronize(self, index: int) -> None:  # noqa: B027
        """Wait for all the work that was launched."""

    def address(self, buffer: Any) -> int:
        """What ``data_ptr`` reports: a number that differs between live buffers."""
        return id(buffer)

    def thread_count(self) -> int:
        """The number of host threads that one kernel may use."""
        return 1

    def set_thread_count(self, count: int) -> None:
        if count != 1:
            raise RuntimeError(f"{type(self).__name__} runs on one thread, and cannot use {count}")


class _Synchronizing(Stream):
    """For a device without streams: an event waits for all the work, and is then complete."""

    def __init__(self, runtime: Runtime, index: int) -> None:
        self._runtime, self._index = runtime, index

    def record(self, timed: bool) -> Event:
        self._runtime.synchronize(self._index)
        return Event()


@dataclass(eq=False)
class DeviceType:
    """A loaded plugin, as far as tensors need to know it."""

    name: str
    runtime: Runtime
    dtypes: frozenset[dtype]
    keys: frozenset[Any]  # the dispatch keys that its tensors start with

    def require(self, wanted: dtype) -> None:
        if wanted in QUANTIZED:
            raise TypeError(f"a {wanted} tensor needs a scale; make it with quantize_per_tensor")
        if wanted not in self.dtypes:
            raise TypeError(f"the {self.name} device does not support {wanted}; use another dtype")


class _DeviceTypes(dict[str, DeviceType]):
    load: Callable[[str], DeviceType]  # installed by the dispatcher

    def __missing__(self, name: str) -> DeviceType:
        return self.load(name)


device_types = _DeviceTypes()


def resolve(named: device) -> device:
    """The device as its tensors report it. Loads its plugin, and checks the index."""
    runtime, index = device_types[named._type].runtime, named._index
    if index is None:
        return device(named._type, runtime.current()) if runtime.indexed else named
    if index >= (count := runtime.count()):
        raise RuntimeError(f"there is no device {named}: the number of that type is {count}")
    return named if runtime.indexed else device(named._type)
