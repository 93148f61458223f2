"""What the layers share: making their parameters, checking their inputs, and printing."""

from collections.abc import Callable, Sequence
from typing import Any

import rushlight
from rushlight.nn import functional as F
from rushlight.nn import init
from rushlight.nn.modules.module import Module
from rushlight.nn.modules.utils import _ntuple
from rushlight.nn.parameter import Parameter
from rushlight.tensors.tensor import Tensor

Device = rushlight.device | str | None
DType = rushlight.dtype | None
#: One number for all the spatial dimensions, or one for each.
Sizes = int | Sequence[int]


class Spatial(Module):
    """A layer that comes in a class for each number of spatial dimensions."""

    _spatial_dims: int

    def _per_dim(self, value: Any) -> tuple[Any, ...]:
        return _ntuple(self._spatial_dims)(value)

    def _functional(self, family: str) -> Callable[..., Tensor]:
        """The member of a family such as "conv". It is found at each call: profilers patch them."""
        return getattr(F, f"{family}{self._spatial_dims}d")  # type: ignore[no-any-return]


def blank(shape: Sizes, device: Device, dtype: DType) -> Parameter:
    """A parameter for ``reset_parameters`` to fill."""
    sizes = shape if isinstance(shape, Sequence) else (shape,)
    return Parameter(rushlight.empty(sizes, device=device, dtype=dtype))


def add_affine(
    layer: Module, shape: Sizes, weight: bool, bias: bool, device: Device, dtype: DType
) -> None:
    """Give a normalization its weight and bias, or None for them. A bias needs a weight."""
    layer.register_parameter("weight", blank(shape, device, dtype) if weight else None)
    layer.register_parameter("bias", blank(shape, device, dtype) if weight and bias else None)


def reset_affine(weight: Tensor | None, bias: Tensor | None) -> None:
    """Make a scale and a shift change nothing."""
    if weight is not None:
        init.ones_(weight)
    if bias is not None:
        init.zeros_(bias)


def reset_uniform(fan_in: int, weight: Tensor, bias: Tensor | None) -> None:
    """Draw a weight and a bias from within ``1 / sqrt(fan_in)`` of zero."""
    bound = fan_in**-0.5 if fan_in else 0.0
    init.uniform_(weight, -bound, bound)
    if bias is not None:
        init.uniform_(bias, -bound, bound)


def check_dims(
    layer: Module, input: Tensor, *allowed: int, error: type[Exception] = ValueError
) -> None:
    """Refuse an input whose number of dimensions is none of those allowed."""
    if input.ndim not in allowed:
        raise error(
            f"{layer._get_name()}: expected {' or '.join(map(str, allowed))} dimensions, "
            f"got shape {tuple(input.shape)}"
        )


def shows(*names: str, bare: int = 0, quoted: bool = False, **usual: Any) -> Callable[[Any], str]:
    """An ``extra_repr`` that lists attributes, the first ``bare`` of them without their names.

    Those in ``usual`` follow, unless they (or all their items) have the value given there.
    A bias is shown as whether there is one.
    """

    def extra_repr(self: Any) -> str:
        parts = []
        for position, name in enumerate((*names, *usual)):
            value = self.bias is not None if name == "bias" else getattr(self, name)
            items = value if isinstance(value, tuple) else (value,)
            if name not in usual or any(item != usual[name] for item in items):
                text = repr(value) if quoted else f"{value}"
                parts.append(text if position < bare else f"{name}={text}")
        return ", ".join(parts)

    return extra_repr
