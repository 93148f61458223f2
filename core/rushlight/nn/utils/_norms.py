"""The arithmetic of weight and spectral normalization, for the hooks and the parametrizations."""

from __future__ import annotations

import rushlight
from rushlight.nn.functional import normalize
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import is_lazy
from rushlight.tensors.tensor import Tensor


def weight_of(module: Module, name: str) -> Tensor:
    """The tensor that a constraint is to be put on."""
    weight = getattr(module, name, None)
    if not isinstance(weight, Tensor):
        raise ValueError(f"{type(module).__name__} has no tensor {name!r}")
    if is_lazy(weight):
        raise ValueError(f"{name!r} is uninitialized; call the {type(module).__name__} once first")
    return weight


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    """A row for each position along ``dim``."""
    return weight.movedim(dim, 0).unsqueeze(-1).flatten(1)


def along(vector: Tensor, dim: int, rank: int) -> Tensor:
    """The vector, shaped to broadcast along one dimension out of ``rank``."""
    return vector.reshape([len(vector)] + [1] * (rank - 1)).movedim(0, dim)


def norm_except_dim(weight: Tensor, dim: int, order: float = 2) -> Tensor:
    """The norm of each slice along ``dim``, shaped to broadcast. For -1, that of the whole."""
    if dim == -1:
        return rushlight.linalg.vector_norm(weight, order)
    return along(rushlight.linalg.vector_norm(as_matrix(weight, dim), order, 1), dim, weight.ndim)


def with_norm(direction: Tensor, length: Tensor, dim: int) -> Tensor:
    return direction * (length / norm_except_dim(direction, dim))


def output_dim(module: Module, dim: int | None) -> int:
    """``dim``, or by default the dimension of the module's weight that runs over its outputs."""
    if dim is not None:
        return dim
    nn = rushlight.nn
    return int(isinstance(module, (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)))


def check_iterations(count: int) -> int:
    if count < 1:
        raise ValueError(f"spectral_norm: n_power_iterations must be 1 or more, got {count}")
    return count


def first_guesses(matrix: Tensor, eps: float) -> list[Tensor]:
    """Random unit vectors, to become the leading left and right singular vectors."""
    return [normalize(matrix.new_empty(size).normal_(), dim=0, eps=eps) for size in matrix.shape]


@rushlight.no_grad()
def power_iterate(matrix: Tensor, u: Tensor, v: Tensor, count: int, eps: float) -> None:
    """Improve the guesses in place, ``u`` first."""
    for _ in range(count):
        u.copy_(normalize(matrix.mv(v), dim=0, eps=eps))
        v.copy_(normalize(matrix.t().mv(u), dim=0, eps=eps))


def singular_value(matrix: Tensor, u: Tensor, v: Tensor) -> Tensor:
    # The graph gets copies, since a second forward changes the vectors before the first's backward.
    return u.clone().dot(matrix.mv(v.clone()))
