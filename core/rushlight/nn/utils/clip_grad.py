"""Limiting gradients in place, between the backward pass and the optimizer's step.

In PyTorch ``foreach`` picks between two ways to the same result. Here one way serves both values.
"""

import warnings
from collections.abc import Generator, Iterable

import rushlight
from rushlight.ops.reductions import vector_norm
from rushlight.tensors.tensor import Tensor

__all__ = ["clip_grad_norm_", "clip_grad_value_"]


def _gradients(name: str, parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    listed = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    if not listed and isinstance(parameters, Generator):
        warnings.warn(f"{name}: the generator gave no parameters; is it used up?", stacklevel=3)
    return [gradient for each in listed if (gradient := each.grad) is not None]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale all the gradients by one factor, so that their joint norm is at most ``max_norm``.

    Returns the norm that they had. With ``error_if_nonfinite``, an infinite or NaN norm raises.
    """
    gradients, order = _gradients("clip_grad_norm_", parameters), float(norm_type)
    if not gradients:
        return rushlight.tensor(0.0)
    with rushlight.no_grad():
        device = gradients[0].device
        norms = [_on(device, vector_norm(gradient, order)) for gradient in gradients]
        total = vector_norm(rushlight.stack(norms), order)
        if error_if_nonfinite and not total.isfinite():
            raise RuntimeError(
                f"clip_grad_norm_: the gradients' norm of order {order} is non-finite "
                f"({total.item()}), and error_if_nonfinite is set"
            )
        # Scaling by 1 is cheaper than making a device wait while Python reads the norm.
        factor = (float(max_norm) / (total + 1e-6)).clamp(max=1.0)
        for gradient in gradients:
            gradient.mul_(_on(gradient.device, factor))
    return total


def _on(device: rushlight.device, tensor: Tensor) -> Tensor:
    return tensor if tensor.device is device else tensor.to(device)


def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Clamp each element of the gradients to ``[-clip_value, clip_value]``."""
    bound = float(clip_value)
    with rushlight.no_grad():
        for gradient in _gradients("clip_grad_value_", parameters):
            gradient.clamp_(-bound, bound)
