"""Resizing and warping."""

import operator
from collections.abc import Sequence
from typing import Any

from rushlight.dispatch.operator import operators
from rushlight.dispatch.overrides import overridable
from rushlight.ops import pooling, resampling
from rushlight.tensors.tensor import Tensor

__all__ = [
    "affine_grid",
    "grid_sample",
    "interpolate",
    "upsample",
    "upsample_bilinear",
    "upsample_nearest",
]

_Size = int | Sequence[int] | None
_Factor = float | Sequence[float] | None
_ANY = (1, 2, 3)
#: The numbers of spatial dimensions that each mode takes.
_RANKS = {
    "nearest": _ANY,
    "nearest-exact": _ANY,
    "area": _ANY,
    "linear": (1,),
    "bilinear": (2,),
    "bicubic": (2,),
    "lanczos": (2,),
    "trilinear": (3,),
}


def _each(what: str, given: Any, input: Tensor) -> Sequence[Any]:
    values = given if isinstance(given, (tuple, list)) else [given] * (input.ndim - 2)
    if len(values) != input.ndim - 2:
        raise ValueError(
            f"interpolate: {what} {tuple(values)} must have a number for each dimension of shape "
            f"{tuple(input.shape)} after the batch and the channels"
        )
    return values


def _check_mode(mode: str, rank: int, align_corners: bool | None, antialias: bool) -> None:
    if align_corners is not None and _RANKS.get(mode) is _ANY:
        raise ValueError(f"interpolate: mode {mode!r} does not take align_corners")
    if antialias and not (rank == 2 and _RANKS.get(mode) == (2,)):
        raise ValueError(
            "interpolate: antialias needs a batch of images, and the mode 'bilinear', 'bicubic' or "
            f"'lanczos', got {rank + 2} dimensions and {mode!r}"
        )
    if rank not in _RANKS.get(mode, ()):
        suited = [each for each, ranks in _RANKS.items() if rank in ranks]
        raise NotImplementedError(
            f"interpolate: the modes for {rank + 2} dimensions are {suited}, got {mode!r}"
        )
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("interpolate: mode 'lanczos' needs antialias, and cannot align corners")


@overridable
def interpolate(
    input: Tensor,
    size: _Size = None,
    scale_factor: _Factor = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the dimensions after the batch and the channels, to ``size`` or by ``scale_factor``.

    The modes are "nearest", "nearest-exact" and "area" for any input; "linear" for signals;
    "bilinear", "bicubic" and "lanczos" for images; and "trilinear" for volumes. With
    ``align_corners``, the centres of the corner elements stay put, and not their outer edges. With
    ``recompute_scale_factor``, the factor only gives the size. ``antialias`` smooths what shrinks.
    """
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: give either size or scale_factor")
    rank = input.ndim - 2
    factors: Sequence[float | None] = [None] * rank
    if size is not None:
        if recompute_scale_factor:
            raise ValueError("interpolate: recompute_scale_factor needs scale_factor, and not size")
        counts = tuple(map(operator.index, _each("size", size, input)))
    else:
        given = [float(each) for each in _each("scale_factor", scale_factor, input)]
        counts = tuple([int(n * factor) for n, factor in zip(input.shape[2:], given, strict=True)])
        factors = factors if recompute_scale_factor else given
    _check_mode(mode, rank, align_corners, antialias)
    if mode == "area":
        return pooling.adaptive_avg_pool("interpolate", rank, input, counts)
    return resampling.resize(input, counts, factors, mode, bool(align_corners), antialias)


@overridable
def upsample(
    input: Tensor,
    size: _Size = None,
    scale_factor: _Factor = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """An old name of ``interpolate``."""
    return interpolate(input, size, scale_factor, mode, align_corners)


@overridable
def upsample_nearest(input: Tensor, size: _Size = None, scale_factor: _Factor = None) -> Tensor:
    """An old name of ``interpolate`` in the mode "nearest"."""
    return interpolate(input, size, scale_factor)


@overridable
def upsample_bilinear(input: Tensor, size: _Size = None, scale_factor: _Factor = None) -> Tensor:
    """An old name of ``interpolate`` in the mode "bilinear", with the corners aligned."""
    return interpolate(input, size, scale_factor, "bilinear", align_corners=True)


def _number(what: str, given: str, choices: tuple[str, ...]) -> int:
    if given not in choices:
        raise ValueError(f"grid_sample: {what} must be one of {choices}, got {given!r}")
    return choices.index(given)


@overridable
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Read each image or volume at the points ``(x, y)`` or ``(x, y, z)`` of its grid.

    -1 and 1 are the outer edges, or with ``align_corners`` the centres of the outer elements.
    Beyond them are "zeros", the "border" continued, or a "reflection". The mode is "bilinear",
    "nearest" or, for images, "bicubic".
    """
    return operators["aten.grid_sampler"].call(
        input,
        grid,
        _number("mode", mode, resampling.MODES),
        _number("padding_mode", padding_mode, resampling.PADDING_MODES),
        bool(align_corners),
    )


@overridable
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid with which ``grid_sample`` gives a batch of shape ``size``, warped by ``theta``.

    That has a 2 by 3 matrix for each image, or a 3 by 4 one for each volume.
    """
    rank = len(size) - 2
    if rank not in (2, 3):
        raise NotImplementedError(f"affine_grid: expected 4 or 5 sizes, got {tuple(size)}")
    if not theta.is_floating_point() or theta.shape[1:] != (rank, rank + 1) or min(size) < 1:
        raise ValueError(
            f"affine_grid: expected floating-point {rank} by {rank + 1} matrices and positive "
            f"sizes, got {theta.dtype} of shape {tuple(theta.shape)} and {tuple(size)}"
        )
    return resampling.affine_grid_generator.call(theta, size, bool(align_corners))
