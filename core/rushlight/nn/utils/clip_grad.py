"""Limiting gradients in place, between the backward pass and the optimizer's step.

In PyTorch ``foreach`` picks between two ways to the same result. Here one way serves both values.
"""

import warnings
from collections.abc import Generator, Iterable
from typing import Any

import rushlight
from rushlight.ops.reductions import vector_norm
from rushlight.tensors.tensor import Tensor

__all__ = [
    "clip_grad_norm",
    "clip_grad_norm_",
    "clip_grad_value_",
    "clip_grads_with_norm_",
    "get_total_norm",
]


def _gradients(name: str, parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    listed = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    if not listed and isinstance(parameters, Generator):
        warnings.warn(f"{name}: the generator gave no parameters; is it used up?", stacklevel=3)
    return [gradient for each in listed if (gradient := each.grad) is not None]


def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of all the tensors' elements together, with no history."""
    listed, order = [tensors] if isinstance(tensors, Tensor) else list(tensors), float(norm_type)
    if not listed:
        return rushlight.tensor(0.0)
    with rushlight.no_grad():
        norms = [_on(listed[0].device, vector_norm(tensor, order)) for tensor in listed]
        total = vector_norm(rushlight.stack(norms), order)
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(
            f"the total norm of order {order} is non-finite ({total.item()}), "
            "and error_if_nonfinite is set"
        )
    return total


def _scale(gradients: list[Tensor], max_norm: float, total: Tensor) -> None:
    with rushlight.no_grad():
        # Scaling by 1 is cheaper than making a device wait while Python reads the norm.
        factor = (float(max_norm) / (total + 1e-6)).clamp(max=1.0)
        for gradient in gradients:
            gradient.mul_(_on(gradient.device, factor))


def clip_grads_with_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    total_norm: Tensor,
    foreach: bool | None = None,
) -> None:
    """The second half of ``clip_grad_norm_``, given the norm from ``get_total_norm``."""
    _scale(_gradients("clip_grads_with_norm_", parameters), max_norm, total_norm)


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
    gradients = _gradients("clip_grad_norm_", parameters)
    total = get_total_norm(gradients, norm_type, error_if_nonfinite)
    _scale(gradients, max_norm, total)
    return total


def clip_grad_norm(*args: Any, **kwargs: Any) -> Tensor:
    """The old name of ``clip_grad_norm_``."""
    warnings.warn("clip_grad_norm is now clip_grad_norm_", FutureWarning, stacklevel=2)
    return clip_grad_norm_(*args, **kwargs)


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
