"""PyTorch's C++ extensions cannot work here. Each entry point says what to do instead."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from rushlight.ops._namespaces import NO_CPP_ABI

__all__ = ["BuildExtension", "CUDAExtension", "CppExtension", "load", "load_inline"]


def _refusing(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"cpp_extension.{name} is not available: {NO_CPP_ABI}")

    return refuse


BuildExtension, CUDAExtension, CppExtension, load, load_inline = map(_refusing, __all__)
