"""Discrete Fourier transforms, under NumPy's names."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rushlight.fft import _frequencies, _transforms  # noqa: F401
from rushlight.ops import _forms

if TYPE_CHECKING:
    from rushlight.fft._functions import *  # noqa: F403

__all__ = sorted(_forms.operators_of(__name__))


def __getattr__(name: str) -> Any:
    return globals().setdefault(name, _forms.member(__name__, name))


def __dir__() -> list[str]:
    return __all__
