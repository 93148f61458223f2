"""Dispatch modes, where PyTorch keeps them."""

from rushlight.dispatch.modes import TorchDispatchMode

__all__ = ["TorchDispatchMode"]
