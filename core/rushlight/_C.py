"""The names in PyTorch's extension module that authors of subclasses and kernels use."""

from contextlib import AbstractContextManager

from rushlight.dispatch import keys, state
from rushlight.dispatch.overrides import disabled as _disabled_torch_function_impl
from rushlight.dispatch.overrides import suspended as DisableTorchFunctionSubclass

__all__ = [
    "DisableTorchFunctionSubclass",
    "_AutoDispatchBelowAutograd",
    "_disabled_torch_function_impl",
]


def _AutoDispatchBelowAutograd() -> AbstractContextManager[None]:
    """Within this, calls skip the Autograd key: how its kernel reaches the device's."""
    return state.using(state.local.state.excluding(frozenset({keys.AUTOGRAD})))
