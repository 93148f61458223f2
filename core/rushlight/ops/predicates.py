"""Questions about a tensor that its description answers."""

from __future__ import annotations

from rushlight.ops._declare import function
from rushlight.tensors.tensor import Tensor, extend, method


def _description(name: str, input: Tensor) -> Tensor:
    if not isinstance(input, Tensor):
        raise TypeError(f"{name}: expected a tensor, got {type(input).__name__}")
    return input


@function
def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a real floating-point one."""
    return _description("is_floating_point", input).is_floating_point()


@function
def is_complex(input: Tensor) -> bool:
    """Whether the dtype is a complex one."""
    return _description("is_complex", input).is_complex()


@function
def numel(input: Tensor) -> int:
    """The number of elements."""
    return _description("numel", input).numel()


@function
@method
def is_signed(input: Tensor) -> bool:
    """Whether the dtype has negative numbers."""
    return _description("is_signed", input).dtype.is_signed


@function
@method
def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Whether the two have one shape."""
    return _description("is_same_size", input).shape == _description("is_same_size", other).shape


@function
@method
def is_nonzero(input: Tensor) -> bool:
    """Whether the only element is not zero."""
    return bool(_description("is_nonzero", input))


@function
def _assert(condition: object, message: str) -> None:
    """``assert`` as a function."""
    if not condition:
        raise AssertionError(message)


@function
@method
def get_device(self: Tensor) -> int:
    """The device's index, or -1 if it has none."""
    return -1 if self.device.index is None else self.device.index


def _on_device_type(name: str) -> property:
    def is_there(self: Tensor) -> bool:
        return self.device.type == name

    return property(is_there, doc=f"Whether the tensor is on a {name} device.")


def _is_special(self: Tensor) -> bool:
    """False: no tensor is of that kind."""
    return False


@function
@method
def is_conj(input: Tensor) -> bool:
    """False: conjugation is never left pending."""
    return _is_special(_description("is_conj", input))


@function
@method
def is_neg(input: Tensor) -> bool:
    """False: negation is never left pending."""
    return _is_special(_description("is_neg", input))


# Ported programs ask for these by name. Nothing in the core depends on the answer.
for _name in ("cuda", "mps", "xla", "xpu"):
    extend(f"is_{_name}", _on_device_type(_name))
for _name in ("mkldnn", "nested"):
    extend(f"is_{_name}", property(_is_special))
