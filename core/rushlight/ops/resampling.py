"""Reading a signal between its samples: at a new size, or at the points of a grid."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from rushlight.ops._declare import composite
from rushlight.ops._families import pointwise
from rushlight.ops._windows import check_floating, laid_out_as, spatial_shape
from rushlight.ops.arithmetic import pow, where
from rushlight.ops.creation import arange, widest_float
from rushlight.ops.joining import stack
from rushlight.ops.padding import constant_pad_nd
from rushlight.ops.pooling import blend
from rushlight.tensors import dtypes, strides
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor

# Filters: the weight of a sample at a given distance.


def _triangle(distance: Tensor) -> Tensor:
    return (1 - distance).clamp(min=0)


@pointwise("_cubic(Tensor distance, float slope) -> Tensor")
def _cubic(distance: Tensor, slope: Tensor) -> Tensor:
    """Keys' cubic, which has the given slope at a distance of 1."""
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * slope
    return where(distance <= 1, near, where(distance >= 2, 0, far))


@pointwise("_lanczos(Tensor distance) -> Tensor")
def _lanczos(distance: Tensor) -> Tensor:
    angle = math.pi * distance
    lobes = 3 * angle.sin() * (angle / 3).sin() / (angle * angle)
    return where(distance < 1e-6, 1, where(distance >= 3, 0, lobes))


_SHARP = -0.75  # the cubic's slope, as in OpenCV; with antialiasing it is -0.5, as in Pillow
#: For each mode that can antialias, its filter, and the distance from which that is zero.
_FILTERS: dict[str, tuple[Callable[[Tensor], Tensor], int]] = {
    "bilinear": (_triangle, 1),
    "bicubic": (lambda distance: _cubic(distance, -0.5), 2),
    "lanczos": (_lanczos, 3),
}


def _taps(point: Tensor, cubic: bool) -> list[tuple[Tensor, Tensor]]:
    """The samples around each point: their positions, which may be outside, and their weights."""
    below = point.detach().floor()
    part = point - below
    if not cubic:
        return [(below, 1 - part), (below + 1, part)]
    distances = 1 + part, part, 1 - part, 2 - part
    return [(below + n, _cubic(each, _SHARP)) for n, each in enumerate(distances, -1)]


# Resizing, one dimension at a time. ``steps`` numbers the new samples, ``pitch`` apart.


def _interpolating(
    steps: Tensor, pitch: float, length: int, cubic: bool, align_corners: bool
) -> tuple[Tensor, Tensor, None]:
    points = steps * pitch if align_corners else (steps + 0.5) * pitch - 0.5
    positions, weights = zip(*_taps(points if cubic else points.clamp(min=0), cubic), strict=True)
    return stack(positions).long().clamp(0, length - 1), stack(weights), None


def _antialiasing(steps: Tensor, pitch: float, length: int, mode: str) -> tuple[Tensor, ...]:
    """Stretch the filter over the samples that shrinking would pass by."""
    (weigh, radius), stretch = _FILTERS[mode], max(pitch, 1)
    centres, support = (steps + 0.5) * pitch, radius * stretch
    first = (centres - support + 0.5).long().clamp(min=0)
    last = (centres + support + 0.5).long().clamp(max=length) - 1
    width = min(2 * math.ceil(support) + 1, length)
    positions = first + arange(width, device=steps.device).unsqueeze(1)
    used = positions <= last
    weights = where(used, weigh((positions - centres + 0.5).abs() / stretch), 0)
    total = weights.sum(0)
    return positions.minimum(last), weights / where(total == 0, 1, total), used


def _in_fixed_point(weights: Tensor) -> Tensor:
    """Round to as many binary places as let the greatest fit 16 bits, as PyTorch does for bytes."""
    units = pow(2, arange(23, device=weights.device)).to(weights.dtype)
    unit = where(weights.amax() * units + 0.5 < 1 << 15, units, 1).amax()
    return (weights.abs() * unit + 0.5).floor() * weights.sign() / unit


def resize(
    x: Tensor,
    size: Shape,
    factors: Sequence[float | None],
    mode: str,
    align_corners: bool,
    antialias: bool,
) -> Tensor:
    """Resample a batch to the spatial ``size``. A factor, if given, sets the samples' spacing."""
    rank, is_nearest, is_bytes = len(size), mode.startswith("nearest"), x.dtype is dtypes.uint8
    lengths = spatial_shape("interpolate", x, rank)
    if min(size) < 1:
        raise RuntimeError(f"interpolate: the new size must be positive, got {size}")
    if not (is_bytes and (is_nearest or rank == 2)):
        check_floating("interpolate", x)
    real = dtypes.float32 if is_bytes else dtypes.widened(x.dtype)
    result = x if is_nearest and is_bytes else x.to(real)
    # Weights for bytes are rounded, so an error in their last place could move a pixel by a level.
    exact = widest_float(x.device) if is_bytes and not is_nearest else real
    for dim in reversed(range(rank)):
        length, count, factor = lengths[dim], size[dim], factors[dim]
        # PyTorch's kernels differ on whether a factor counts when rounding has cancelled it.
        if mode == "nearest" and rank == 2 and count in (length, 2 * length):
            factor = None
        if count == length and (not factor or antialias or "linear" in mode):
            continue
        steps = arange(count, dtype=exact, device=x.device)
        pitch = 1 / factor if factor else length / count
        if align_corners:
            pitch = (length - 1) / (count - 1) if count > 1 else 0
        if is_nearest:
            points = (steps if mode == "nearest" else steps + 0.5) * pitch
            result = result.index_select(2 + dim, points.long().clamp(max=length - 1))
            continue
        positions, weights, used = (
            _antialiasing(steps, pitch, length, mode)
            if antialias
            else _interpolating(steps, pitch, length, mode == "bicubic", align_corners)
        )
        if is_bytes:
            result = blend(result, 2 + dim, positions, _in_fixed_point(weights).to(real), used)
            result = (result + 0.5).floor().clamp(0, 255)
        else:
            result = blend(result, 2 + dim, positions, weights, used)
    return laid_out_as(x.clone() if result is x else result, x, rank)


