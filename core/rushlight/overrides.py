"""Helpers for classes and functions that take part in ``__torch_function__``."""

from rushlight.dispatch.overrides import (
    TorchFunctionMode,
    handle_torch_function,
    has_torch_function,
)

__all__ = [
    "TorchFunctionMode",
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
    "is_tensor_like",
]


def has_torch_function_unary(obj: object, /) -> bool:
    """``has_torch_function`` of one argument."""
    return has_torch_function((obj,))


def has_torch_function_variadic(*args: object) -> bool:
    """``has_torch_function`` of arguments given one by one."""
    return has_torch_function(args)


def is_tensor_like(inp: object) -> bool:
    """Whether it is a tensor, or of a class that has ``__torch_function__``."""
    return hasattr(type(inp), "__torch_function__")
