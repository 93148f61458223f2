"""Dispatch modes, where PyTorch keeps them."""

from rushlight.dispatch.modes import TorchDispatchMode

__all__ = ["TorchDispatchMode", "is_traceable_wrapper_subclass"]


def is_traceable_wrapper_subclass(t: object) -> bool:
    """Whether it is a tensor whose class can take it apart into plain ones, and rebuild it."""
    protocol = "__torch_dispatch__", "__tensor_flatten__", "__tensor_unflatten__"
    return all(hasattr(type(t), name) for name in protocol)
