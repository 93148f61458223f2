"""The numbers of a trace. Each is an input of the graph, unless Python computes with its value."""

from __future__ import annotations

import marshal
from collections.abc import Callable, Sequence
from typing import Any

from rushlight.dispatch.schema import Variable


class Scalar(Variable):
    """A number that notices when it is read, as a derivative's formula may read an exponent."""

    position: int  # among the segment's scalars
    is_read: bool
    plain: Any

    def __repr__(self) -> str:
        return f"s{self.position}"


class _Float(Scalar, float):
    pass


class _Int(Scalar, int):
    pass


def _noticing(name: str) -> Callable[..., Any]:
    def read(*operands: Any) -> Any:
        for each in operands:
            if isinstance(each, Scalar):
                each.is_read = True
        first, *rest = [each.plain if isinstance(each, Scalar) else each for each in operands]
        if name != "__pow__" and rest and isinstance(rest[0], float) and name in vars(float):
            first = float(first)
        return getattr(first, name)(*rest)

    return read


_BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "divmod", "pow"]
_BINARY += ["and", "or", "xor", "lshift", "rshift"]
_OTHERS = "eq ne lt le gt ge hash bool neg pos abs invert int float index round floor ceil trunc"
for _kind, _base in ((_Float, float), (_Int, int)):
    for _name in (*_BINARY, *[f"r{each}" for each in _BINARY], *_OTHERS.split()):
        if hasattr(_base, f"__{_name}__"):
            setattr(_kind, f"__{_name}__", _noticing(f"__{_name}__"))


def variable(value: float, position: int) -> Scalar:
    made = _Float(value) if isinstance(value, float) else _Int(int(value))
    made.position, made.is_read, made.plain = position, False, value
    return made


def bits(scalars: Sequence[Any], positions: Sequence[int]) -> bytes:
    """What tells apart the numbers at some positions, even 0.0 from -0.0, and equates NaNs."""
    return marshal.dumps([scalars[position] for position in positions], 2)
