"""Seeds and generators. One seed gives the same numbers on every device."""

from __future__ import annotations

import operator
import os
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from rushlight._locks import forksafe_lock
from rushlight.tensors import devices, dtypes, host
from rushlight.tensors.tensor import Tensor

__all__ = [
    "Generator",
    "default_generator",
    "fork_rng",
    "get_rng_state",
    "initial_seed",
    "manual_seed",
    "seed",
    "set_rng_state",
]

_SPAN = 1 << 64
_STATE, _STATE_VERSION = struct.Struct("<8sQQ"), b"philox/1"  # then the seed and the draws
_lock = forksafe_lock()


class _Mapping(threading.local):
    #: Within a transform, what checks that a draw is allowed and notes which samples it is for.
    mark: Callable[[int], int] | None = None


_mapping = _Mapping()


class Generator:
    """A stream of random numbers: a seed, and the count of the draws made from it."""

    __module__ = "rushlight"

    def __init__(self, device: Any = "cpu") -> None:
        self.device = devices.device(device)
        self.manual_seed(67280421310721)

    def manual_seed(self, seed: int) -> Self:
        """Start the stream of that seed afresh."""
        seed = operator.index(seed)
        if not -_SPAN // 2 <= seed < _SPAN:
            raise ValueError(f"manual_seed: the seed {seed} does not fit in 64 bits")
        with _lock:
            self._seed, self._draws = seed % _SPAN, 0
        return self

    def seed(self) -> int:
        """Start from a seed that the operating system picks, and return it."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> Tensor:
        """The position in the stream, as bytes in a CPU tensor."""
        with _lock:
            state = _STATE.pack(_STATE_VERSION, self._seed, self._draws)
        return host.from_array(np.frombuffer(state, np.uint8), devices.CPU)

    def set_state(self, new_state: Tensor) -> Self:
        """Go to a position that ``get_state`` gave."""
        if not isinstance(new_state, Tensor) or new_state.dtype is not dtypes.uint8:
            raise TypeError("set_state: expected a uint8 tensor from get_state")
        state = host.to_array(new_state).tobytes()
        if len(state) != _STATE.size or not state.startswith(_STATE_VERSION):
            raise RuntimeError(
                f"set_state: these {len(state)} bytes are not the state of a rushlight generator; "
                "PyTorch's states are for another stream, so use manual_seed instead"
            )
        with _lock:
            _, self._seed, self._draws = _STATE.unpack(state)
        return self

    def clone_state(self) -> Generator:
        """Another generator at the same position."""
        return Generator(self.device).set_state(self.get_state())

    __setstate__ = set_state

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (self.device,), self.get_state()

    def _draw(self) -> tuple[int, int]:
        """The key and the counter, as int64, for one tensor of random numbers."""
        with _lock:
            draw = self._draws if _mapping.mark is None else _mapping.mark(self._draws)
            self._draws += 1
            return self._seed - _SPAN * (self._seed >= _SPAN // 2), draw


default_generator = Generator()
default_generator.seed()


def manual_seed(seed: int) -> Generator:
    """Seed the default generator, which all devices share, and return it."""
    return default_generator.manual_seed(int(seed))


def seed() -> int:
    """Seed the default generator unpredictably, and return the seed."""
    return default_generator.seed()


def initial_seed() -> int:
    """The default generator's seed."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The default generator's state."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Restore the default generator to a state that ``get_rng_state`` gave."""
    default_generator.set_state(new_state)


@contextmanager
def fork_rng(devices: Any = None, enabled: bool = True) -> Iterator[None]:
    """Restore the default generator on the way out. It serves all ``devices`` at once."""
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)
