"""The functions that each device type has under its own name, as in ``cuda.synchronize()``."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any

from rushlight import random
from rushlight.accelerator import _choice, _streams
from rushlight.dispatch import deferral
from rushlight.tensors import devices, dtypes
from rushlight.tensors.runtime import OutOfMemoryError, Runtime, device_types
from rushlight.tensors.tensor import Tensor


class Namespace:
    """Nothing here loads the plugin until it is called. ``device`` is an index, a name or None."""

    def __init__(self, name: str) -> None:
        self._name = name

        class Stream(_streams.Stream):
            _type = name

        class Event(_streams.Event):
            _type = name

            def __init__(
                self,
                enable_timing: bool = False,
                blocking: bool = False,
                interprocess: bool = False,
            ) -> None:
                super().__init__(enable_timing=enable_timing, interprocess=interprocess)

        self.Stream, self.Event, self.OutOfMemoryError = Stream, Event, OutOfMemoryError

    @property
    def _runtime(self) -> Runtime:
        return device_types[self._name].runtime

    def _device(self, device: Any) -> devices.device:
        return _choice.indexed(self._name, device)

    def _index(self, device: Any) -> int:
        return self._device(device).index or 0

    # Devices

    def is_available(self) -> bool:
        """Whether the plugin is installed, loads, and has a device."""
        return self.device_count() > 0

    def is_initialized(self) -> bool:
        """Whether the plugin has been loaded."""
        return self._name in device_types

    def is_bf16_supported(self, including_emulation: bool = True) -> bool:
        return self.is_available() and dtypes.bfloat16 in device_types[self._name].dtypes

    def device_count(self) -> int:
        return _choice.count(self._name)

    def current_device(self) -> int:
        """The index that is meant, in this thread, when the type is named without one."""
        return self._index(None)

    def set_device(self, device: Any) -> None:
        """Choose the current device. A negative index leaves it."""
        if not (isinstance(device, int) and device < 0):
            self._runtime.set_current(self._index(device))

    @contextlib.contextmanager
    def device(self, device: Any) -> Iterator[None]:
        """A context in which that device is the current one."""
        if device is None or (isinstance(device, int) and device < 0):
            yield
            return
        before = self.current_device()
        self.set_device(device)
        try:
            yield
        finally:
            self.set_device(before)

    def get_device_properties(self, device: Any = None) -> Any:
        """An object with the device's ``name``, and whatever else its plugin tells."""
        return self._runtime.properties(self._index(device))

    def get_device_name(self, device: Any = None) -> str:
        return str(self.get_device_properties(device).name)

    def synchronize(self, device: Any = None) -> None:
        """Wait for all the work on a device."""
        deferral.flush()
        self._runtime.synchronize(self._index(device))

    # Streams

    def default_stream(self, device: Any = None) -> _streams.Stream:
        return self.Stream._default(self._device(device))

    def current_stream(self, device: Any = None) -> _streams.Stream:
        """The stream that this thread's operators go to."""
        return self.Stream._current(self._device(device))

    def set_stream(self, stream: _streams.Stream | None) -> None:
        """Make a stream and its device the current ones."""
        if stream is not None:
            stream._activate()

    def stream(self, stream: _streams.Stream | None) -> AbstractContextManager[Any]:
        """A context in which that stream is the current one."""
        return stream or contextlib.nullcontext()

    def is_current_stream_capturing(self) -> bool:
        """False: launches are never captured into a device's graphs."""
        return False

    # Memory

    def memory_stats(self, device: Any = None) -> dict[str, int]:
        """Counts such as "allocated_bytes.all.peak". Empty until the plugin has been loaded."""
        return self._runtime.memory_stats(self._index(device)) if self._is_in_use() else {}

    def _is_in_use(self) -> bool:
        return self.is_initialized() and self.is_available()

    def _statistic(self, key: str, device: Any) -> int:
        if not self._is_in_use():
            return 0
        if key not in (stats := self.memory_stats(device)):
            raise NotImplementedError(f"the {self._name} device does not count {key}")
        return stats[key]

    def memory_allocated(self, device: Any = None) -> int:
        """The bytes that tensors hold."""
        return self._statistic("allocated_bytes.all.current", device)

    def max_memory_allocated(self, device: Any = None) -> int:
        return self._statistic("allocated_bytes.all.peak", device)

    def memory_reserved(self, device: Any = None) -> int:
        """The bytes that tensors hold, and those that are kept for reuse."""
        return self._statistic("reserved_bytes.all.current", device)

    def max_memory_reserved(self, device: Any = None) -> int:
        return self._statistic("reserved_bytes.all.peak", device)

    def mem_get_info(self, device: Any = None) -> tuple[int, int]:
        """The free and the total bytes of the whole device."""
        return self._runtime.free_and_total_memory(self._index(device))

    def reset_peak_memory_stats(self, device: Any = None) -> None:
        self._runtime.reset_peak_memory_stats(self._index(device))

    def empty_cache(self) -> None:
        """Give back the memory that is kept for reuse."""
        if self._is_in_use():
            self._runtime.empty_cache()

    # Random numbers. One generator serves every device.

    def manual_seed(self, seed: int) -> None:
        """Seed the default generator, if this type of device is available."""
        if self.is_available():
            random.manual_seed(seed)

    def seed(self) -> None:
        if self.is_available():
            random.seed()

    manual_seed_all, seed_all = manual_seed, seed

    def initial_seed(self) -> int:
        return random.initial_seed()

    def get_rng_state(self, device: Any = None) -> Tensor:
        self._device(device)
        return random.get_rng_state()

    def set_rng_state(self, new_state: Tensor, device: Any = None) -> None:
        self._device(device)
        random.set_rng_state(new_state)

    def get_rng_state_all(self) -> list[Tensor]:
        return [self.get_rng_state(index) for index in range(self.device_count())]

    def set_rng_state_all(self, new_states: Sequence[Tensor]) -> None:
        for index, state in enumerate(new_states):
            self.set_rng_state(state, index)


@functools.cache
def members(name: str) -> dict[str, Any]:
    """What a device type's module holds."""
    namespace = Namespace(name)
    return {each: getattr(namespace, each) for each in dir(namespace) if each[0] != "_"}


@functools.cache
def module_for(name: str) -> ModuleType:
    module = ModuleType(f"rushlight.{name}", f"The devices of the type {name!r}.")
    vars(module).update(members(name))
    return module
