"""The gradients of convolutions, for the backward of a custom Function."""

from collections.abc import Callable, Sequence
from typing import Any

from rushlight.nn.modules._layer import Sizes
from rushlight.ops import convolution
from rushlight.ops._windows import per_dimension
from rushlight.tensors.tensor import Tensor

__all__ = [
    "conv1d_input",
    "conv1d_weight",
    "conv2d_input",
    "conv2d_weight",
    "conv3d_input",
    "conv3d_weight",
]


def _declare(rank: int) -> list[Callable[..., Tensor]]:
    name = f"conv{rank}d"

    def checked(
        input: Tensor, weight: Tensor, grad_output: Tensor, groups: int, **sizes: Sizes
    ) -> list[Any]:
        """The geometry in full, if the gradient fits the convolution that it describes."""
        geometry: list[Any] = [per_dimension(name, *each, rank, least=0) for each in sizes.items()]
        plain: list[Any] = [False, (0,) * rank, groups]
        shape = convolution._convolution_shape(input, weight, None, *geometry, *plain).shape
        if grad_output.shape != shape:
            raise RuntimeError(
                f"{name}: grad_output must have shape {shape}, got {tuple(grad_output.shape)}"
            )
        return [*geometry, groups]

    def of_input(
        input_size: Sequence[int],
        weight: Tensor,
        grad_output: Tensor,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """The gradient of a convolution's input, which has shape ``input_size``."""
        input = grad_output.new_empty(()).expand(input_size)
        sizes = {"stride": stride, "padding": padding, "dilation": dilation}
        geometry = checked(input, weight, grad_output, groups, **sizes)
        return convolution._input_backward(grad_output, weight, tuple(input_size), *geometry)

    def of_weight(
        input: Tensor,
        weight_size: Sequence[int],
        grad_output: Tensor,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """The gradient of a convolution's weight, which has shape ``weight_size``."""
        weight = grad_output.new_empty(()).expand(weight_size)
        sizes = {"stride": stride, "padding": padding, "dilation": dilation}
        geometry = checked(input, weight, grad_output, groups, **sizes)
        return convolution._weight_backward(grad_output, input, tuple(weight_size), *geometry)

    of_input.__name__ = of_input.__qualname__ = f"{name}_input"
    of_weight.__name__ = of_weight.__qualname__ = f"{name}_weight"
    return [of_input, of_weight]


conv1d_input, conv1d_weight = _declare(1)
conv2d_input, conv2d_weight = _declare(2)
conv3d_input, conv3d_weight = _declare(3)
