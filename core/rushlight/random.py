"""Seeds and generators. One seed gives the same numbers on every device."""

from __future__ import annotations

import operator
import os
import threading
from typing import Any, Self

from rushlight._locks import forksafe_lock
from rushlight.tensors import devices

__all__ = ["Generator", "default_generator", "initial_seed", "manual_seed", "seed"]

_SPAN = 1 << 64
_lock = forksafe_lock()


class _Batching(threading.local):
    depth = 0  # of the calls of vmap that are running


_batching = _Batching()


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

    def _draw(self) -> tuple[int, int]:
        """The key and the counter, as int64, for one tensor of random numbers."""
        if _batching.depth:
            raise RuntimeError(
                "vmap: every sample would get the same random numbers; draw them outside"
            )
        with _lock:
            self._draws += 1
            return self._seed - _SPAN * (self._seed >= _SPAN // 2), self._draws - 1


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
