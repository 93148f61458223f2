"""Spectral normalization by a hook, with ``weight_orig``, ``weight_u`` and ``weight_v``."""

from __future__ import annotations

from typing import Any, TypeVar

from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.nn.utils import _norms, _recomputed
from rushlight.tensors.tensor import Tensor

__all__ = [
    "SpectralNorm",
    "SpectralNormLoadStateDictPreHook",
    "SpectralNormStateDictHook",
    "remove_spectral_norm",
    "spectral_norm",
]

_Module = TypeVar("_Module", bound=Module)
_SUFFIXES = ("_orig", "_u", "_v")


class SpectralNorm:
    """The hook that computes the weight before each forward."""

    _version = 1

    def __init__(
        self, name: str = "weight", n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12
    ) -> None:
        self.name, self.dim, self.eps = name, dim, eps
        self.n_power_iterations = _norms.check_iterations(n_power_iterations)

    def reshape_weight_to_matrix(self, weight: Tensor) -> Tensor:
        return _norms.as_matrix(weight, self.dim)

    def compute_weight(self, module: Module, do_power_iteration: bool) -> Tensor:
        stored: list[Tensor] = [getattr(module, self.name + suffix) for suffix in _SUFFIXES]
        weight, u, v = stored
        matrix = self.reshape_weight_to_matrix(weight)
        if do_power_iteration:  # transposed, since this form updates v first
            _norms.power_iterate(matrix.t(), v, u, self.n_power_iterations, self.eps)
        return weight / _norms.singular_value(matrix, u, v)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module, module.training))

    @staticmethod
    def apply(
        module: Module, name: str, n_power_iterations: int, dim: int, eps: float
    ) -> SpectralNorm:
        hook = SpectralNorm(name, n_power_iterations, dim, eps)
        weight = _recomputed.parameter_for(module, SpectralNorm, name)
        u, v = _norms.first_guesses(hook.reshape_weight_to_matrix(weight.detach()), eps)
        setattr(module, f"{name}_orig", weight)
        delattr(module, name)
        setattr(module, name, weight.data)  # so that initialising the weight still reaches it
        module.register_buffer(f"{name}_u", u)
        module.register_buffer(f"{name}_v", v)
        module.register_forward_pre_hook(hook)
        module._register_state_dict_hook(SpectralNormStateDictHook(hook))
        module._register_load_state_dict_pre_hook(SpectralNormLoadStateDictPreHook(hook))
        return hook

    def remove(self, module: Module) -> None:
        weight = self.compute_weight(module, do_power_iteration=False)
        requires_grad = getattr(module, f"{self.name}_orig").requires_grad
        for suffix in _SUFFIXES:
            delattr(module, self.name + suffix)
        setattr(module, self.name, Parameter(weight, requires_grad))


class SpectralNormStateDictHook:
    """Notes the version of the layout in a saved state."""

    def __init__(self, fn: SpectralNorm) -> None:
        self.fn = fn

    def __call__(
        self, module: Module, state_dict: Any, prefix: str, local_metadata: dict[str, Any]
    ) -> None:
        versions = local_metadata.setdefault("spectral_norm", {})
        versions[f"{self.fn.name}.version"] = self.fn._version


class SpectralNormLoadStateDictPreHook:
    """Reads the first layout, which held the normalized weight in place of ``v``."""

    def __init__(self, fn: SpectralNorm) -> None:
        self.fn = fn

    def __call__(self, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
        key = prefix + self.fn.name
        if [key + end in state_dict for end in ("", *_SUFFIXES)] != [True, True, True, False]:
            return
        weight, u = state_dict[f"{key}_orig"].detach(), state_dict[f"{key}_u"]
        sigma = weight.norm() / state_dict.pop(key).detach().norm()
        matrix = self.fn.reshape_weight_to_matrix(weight)
        v = matrix.cpu().double().pinverse().to(u).mv(u)
        state_dict[f"{key}_v"] = v * (sigma / _norms.singular_value(matrix, u, v))


def spectral_norm(
    module: _Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> _Module:
    """Divide a weight by its largest singular value. Each call in training refines the estimate."""
    SpectralNorm.apply(module, name, n_power_iterations, _norms.output_dim(module, dim), eps)
    return module


def remove_spectral_norm(module: _Module, name: str = "weight") -> _Module:
    """Make the weight a plain parameter again, with its present value."""
    removed = _recomputed.remove(module, SpectralNorm, name)
    for table in (module._state_dict_hooks, module._load_state_dict_pre_hooks):
        for key, hook in list(table.items()):
            if getattr(getattr(hook, "hook", hook), "fn", None) is removed:
                del table[key]
    return module
