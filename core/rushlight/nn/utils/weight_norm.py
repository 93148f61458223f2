"""Weight normalization by a hook, with the parameters ``weight_g`` and ``weight_v``."""

from __future__ import annotations

import warnings
from typing import Any, TypeVar

from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.nn.utils import _norms, _recomputed
from rushlight.tensors.tensor import Tensor

__all__ = ["WeightNorm", "remove_weight_norm", "weight_norm"]

_Module = TypeVar("_Module", bound=Module)


class WeightNorm:
    """The hook that computes the weight before each forward."""

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, -1 if dim is None else dim

    def compute_weight(self, module: Module) -> Tensor:
        direction, length = getattr(module, f"{self.name}_v"), getattr(module, f"{self.name}_g")
        return _norms.with_norm(direction, length, self.dim)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module))

    @staticmethod
    def apply(module: Module, name: str, dim: int | None) -> WeightNorm:
        warnings.warn(
            "nn.utils.weight_norm has been superseded by nn.utils.parametrizations.weight_norm",
            FutureWarning,
            stacklevel=3,
        )
        hook, weight = WeightNorm(name, dim), _recomputed.parameter_for(module, WeightNorm, name)
        for suffix, data in (("g", _norms.norm_except_dim(weight, hook.dim)), ("v", weight)):
            module.register_parameter(f"{name}_{suffix}", Parameter(data, weight.requires_grad))
        delattr(module, name)
        hook(module, ())
        module.register_forward_pre_hook(hook)
        return hook

    def remove(self, module: Module) -> None:
        weight = self.compute_weight(module)
        requires_grad = getattr(module, f"{self.name}_v").requires_grad
        delattr(module, f"{self.name}_g")
        delattr(module, f"{self.name}_v")
        setattr(module, self.name, Parameter(weight, requires_grad))


def weight_norm(module: _Module, name: str = "weight", dim: int | None = 0) -> _Module:
    """Learn apart the length and the direction of each slice along ``dim``, or of the whole."""
    WeightNorm.apply(module, name, dim)
    return module


def remove_weight_norm(module: _Module, name: str = "weight") -> _Module:
    """Make the weight a plain parameter again, with its present value."""
    _recomputed.remove(module, WeightNorm, name)
    return module
