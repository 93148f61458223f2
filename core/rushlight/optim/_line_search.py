"""A line search for the strong Wolfe conditions (Nocedal and Wright, algorithms 3.5 and 3.6)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from rushlight.tensors.tensor import Tensor

_DECREASE = 1e-4  # the share of the fall that the first slope promises, which a step must deliver
_CURVATURE = 0.9  # the share of the first slope that may remain
_RESOLUTION = 1e-9  # no parameter is placed more finely than this


class Point(NamedTuple):
    """The objective at ``t`` times the direction from the start."""

    t: float
    loss: float
    grad: Tensor
    slope: float


def strong_wolfe(
    evaluate: Callable[[float], Point], start: Point, t: float, reach: float, retries: int
) -> Point:
    """Find a point that is low and flat enough, or else the lowest, trying ``t`` first.

    ``reach`` is the largest element of the direction.
    """

    def too_high(point: Point) -> bool:
        return point.loss > start.loss + _DECREASE * point.t * start.slope

    def flat(point: Point) -> bool:
        return abs(point.slope) <= -_CURVATURE * start.slope

    # Go further and further, until two points have a minimum between them.
    previous, point = start, evaluate(t)
    for used in range(retries):
        if too_high(point) or (used > 1 and point.loss >= previous.loss):
            break
        if flat(point):
            return point
        if point.slope >= 0:
            break
        bounds = point.t + 0.01 * (point.t - previous.t), 10 * point.t
        previous, point = point, evaluate(_cubic_minimum(previous, point, *bounds))
    else:
        return _by_loss(start, point)[0]

    # Close in on it. A second trial in a row that hugs an end is moved away from that end.
    (low, high), hugged = _by_loss(previous, point), False
    for _ in range(used, retries):
        left, right = sorted([low.t, high.t])
        if (right - left) * reach < _RESOLUTION:
            break
        t, margin = _cubic_minimum(low, high, left, right), 0.1 * (right - left)
        hugs = min(right - t, t - left) < margin
        if hugs and (hugged or not left < t < right):
            t, hugs = right - margin if right - t < t - left else left + margin, False
        point, hugged = evaluate(t), hugs
        if too_high(point) or point.loss >= low.loss:
            low, high = _by_loss(low, point)
        elif flat(point):
            return point
        else:
            low, high = point, low if point.slope * (high.t - low.t) >= 0 else high
    return low


def _by_loss(a: Point, b: Point) -> tuple[Point, Point]:
    return (b, a) if b.loss < a.loss else (a, b)


def _cubic_minimum(a: Point, b: Point, least: float, most: float) -> float:
    """Where the cubic through two points is lowest within the bounds; failing that, midway."""
    a, b = (a, b) if a.t <= b.t else (b, a)
    try:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.t - b.t)
        root = math.sqrt(bend * bend - a.slope * b.slope)
        t = b.t - (b.t - a.t) * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        t = math.nan
    return (least + most) / 2 if math.isnan(t) else min(max(t, least), most)
