"""Checks that fail in a kernel, raised at the next synchronization.

A kernel never traps, which would end the context. It skips the bad access, and writes its launch's
ticket to a word of pinned host memory, which the host can read without waiting for anything.
"""

from __future__ import annotations

import functools
import itertools

import numpy as np
from numpy.typing import NDArray

from rushlight import plugin
from rushlight_cuda_cupy import driver

_REMEMBERED = 1 << 14  # launches; far more than the driver ever queues
_CHECK_BITS = 8  # below the ticket, the number of the check that failed

_tickets = itertools.count(1)
_launches: dict[int, plugin.Pending] = {}
_failed: list[tuple[plugin.Pending, int]] = []


@functools.cache
def _word() -> NDArray[np.int64]:
    word = np.frombuffer(driver.allocate_pinned(8), np.int64)
    word[0] = 0
    return word


@functools.cache
def address() -> int:
    return int(_word().ctypes.data)


def _collect() -> None:
    if _launches and not _failed and (report := int(_word()[0])):
        ticket, check = divmod(report, 1 << _CHECK_BITS)
        _failed.append((_launches[ticket % _REMEMBERED], check))


def issue() -> tuple[int, plugin.Pending]:
    """What a launch reports if a check fails, less the check's number; and its status."""
    _collect()  # before its place is taken, in a program that never synchronizes
    ticket = next(_tickets)
    status = _launches[ticket % _REMEMBERED] = plugin.Pending()
    return ticket << _CHECK_BITS, status


def raise_any() -> None:
    """Raise the first failure since the last one that was raised."""
    _collect()
    if _failed:
        status, check = _failed.pop()
        _word()[0] = 0
        raise status.error(1 << check)
