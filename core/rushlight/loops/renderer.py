"""The interface of a device that turns the loop IR into code."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import Any

from rushlight.loops.ir import Geometry, Kernel
from rushlight.tensors.strides import Shape


class Pending:
    """The status of a launch that has checks and has not run yet. The device keeps it meanwhile."""

    #: Set by the core once the launch returns: the error to raise, given the real status.
    error: Callable[[int], Exception]


#: Takes a buffer and an offset in elements for each array, and then the scalars as Python numbers.
#: Returns the status: zero, or the bits of the checks that failed; or else a ``Pending``.
Launch = Callable[..., int | Pending]


class Renderer(abc.ABC):
    """Stands for every pointwise, reduction, scan, gather and scatter primitive, fused."""

    #: The optional pointwise primitives that it renders itself, such as ``erf``.
    extras: frozenset[str] = frozenset()
    #: The operators, such as ``aten.mm``, that ``compile`` may offer to ``render_after``.
    epilogues: frozenset[str] = frozenset()

    @abc.abstractmethod
    def render(self, kernel: Kernel, geometry: Geometry, index: int) -> Launch:
        """Make a kernel ready to run in this geometry on the device of that index.

        It is called for every new shape, so sizes and strides should be launch parameters, and
        code should be cached on ``kernel.text`` and on little of the geometry.
        """

    def render_after(
        self, name: str, args: Sequence[Any], kernel: Kernel, strides: Sequence[Shape]
    ) -> Launch | None:
        """One launch for an operator in ``epilogues``, and a pointwise kernel that follows it.

        ``args`` are the operator's, as a planner gets them. ``strides`` has those of each of the
        kernel's arrays over the operator's result, which may be one of them. The launch takes a
        buffer and an offset for that result and for each tensor argument, and then the kernel's
        own arguments. None declines.
        """
        return None

    def source(self, kernel: Kernel, geometry: Geometry, index: int) -> str | None:
        """The code that ``render`` would run, as text for ``rushlight.explain`` to show."""
        return None

    def pieces(self, kernel: Kernel, geometry: Geometry, index: int) -> int:
        """How many parts a plain reduction's rows should be cut into, to keep the device busy.

        It must be 1 for a kernel whose launch returns a ``Pending``.
        """
        return 1
