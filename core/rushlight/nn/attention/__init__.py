"""Hints and masks for scaled dot-product attention."""

import contextlib
import enum
from collections.abc import Iterator
from typing import Any

from rushlight.compat import _placeholders

__all__ = ["SDPBackend", "sdpa_kernel"]


class SDPBackend(enum.Enum):
    """The names of PyTorch's ways to compute attention."""

    ERROR = -1
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3
    OVERRIDEABLE = 4

    def __int__(self) -> int:
        return self.value


@contextlib.contextmanager
def sdpa_kernel(
    backends: list[SDPBackend] | SDPBackend, set_priority: bool = False
) -> Iterator[dict[str, Any]]:
    """A hint for speed that changes nothing here, since each device chooses its own kernel."""
    listed = backends if isinstance(backends, list) else [backends]
    if not all(isinstance(backend, SDPBackend) for backend in listed):
        raise AssertionError(f"sdpa_kernel: expected an SDPBackend or a list, got {backends!r}")
    yield {}


def __getattr__(name: str) -> object:
    return _placeholders.submodule(__name__, name)
