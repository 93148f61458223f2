"""Growing or cropping a tensor at the ends of its last dimensions."""

from __future__ import annotations

from collections.abc import Callable

from rushlight.autograd._derivative import Derivative
from rushlight.ops._declare import composite
from rushlight.ops.creation import arange_between, empty
from rushlight.ops.joining import suggested_format
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor


def _margins(name: str, x: Tensor, pad: Shape) -> list[tuple[int, int, int]]:
    """Each dimension that ``pad`` covers, with the amounts before and after it."""
    if len(pad) % 2 or len(pad) > 2 * x.ndim:
        raise RuntimeError(
            f"{name}: the padding {pad} must have two amounts for each of the last dimensions of "
            f"shape {x._impl.shape} that it covers"
        )
    return [(x.ndim - 1 - n, pad[2 * n], pad[2 * n + 1]) for n in range(len(pad) // 2)]


def _cropped(name: str, x: Tensor, dim: int, before: int, after: int) -> Tensor:
    """Apply whichever of the amounts are negative."""
    if min(before, after) >= 0:
        return x
    length = x.shape[dim] + min(before, 0) + min(after, 0)
    if length < 0:
        raise RuntimeError(
            f"{name}: the padding ({before}, {after}) removes more than the {x.shape[dim]} entries "
            f"of dimension {dim}"
        )
    return x.narrow(dim, max(-before, 0), length)


def _pad_back(grad: Tensor, pad: Shape) -> Tensor:
    return constant_pad_nd(grad, [-amount for amount in pad])


@composite(
    "constant_pad_nd(Tensor self, int[] pad, Scalar value=0) -> Tensor",
    variants="function",
    derivative=Derivative(self=_pad_back),
)
def constant_pad_nd(self: Tensor, pad: Shape, value: float) -> Tensor:
    """Put ``value`` before and after each dimension, the last first. Negative amounts crop."""
    margins, kept, shape = _margins("constant_pad_nd", self, pad), self, list(self.shape)
    for dim, before, after in margins:
        kept = _cropped("constant_pad_nd", kept, dim, before, after)
        shape[dim] += before + after
    if max(pad, default=0) <= 0:
        return kept.clone()
    format = suggested_format(self)
    result = inner = empty(shape, dtype=self.dtype, device=self.device, memory_format=format)
    result.fill_(value)
    for dim, before, after in margins:
        inner = _cropped("constant_pad_nd", inner, dim, -before, -after)
    inner.copy_(kept)
    return result


#: For each mode, the entry that stands at a place, which may lie outside ``size``; and the most
#: that it can add at one end.
_BORDERS: dict[str, tuple[Callable[[Tensor, int], Tensor], Callable[[int], float]]] = {
    "reflect": (lambda at, size: size - 1 - (size - 1 - at.abs()).abs(), lambda size: size - 1),
    "replicate": (lambda at, size: at.clamp(0, size - 1), lambda size: float("inf")),
    "circular": (lambda at, size: at % max(size, 1), lambda size: size),
}


def pad_from_within(x: Tensor, pad: Shape, mode: str) -> Tensor:
    """Pad with the tensor's own entries, in one of the modes of ``nn.functional.pad``."""
    margins = _margins("pad", x, pad)
    if mode not in _BORDERS:
        raise NotImplementedError(
            f"pad: mode must be constant, {', '.join(_BORDERS)}; got {mode!r}"
        )
    leading = x.ndim - len(margins)
    if not 1 <= len(margins) <= 3 or leading not in (1, 2):
        raise NotImplementedError(
            f"pad: {mode} mode pads 1 to 3 dimensions that follow 1 or 2 others, got the padding "
            f"{pad} for shape {x._impl.shape}"
        )
    if mode != "circular" and 0 in x.shape[leading - 1 :]:
        raise RuntimeError(f"pad: only the batch may be empty, got shape {x._impl.shape}")
    (source, reach), format = _BORDERS[mode], suggested_format(x)
    for dim, before, after in margins:  # the last first, while the tensor is at its smallest
        if mode == "circular":  # what is cropped does not come round again
            x, before, after = _cropped("pad", x, dim, before, after), max(before, 0), max(after, 0)
        size = x.shape[dim]
        if max(before, after) > reach(size) or size + before + after < (mode != "circular"):
            raise RuntimeError(
                f"pad: {mode} mode cannot pad the {size} entries of dimension {dim} by "
                f"({before}, {after})"
            )
        places = arange_between(-before, size + after, device=x.device)
        x = x.index_select(dim, source(places, size))
    return x if mode == "circular" else x.contiguous(memory_format=format)
