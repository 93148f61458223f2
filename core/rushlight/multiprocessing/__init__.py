"""The standard ``multiprocessing``, with ``spawn`` and ``start_processes``."""

import multiprocessing as _standard
from multiprocessing import *  # noqa: F403

from rushlight.multiprocessing.spawn import (
    ProcessContext,
    ProcessExitedException,
    ProcessRaisedException,
    spawn,
    start_processes,
)

__all__ = [
    "ProcessContext",
    "ProcessExitedException",
    "ProcessRaisedException",
    "get_all_sharing_strategies",
    "get_sharing_strategy",
    "set_sharing_strategy",
    "spawn",
    "start_processes",
]
__all__ += _standard.__all__

_strategy = "file_descriptor"


def get_all_sharing_strategies() -> set[str]:
    """The names that ``set_sharing_strategy`` takes."""
    return {"file_descriptor", "file_system"}


def get_sharing_strategy() -> str:
    """The name that ``set_sharing_strategy`` was last given."""
    return _strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """Record the name. Programs call this to save file descriptors, and our batches hold none."""
    global _strategy
    if new_strategy not in get_all_sharing_strategies():
        raise AssertionError(
            f"set_sharing_strategy: expected one of {sorted(get_all_sharing_strategies())}, "
            f"got {new_strategy!r}"
        )
    _strategy = new_strategy
