"""A model's parameters as one vector, and back."""

from collections.abc import Iterable

import rushlight
from rushlight.tensors.tensor import Tensor

__all__ = ["parameters_to_vector", "vector_to_parameters"]


def _on_one_device(name: str, parameters: Iterable[Tensor]) -> list[Tensor]:
    listed = list(parameters)
    if len(devices := {str(each.device) for each in listed}) > 1:
        raise TypeError(f"{name}: the parameters are on {' and '.join(sorted(devices))}")
    return listed


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """All the elements, in order. Gradients flow back through it."""
    listed = _on_one_device("parameters_to_vector", parameters)
    return rushlight.cat([each.reshape(-1) for each in listed])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Give each parameter its part of the vector's memory."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"vector_to_parameters: expected a tensor, got {type(vec).__name__}")
    listed = _on_one_device("vector_to_parameters", parameters)
    sizes = [each.numel() for each in listed]
    if vec.numel() < sum(sizes):
        raise RuntimeError(
            f"vector_to_parameters: the parameters have {sum(sizes)} elements, "
            f"and the vector only {vec.numel()}"
        )
    parts = vec.detach().reshape(-1)[: sum(sizes)].split(sizes)
    for parameter, part in zip(listed, parts, strict=True):
        parameter.data = part.view(parameter.shape)
