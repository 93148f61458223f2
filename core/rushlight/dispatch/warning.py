"""Warnings that point at the user's line, however many of the core's wrappers lie between."""

import sys
import warnings


def warn(message: str, category: type[Warning] = UserWarning, outward: int = 0) -> None:
    """Warn at the nearest caller outside the core, or ``outward`` callers beyond it."""
    level, frame = 1, sys._getframe()
    while (
        frame.f_back
        and frame.f_globals.get("__name__", "rushlight").partition(".")[0] == "rushlight"
    ):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level + outward)
