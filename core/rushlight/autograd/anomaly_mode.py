"""A debugging mode that traces a failure in the backward pass to its line in the forward."""

from __future__ import annotations

import os
import threading
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ContextDecorator, contextmanager
from typing import Any

from rushlight.autograd._node import Node, watchers
from rushlight.dispatch import state

__all__ = [
    "detect_anomaly",
    "is_anomaly_check_nan_enabled",
    "is_anomaly_enabled",
    "set_anomaly_enabled",
    "set_detect_anomaly",
]

_OUR_FILES = os.path.dirname(os.path.dirname(__file__)) + os.sep, "<rushlight "


class _mode:  # of all threads
    enabled = False
    checks_nan = True


class _Running(threading.local):
    node: Node | None = None


_running = _Running()


def is_anomaly_enabled() -> bool:
    """Whether anomaly mode is on."""
    return _mode.enabled


def is_anomaly_check_nan_enabled() -> bool:
    """Whether anomaly mode, when it is on, looks for NaN in gradients."""
    return _mode.checks_nan


def _switch(enabled: bool, checks_nan: bool) -> tuple[bool, bool]:
    for flag in (enabled, checks_nan):
        if not isinstance(flag, bool):
            raise TypeError(f"set_detect_anomaly: expected a bool, got {type(flag).__name__}")
    previous = _mode.enabled, _mode.checks_nan
    _mode.enabled, _mode.checks_nan = enabled, checks_nan
    if enabled != previous[0]:
        (watchers.append if enabled else watchers.remove)(_mode)
    return previous


def set_anomaly_enabled(enabled: bool, check_nan: bool = True) -> None:
    """Turn anomaly mode on or off."""
    _switch(enabled, check_nan)


class detect_anomaly(ContextDecorator):
    """A context manager or decorator, within which every node notes the lines that made it.

    An error in the backward pass then comes with a warning that shows those lines. With
    ``check_nan``, a node that computes NaN is such an error. The mode is slow, and covers all
    threads.
    """

    def __init__(self, check_nan: bool = True) -> None:
        self._checks_nan = check_nan
        self._previous: list[tuple[bool, bool]] = []
        warnings.warn("Anomaly Detection has been enabled; it is slow", stacklevel=2)

    def __enter__(self) -> None:
        self._previous.append(_switch(True, self._checks_nan))

    def __exit__(self, *exception: object) -> None:
        _switch(*self._previous.pop())


class set_detect_anomaly:
    """Turn anomaly mode on or off now. Used as a context manager, it is restored afterwards."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._previous = _switch(mode, check_nan)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _switch(*self._previous)


def note_origin(node: Node) -> None:
    """Keep the stack down to the user's last line, and the node whose backward made this one."""
    frames = traceback.extract_stack()
    while frames and frames[-1].filename.startswith(_OUR_FILES):
        frames.pop()
    node.metadata["traceback_"] = frames.format()
    if _running.node is not None:
        node.metadata["induced_by_"] = _origin(_running.node)


def _origin(node: Node) -> str:
    name, lines = type(node).__name__, node.metadata.get("traceback_")
    if not lines:
        return f"{name}. Run the forward in anomaly mode too, to see the line that made it."
    text = f"{name}. Traceback of forward call that caused the error:\n{''.join(lines)}"
    cause = node.metadata.get("induced_by_")
    return text if cause is None else f"{text}That was part of the backward of {cause}"


@contextmanager
def blaming(node: Node) -> Iterator[None]:
    """Show where the node came from, if it fails."""
    previous, _running.node = _running.node, node
    try:
        yield
    except Exception:
        warnings.warn(f"Error detected in {_origin(node)}", stacklevel=1)
        raise
    finally:
        _running.node = previous


def check_for_nan(node: Node, gradients: Sequence[Any]) -> None:
    for index, gradient in enumerate(gradients if _mode.checks_nan else ()):
        # The wrappers of vmap and grad cannot be asked for a truth value.
        if gradient is None or gradient.is_meta or gradient._impl.level:
            continue
        with state.using(state.DEFAULT.with_grad[False]):
            has_nan = bool(gradient.isnan().any())
        if has_nan:
            lines = node.metadata.get("traceback_")
            raise RuntimeError(
                f"Function '{type(node).__name__}' returned nan values in its {index}th output."
                + (f" It was recorded at:\n{lines[-1].rstrip()}" if lines else "")
            )
