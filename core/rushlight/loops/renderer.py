"""The interface of a device that turns the loop IR into code."""

from __future__ import annotations

import abc
from collections.abc import Callable

from rushlight.loops.ir import Geometry, Kernel

#: Takes a buffer and an offset in elements for each array, and then the scalars as Python numbers.
#: Returns the status: zero, or the bits of the checks that failed.
Launch = Callable[..., int]


class Renderer(abc.ABC):
    """Stands for every pointwise, reduction, scan, gather and scatter primitive, fused."""

    #: The optional pointwise primitives that it renders itself, such as ``erf``.
    extras: frozenset[str] = frozenset()

    @abc.abstractmethod
    def render(self, kernel: Kernel, geometry: Geometry, index: int) -> Launch:
        """Make a kernel ready to run in this geometry on the device of that index.

        It is called for every new shape, so sizes and strides should be launch parameters, and
        code should be cached on ``kernel.text`` and on little of the geometry.
        """

    def pieces(self, kernel: Kernel, geometry: Geometry) -> int:
        """How many parts a plain reduction's rows should be cut into, to keep the device busy."""
        return 1
