"""Whether compiling pays. Recording costs Python time, which small tensors may never earn back.

It is an estimate from the graphs, in microseconds, and not a timing: so that a program takes the
same path, and gives the same bits, run after run.
"""

from __future__ import annotations

from rushlight.compiler._codegen import Executable
from rushlight.compiler._fusion import results_of

# Measured on a Zen 3 core whose caches the kernels keep flushing.
PER_SEGMENT, PER_VALUE = 40.0, 3.0  # to flush; and to record a result or an input
_PER_CALL, _PER_BYTE = 2.5, 1e-4  # for a launch; and to write a byte and read it back

_PATIENCE = 2000.0
_FIRST_WAIT, _LONGEST_WAIT = 64, 1024  # in calls, from one trial to the next


def saving(built: Executable) -> float:
    """What fusion saves: launches, and results that are never stored."""
    total = 0.0
    for group, fused in built.schedule:
        if fused is not None:
            stored = {each.base for each in fused.results}
            made = [x for node in group.nodes for x in results_of(node) if x and x not in stored]
            size = sum([x.meta["impl"].numel * x.meta["impl"].dtype.itemsize for x in made])
            total += _PER_CALL * (len(group.nodes) - 1) + _PER_BYTE * size
    return total


class Account:
    """One function's recent gains and losses.

    In debt, it runs eagerly but for a trial at times. A trial may trace new shapes, which costs
    many calls' time, so the wait doubles after each until the function is in credit again.
    """

    def __init__(self) -> None:
        self._balance, self._skipped, self._wait = 0.0, 0, _FIRST_WAIT

    def add(self, gain: float) -> None:
        self._balance = max(-_PATIENCE, min(self._balance + gain, _PATIENCE))
        if self._balance > 0:
            self._wait = _FIRST_WAIT

    def should_capture(self) -> bool:
        if self._balance > -_PATIENCE:
            return True
        self._skipped += 1
        if self._skipped < self._wait:
            return False
        self._skipped, self._wait = 0, min(2 * self._wait, _LONGEST_WAIT)
        return True
