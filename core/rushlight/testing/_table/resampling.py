"""Rows for resizing and warping. The references weigh every sample by its distance."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from rushlight.testing._table.row import (
    ONCE,
    Array,
    Generator,
    Make,
    Reference,
    Row,
    Samples,
    Tolerance,
    call,
)

_POSITIONED = Tolerance(64, floor=1)  # a point's rounding error grows with its coordinate
_MODES, _PADDINGS = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")


def _filter(mode: str, offset: Array, a: float = -0.75) -> Array:
    t = np.abs(offset)
    if mode == "bicubic":
        near, far = np.polyval([a + 2, -a - 3, 0, 1], t), a * np.polyval([1, -5, 8, -4], t)
        return np.select([t <= 1, t < 2], [near, far])
    return np.sinc(t) * np.sinc(t / 3) * (t < 3) if mode == "lanczos" else np.maximum(1 - t, 0)


def _weights(length: int, count: int, i: int, mode: str, align: bool, antialias: bool) -> Array:
    """What each old sample gives to the new sample ``i``."""
    old, pitch = np.arange(length), length / count
    point = i * (length - 1) / (count - 1) if align else (i + 0.5) * pitch - 0.5
    if mode.startswith("nearest"):
        weights = old == int(i * pitch if mode == "nearest" else point + 0.5)
    elif mode == "area":
        weights = (old + 1 > i * pitch) & (old < (i + 1) * pitch)
    elif antialias:
        weights = _filter(mode, (old - point) / max(pitch, 1), -0.5)
    else:
        wider = np.arange(-2, length + 2)
        weights = np.bincount(wider.clip(0, length - 1), _filter(mode, wider - point))
    return weights / weights.sum()


def _interpolate(
    x: Array,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    antialias: bool = False,
) -> Array:
    for dim, count in enumerate(size or [n * scale_factor for n in x.shape[2:]], 2):
        rows = [
            _weights(x.shape[dim], count, i, mode, align_corners, antialias) for i in range(count)
        ]
        x = np.moveaxis(np.tensordot(rows, x, (1, dim)), 0, dim)
    return x


def _interpolations(make: Make) -> Samples:
    image = make(1, 2, 3, 5)
    yield call(image, (4, 2), mode="bilinear")
    yield call(image, scale_factor=2).plainly()
    for mode in ("nearest-exact", "area", "bicubic"):
        yield call(image, (4, 2), mode=mode).plainly()
    for mode in ("bilinear", "bicubic", "lanczos"):
        yield call(image, (4, 2), mode=mode, antialias=True).plainly()
    yield call(make(1, 2, 3), (5,), mode="linear", align_corners=True).plainly()
    yield call(make(1, 1, 2, 2, 3), (3, 2, 2), mode="trilinear").plainly()
    yield call(image).raises(ValueError)
    yield call(image, (4, 2), align_corners=True).raises(ValueError)
    yield call(image, (4, 2), mode="linear").raises(NotImplementedError)


def _inside(at: float, length: int, padding: str, align: bool) -> float:
    low, high = (0, length - 1) if align else (-0.5, length - 0.5)
    while padding == "reflection" and not low <= at <= high:
        at = 2 * (low if at < low else high) - at
    return at if padding == "zeros" else min(max(at, 0), length - 1)


def _grid_weights(coordinate: float, length: int, mode: str, padding: str, align: bool) -> Array:
    old, share = np.arange(length), (coordinate + 1) / 2
    point = share * (length - 1) if align else share * length - 0.5
    if mode == "bicubic":
        near = range(math.floor(point) - 1, math.floor(point) + 3)
        return sum(
            _filter(mode, at - point) * (old == _inside(at, length, padding, align)) for at in near
        )
    point = _inside(point, length, padding, align)
    return old == round(point) if mode == "nearest" else _filter(mode, old - point)


def _grid_sample(
    x: Array, grid: Array, mode: str = "bilinear", padding: str = "zeros", align: bool = False
) -> Array:
    result = np.empty((*x.shape[:2], *grid.shape[1:-1]))
    for sample, *where in np.ndindex(grid.shape[:-1]):
        values = x[sample]
        for coordinate in grid[(sample, *where)]:
            values = values @ _grid_weights(coordinate, values.shape[-1], mode, padding, align)
        result[(sample, slice(None), *where)] = values
    return result


def _grid_sampler(x: Array, grid: Array, mode: int, padding: int, align: bool) -> Array:
    return _grid_sample(x, grid, _MODES[mode], _PADDINGS[padding], align)


def _grids(rank: int, *options: tuple[Any, ...]) -> Generator:
    def samples(make: Make) -> Samples:
        x = make(1, 2, *(2, 2, 3)[-rank:], low=-1, high=1)
        # Odd sixteenths, which lie clear of the kinks that finite differences must not straddle.
        grid = make.of((2 * make.indices(24, 1, *(1, 2, 2)[-rank:], rank) - 23) / 16)
        yield from [call(x, grid, *each).plainly() for each in options]
        yield call(x, grid[..., :1], *options[0]).raises(RuntimeError)

    return samples


def _affine_grid(theta: Array, size: tuple[int, ...], align_corners: bool) -> Array:
    axes = [np.linspace(-1, 1, n) * (1 if align_corners else 1 - 1 / n) for n in size[2:]]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(size[2:])], -1)
    return np.einsum("nij,...j->n...i", theta, points)


def _maps(make: Make) -> Samples:
    yield call(make(2, 2, 3), (2, 1, 3, 4), False).plainly()
    yield call(make(1, 3, 4), (1, 1, 2, 3, 2), True).plainly()
    yield call(make(2, 2, 3), (3, 1, 3, 4), False).raises(RuntimeError)


def _doubling(make: Make) -> Samples:
    yield call(make(1, 2, 3, 5), scale_factor=2).plainly()


def _row(name: str, reference: Reference, generator: Generator) -> Row:
    return Row(name, reference, generator, dtypes=ONCE, tolerance=_POSITIONED)


_aligned = functools.partial(_interpolate, mode="bilinear", align_corners=True)
ROWS = [
    _row("nn.functional.interpolate", _interpolate, _interpolations),
    _row("nn.functional.upsample", _interpolate, _doubling),
    _row("nn.functional.upsample_nearest", _interpolate, _doubling),
    _row("nn.functional.upsample_bilinear", _aligned, _doubling),
    _row(
        "nn.functional.grid_sample",
        _grid_sample,
        _grids(2, (), ("nearest", "border"), ("bicubic", "reflection", True)),
    ),
    _row("grid_sampler", _grid_sampler, _grids(2, (0, 1, True))),
    _row("grid_sampler_2d", _grid_sampler, _grids(2, (0, 2, False))),
    _row("grid_sampler_3d", _grid_sampler, _grids(3, (0, 0, False))),
    _row("affine_grid_generator", _affine_grid, _maps),
    _row("nn.functional.affine_grid", _affine_grid, _maps),
]
