"""The string that ``torch.__version__`` is: it orders as a version, and not by its letters."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

__all__ = ["TorchVersion"]


def _release(version: Any) -> list[int] | None:
    text = ".".join(map(str, version)) if isinstance(version, tuple) else str(version)
    if (match := re.match(r"\d+(\.\d+)*", text)) is None:
        return None
    numbers = [int(part) for part in match[0].split(".")]
    return numbers + [0] * (4 - len(numbers))


def _comparing(compare: Callable[[Any, Any], Any]) -> Any:
    def method(self: str, other: Any) -> Any:
        ours, theirs = _release(self), _release(other)
        return compare(ours, theirs) if ours and theirs else compare(str(self), other)

    return method


class TorchVersion(str):
    """Orders against strings, tuples and ``packaging`` versions by its release numbers."""

    __slots__ = ()
    __lt__, __le__ = _comparing(operator.lt), _comparing(operator.le)
    __gt__, __ge__ = _comparing(operator.gt), _comparing(operator.ge)
