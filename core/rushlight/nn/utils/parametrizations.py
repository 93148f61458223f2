"""Ready-made parametrizations: weight and spectral normalization, and orthogonality."""

from __future__ import annotations

import functools
from typing import Any, TypeVar

import rushlight
from rushlight.nn.functional import normalize
from rushlight.nn.modules.module import Module
from rushlight.nn.utils import _norms, _orthogonal
from rushlight.nn.utils.parametrize import register_parametrization
from rushlight.tensors.tensor import Tensor

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]

_Module = TypeVar("_Module", bound=Module)
_MAPS = {
    "matrix_exp": _orthogonal.matrix_exp,
    "cayley": _orthogonal.cayley,
    "householder": _orthogonal.householder,
}


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return _norms.with_norm(weight_v, weight_g, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return _norms.norm_except_dim(weight, self.dim), weight


def weight_norm(module: _Module, name: str = "weight", dim: int | None = 0) -> _Module:
    """Learn apart the length and the direction of each slice along ``dim``, or of the whole.

    A state that was saved with the older ``nn.utils.weight_norm`` still loads.
    """
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module._register_load_state_dict_pre_hook(functools.partial(_rename_old_keys, name))
    return module


def _rename_old_keys(name: str, state: dict[str, Any], prefix: str, *_: Any) -> None:
    old = [f"{prefix}{name}_g", f"{prefix}{name}_v"]
    if all(key in state for key in old):
        for index, key in enumerate(old):
            state[f"{prefix}parametrizations.{name}.original{index}"] = state.pop(key)


class _SpectralNorm(Module):
    def __init__(
        self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12
    ) -> None:
        super().__init__()
        matrix = _norms.as_matrix(weight.detach(), dim)
        self.n_power_iterations = _norms.check_iterations(n_power_iterations)
        self.dim, self.eps = dim % weight.ndim, eps
        if weight.ndim > 1:
            u, v = _norms.first_guesses(matrix, eps)
            _norms.power_iterate(matrix, u, v, 15, eps)
            self.register_buffer("_u", u)
            self.register_buffer("_v", v)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return normalize(weight, dim=0, eps=self.eps)
        matrix = _norms.as_matrix(weight, self.dim)
        if self.training:
            _norms.power_iterate(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        return weight / _norms.singular_value(matrix, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: _Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> _Module:
    """Divide a weight by its largest singular value. Each read in training refines the estimate."""
    weight, dim = _norms.weight_of(module, name), _norms.output_dim(module, dim)
    function = _SpectralNorm(weight, n_power_iterations, dim, eps)
    return register_parametrization(module, name, function)


class _Orthogonal(Module):
    def __init__(self, weight: Tensor, orthogonal_map: str, use_trivialization: bool) -> None:
        super().__init__()
        self.shape, self.orthogonal_map = weight.shape, orthogonal_map
        if use_trivialization:
            self.register_buffer("base", None)

    def _turned(self, matrix: Tensor) -> Tensor:
        """From the weight's layout to a tall one, or back."""
        return matrix.mT if self.shape[-2] < self.shape[-1] else matrix

    def forward(self, X: Tensor) -> Tensor:
        result = _MAPS[self.orthogonal_map](self._turned(X))
        return self._turned(self.base @ result if "base" in self._buffers else result)

    @rushlight.no_grad()
    def right_inverse(self, Q: Tensor) -> Tensor:
        if Q.shape != self.shape:
            raise ValueError(f"expected shape {tuple(self.shape)}, got {tuple(Q.shape)}")
        if "base" in self._buffers:
            self.base = _orthogonal.basis_from(self._turned(Q))
            return rushlight.zeros_like(Q) - _orthogonal.identity_like(Q)  # every map's identity
        if self.orthogonal_map != "householder":
            raise NotImplementedError(f"to invert {self.orthogonal_map}, use_trivialization")
        return self._turned(_orthogonal.reflections_of(self._turned(Q)))


def orthogonal(
    module: _Module,
    name: str = "weight",
    orthogonal_map: str | None = None,
    *,
    use_trivialization: bool = True,
) -> _Module:
    """Keep the rows or the columns of a matrix, or of a batch of them, orthonormal.

    The map is "matrix_exp" (the default if square or complex), "cayley" or "householder" (if not).
    With ``use_trivialization``, its result is turned by a stored basis, so any value can be set.
    """
    weight = _norms.weight_of(module, name)
    if weight.ndim < 2:
        raise ValueError(f"orthogonal: expected matrices, got shape {tuple(weight.shape)}")
    if orthogonal_map is None:
        is_whole = weight.shape[-2] == weight.shape[-1] or weight.is_complex()
        orthogonal_map = "matrix_exp" if is_whole else "householder"
    if orthogonal_map == "householder" and weight.is_complex():
        raise ValueError("orthogonal: the householder map does not take a complex weight")
    if orthogonal_map not in _MAPS:
        raise ValueError(f"orthogonal: expected one of {', '.join(_MAPS)}; got {orthogonal_map!r}")
    function = _Orthogonal(weight, orthogonal_map, use_trivialization)
    return register_parametrization(module, name, function, unsafe=True)
