"""The names in PyTorch's extension module that the authors of Tensor subclasses use."""

from rushlight.dispatch.overrides import disabled as _disabled_torch_function_impl
from rushlight.dispatch.overrides import suspended as DisableTorchFunctionSubclass

__all__ = ["DisableTorchFunctionSubclass", "_disabled_torch_function_impl"]
