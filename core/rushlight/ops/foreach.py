"""The ``_foreach_*`` functions: an operator applied along lists of tensors, one call for each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight.ops._declare import function
from rushlight.tensors.tensor import Tensor

# Each of these calls the method of its name, and has an in-place form that does likewise.
_METHODS = """
    abs acos add asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1 floor frac lerp
    lgamma log log10 log1p log2 mul neg pow reciprocal round rsqrt sigmoid sign sin sinh sqrt sub
    tan tanh trunc
"""
# What PyTorch's overloads call the operands, in their order. Other keywords are passed on.
_OPERANDS = "self other src exponent tensors1 tensor1 tensor2 scalar scalars value weight weights"


def _method(name: str) -> Callable[..., Any]:
    return lambda tensor, *args, **kwargs: getattr(tensor, name)(*args, **kwargs)


def _weighted(name: str) -> Callable[..., Any]:
    return lambda tensor, a, b, value=1: getattr(tensor, name)(a, b, value=value)


_ELEMENTS: dict[str, Callable[..., Any]] = {
    **{name + form: _method(name + form) for name in _METHODS.split() for form in ("", "_")},
    **{name: _method(name) for name in ("clone", "copy_", "max", "zero_")},
    **{name: _weighted(name) for name in ("addcdiv", "addcdiv_", "addcmul", "addcmul_")},
    **{f"maximum{form}": _method(f"clamp_min{form}") for form in ("", "_")},
    **{f"minimum{form}": _method(f"clamp_max{form}") for form in ("", "_")},
    "norm": lambda tensor, ord=2, dtype=None: tensor.norm(ord, dtype=dtype),
    "pow": lambda base, exponent: base**exponent,  # the base may be a number
}


def _rows(name: str, operands: Sequence[Any]) -> list[tuple[Any, ...]]:
    """The arguments of each call. A list has one for each, and anything else goes to all."""
    lists = [each for each in operands if isinstance(each, (list, tuple))]
    leads = lists and (lists[0] is operands[0] or name == "_foreach_pow")
    if not leads or not all(isinstance(each, Tensor) for each in lists[0]):
        raise TypeError(f"{name}: the first argument must be a list of tensors")
    lengths = [len(each) for each in lists]
    if not lengths[0] or len(set(lengths)) > 1:
        raise RuntimeError(f"{name}: the lists must have one length, above 0; got {lengths}")
    columns = [x if isinstance(x, (list, tuple)) else [x] * lengths[0] for x in operands]
    return list(zip(*columns, strict=True))


def _publish(name: str, element: Callable[..., Any]) -> None:
    def foreach(*args: Any, **kwargs: Any) -> Any:
        operands = [*args, *[kwargs.pop(each) for each in _OPERANDS.split() if each in kwargs]]
        if "addc" in name and len(operands) == 4 and isinstance(operands[3], Tensor):
            operands[3] = operands[3].tolist()  # here a tensor holds a number for each call
        results = tuple([element(*row, **kwargs) for row in _rows(name, operands)])
        return operands[0] if name.endswith("_") else results

    foreach.__name__ = foreach.__qualname__ = name
    function(foreach)


for _name, _element in _ELEMENTS.items():
    _publish(f"_foreach_{_name}", _element)
