"""Switches of the whole process that devices read: determinism, and the precision of products."""

from __future__ import annotations

from rushlight.dispatch import deferral
from rushlight.dispatch.operator import forget_plans

_PRECISIONS = ("highest", "high", "medium")
_DEBUG_MODES = ("default", "warn", "error")


class _chosen:
    deterministic = warn_only = False
    precision = "highest"
    interop_threads = 1


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Ask every device for the same bits run after run, even if slower. The CPU always does."""
    if not isinstance(mode, bool):
        raise TypeError(f"use_deterministic_algorithms: expected a bool, got {mode!r}")
    if mode != _chosen.deterministic:
        deferral.flush()
        _chosen.deterministic = mode
        forget_plans()
    _chosen.warn_only = warn_only


def are_deterministic_algorithms_enabled() -> bool:
    """The ``mode`` that ``use_deterministic_algorithms`` was last given."""
    return _chosen.deterministic


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """The ``warn_only`` that ``use_deterministic_algorithms`` was last given."""
    return _chosen.warn_only


def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    """``use_deterministic_algorithms``, by one of "default", "warn" and "error", or its index."""
    if debug_mode not in (0, 1, 2, *_DEBUG_MODES):
        raise RuntimeError(f"the debug mode must be one of {_DEBUG_MODES}, got {debug_mode!r}")
    level = _DEBUG_MODES.index(debug_mode) if isinstance(debug_mode, str) else debug_mode
    use_deterministic_algorithms(level > 0, warn_only=level == 1)


def get_deterministic_debug_mode() -> int:
    """0, 1 or 2, for "default", "warn" or "error"."""
    return 0 if not _chosen.deterministic else 1 if _chosen.warn_only else 2


def set_float32_matmul_precision(precision: str) -> None:
    """Allow a device to multiply float32 in fewer bits ("high", "medium"), or not ("highest")."""
    if precision not in _PRECISIONS:
        raise RuntimeError(f"the precision must be one of {_PRECISIONS}, got {precision!r}")
    if precision != _chosen.precision:
        deferral.flush()
        _chosen.precision = precision
        forget_plans()


def get_float32_matmul_precision() -> str:
    """One of "highest", "high" and "medium"."""
    return _chosen.precision


def set_flush_denormal(mode: bool, /) -> bool:
    """Return False, which says that subnormal numbers cannot be flushed to zero."""
    return False


def set_num_interop_threads(count: int, /) -> None:
    """A limit on the threads that run operators side by side. rushlight starts none for that."""
    if count < 1:
        raise RuntimeError(f"set_num_interop_threads: expected a positive number, got {count}")
    _chosen.interop_threads = count


def get_num_interop_threads() -> int:
    """The limit that ``set_num_interop_threads`` sets."""
    return _chosen.interop_threads
