"""Python's operators and protocols on Tensor."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.dispatch.operator import operators
from rushlight.ops._forms import LazyMethod
from rushlight.ops._promotion import fit
from rushlight.tensors import dtypes, host
from rushlight.tensors.tensor import Tensor, method
from rushlight.tensors.wrappers import is_batched

_ARITHMETIC = {
    "add": "add.Tensor",
    "sub": "sub.Tensor",
    "mul": "mul.Tensor",
    "truediv": "div.Tensor",
    "div": "div.Tensor",  # Python 2's name, which PyTorch still has
    "floordiv": "floor_divide",
    "mod": "remainder.Tensor",
    "pow": "pow",
    "matmul": "matmul",
    "and": "bitwise_and.Tensor",
    "or": "bitwise_or.Tensor",
    "xor": "bitwise_xor.Tensor",
    "lshift": "bitwise_left_shift.Tensor",
    "rshift": "bitwise_right_shift.Tensor",
}
_UNARY = {"neg": "neg", "abs": "abs", "invert": "bitwise_not", "pos": "positive"}
_COMMUTATIVE = ("add", "mul")  # reflected, they keep the tensor first, as its grad_fn shows


def _binary(name: str, swap: bool) -> Callable[..., Any]:
    entry = operators[f"aten.{name}"].declining_entry()
    return (lambda self, other: entry(other, self)) if swap else entry


#: The operator behind each binary special method, and whether the two operands change places.
BINARY_METHODS = {f"__{x}__": (f"{x}.Tensor", False) for x in ("eq", "ne", "lt", "le", "gt", "ge")}
for _symbol, _name in _ARITHMETIC.items():
    BINARY_METHODS[f"__{_symbol}__"] = _name, False
    BINARY_METHODS[f"__r{_symbol}__"] = _name, _symbol not in _COMMUTATIVE
    if _symbol != "matmul":
        _stem, _dot, _overload = _name.partition(".")
        BINARY_METHODS[f"__i{_symbol}__"] = f"{_stem}_{_dot}{_overload}", False
UNARY_METHODS = {f"__{symbol}__": name for symbol, name in _UNARY.items()}

for _symbol, _meaning in BINARY_METHODS.items():
    LazyMethod(_symbol, functools.partial(_binary, *_meaning))
for _symbol, _name in UNARY_METHODS.items():
    LazyMethod(_symbol, functools.partial(getattr, operators[f"aten.{_name}"], "entry"))


@method
def __bool__(self: Tensor) -> bool:
    if self._impl.numel != 1:
        raise RuntimeError(
            f"the truth of a tensor of shape {self._impl.shape} is ambiguous; use any() or all()"
        )
    return bool(self.item())


def _only_element(self: Tensor) -> Any:
    if self._impl.numel != 1:
        raise ValueError(f"a tensor of shape {self._impl.shape} is not a single number")
    return self.item()


@method
def __float__(self: Tensor) -> float:
    return fit("float", _only_element(self), dtypes.float64)


@method
def __complex__(self: Tensor) -> complex:
    return complex(_only_element(self))


@method
def __int__(self: Tensor) -> int:
    return int(float(self) if self.is_complex() else _only_element(self))


@method
def __index__(self: Tensor) -> int:
    if self._impl.numel != 1 or self.dtype._category > dtypes.Category.INTEGER:
        raise TypeError(f"only an integer tensor of one element can be an index, not {self._impl}")
    return int(self.item())


@method
def __iter__(self: Tensor) -> Iterator[Tensor]:
    if not self.ndim:
        raise TypeError("iteration over a 0-dim tensor")
    return iter(self.unbind(0))


@method
def __reversed__(self: Tensor) -> Tensor:
    return self.flip(0)


@method
def __contains__(self: Tensor, element: Any) -> bool:
    return bool(self.eq(element).any())


@method
def __repr__(self: Tensor) -> str:
    from rushlight._printing import describe

    return describe(self)


@method
def __format__(self: Tensor, spec: str) -> str:
    if self.ndim or self.is_meta or is_batched(self):
        return object.__format__(self, spec)
    return format(self.item(), spec)


@method
def __array__(self: Tensor, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
    return np.array(self.numpy(), dtype, copy=copy)


@method
def __array_wrap__(
    self: Tensor, array: NDArray[Any], context: Any = None, scalar: bool = False
) -> Tensor:
    return host.from_numpy(np.asarray(array))