# Sampling at a grid

MODES = ("bilinear", "nearest", "bicubic")
PADDING_MODES = ("zeros", "border", "reflection")


def _brought_inside(point: Tensor, length: int, padding: str, align_corners: bool) -> Tensor:
    if padding == "zeros":
        return point
    if padding == "reflection" and length > 1:
        edge, span = (0, length - 1) if align_corners else (-0.5, length)
        beyond = (point - edge).abs().fmod(2 * span)
        point = where(beyond < span, beyond, 2 * span - beyond) + edge
    # Unlike clamp, this has no slope on the border itself.
    return where(point <= 0, 0, where(point >= length - 1, length - 1, point))


def _grid_taps(
    coordinate: Tensor, length: int, mode: str, padding: str, align_corners: bool
) -> list[tuple[Tensor, Tensor]]:
    """Along one dimension, which has a zero added at each end: where to read, and the weights."""
    point = (coordinate + 1) * ((length - align_corners) / 2) - (0 if align_corners else 0.5)
    if mode == "bicubic":
        taps = _taps(point, cubic=True)
        taps = [(_brought_inside(at, length, padding, align_corners), w) for at, w in taps]
    else:
        point = _brought_inside(point, length, padding, align_corners)
        if mode == "nearest":  # a weight of 1, through which the grid gets a gradient of zero
            taps = [(point.detach().round(), where(point < point, point, 1))]
        else:
            taps = _taps(point, cubic=False)
    return [(where((at >= 0) & (at < length), at + 1, 0).long(), weight) for at, weight in taps]


def _sample(
    name: str, rank: int, input: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool
) -> Tensor:
    given, points = input._impl.shape, grid._impl.shape
    fits = len(given) == len(points) == rank + 2 and (points[0], points[-1]) == (given[0], rank)
    if rank not in (2, 3) or not fits or 0 in given[2:]:
        raise RuntimeError(
            f"{name}: expected a batch of images or volumes that are not empty, and for each a "
            f"grid with a coordinate for each dimension, got shapes {given} and {points}"
        )
    if mode not in range(3 if rank == 2 else 2) or padding not in range(3):
        raise RuntimeError(
            f"{name}: the modes must be 0, 1 or 2, and only images can be bicubic, got "
            f"interpolation mode {mode} and padding mode {padding} for shape {given}"
        )
    check_floating(name, input)
    if grid.dtype is not input.dtype:
        raise RuntimeError(f"{name}: the input is {input.dtype}, but the grid is {grid.dtype}")
    real, count = dtypes.widened(input.dtype), math.prod(points[1:-1])
    framed = constant_pad_nd(input.to(real), (1, 1) * rank)
    steps, flat = strides.dense_strides(framed._impl.shape[2:]), framed.flatten(2)
    coordinates = grid.to(real).reshape(given[0], 1, count, rank).unbind(-1)[::-1]
    options = MODES[mode], PADDING_MODES[padding], align_corners
    taps = [
        [(at * step, weight) for at, weight in _grid_taps(coordinate, length, *options)]
        for coordinate, length, step in zip(coordinates, given[2:], steps, strict=True)
    ]
    total = flat.new_zeros(())
    for (place, weight), *others in itertools.product(*taps):
        for offset, factor in others:
            place, weight = place + offset, weight * factor
        total = total.addcmul(flat.gather(2, place.expand(*given[:2], count)), weight)
    return total.to(input.dtype).contiguous().view(*given[:2], *points[1:-1])


def _declare_sampler(name: str, rank: int | None) -> None:
    def body(input: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
        """``nn.functional.grid_sample``, with each mode given by its number."""
        return _sample(name, rank or input.ndim - 2, input, grid, mode, padding, align_corners)

    composite(
        f"{name}(Tensor input, Tensor grid, int interpolation_mode, int padding_mode,"
        " bool align_corners) -> Tensor"
    )(body)


_declare_sampler("grid_sampler", None)
_declare_sampler("grid_sampler_2d", 2)
_declare_sampler("grid_sampler_3d", 3)


@composite("affine_grid_generator(Tensor theta, int[] size, bool align_corners) -> Tensor")
def affine_grid_generator(theta: Tensor, size: Shape, align_corners: bool) -> Tensor:
    """For a batch of shape ``size``, where each affine map takes the centre of each element."""
    rank = len(size) - 2
    if rank not in (2, 3) or theta.shape != (size[0], rank, rank + 1):
        raise RuntimeError(
            f"affine_grid: maps of shape {theta._impl.shape} do not suit a batch of size {size}"
        )
    check_floating("affine_grid", theta)
    maps = theta.to(dtypes.widened(theta.dtype)).reshape(size[0], *[1] * rank, rank, rank + 1)
    *columns, grid = maps.unbind(-1)
    for axis, (column, n) in enumerate(zip(columns, size[:1:-1], strict=True)):
        steps = arange(n, dtype=maps.dtype, device=theta.device)
        centres = (2 * steps + (1 - n)) / max(n - align_corners, 1)
        grid = grid + column * centres.view(n, *[1] * (axis + 1))
    return grid.to(theta.dtype).contiguous()
