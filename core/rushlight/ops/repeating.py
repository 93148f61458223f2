"""Repeating and rotating a tensor's elements."""

from __future__ import annotations

from rushlight.autograd._derivative import CONSTANT, Derivative
from rushlight.ops._declare import composite
from rushlight.ops.creation import arange
from rushlight.ops.gathering import as_index
from rushlight.ops.joining import cat
from rushlight.tensors.strides import Shape, contiguous_format, wrap_dim
from rushlight.tensors.tensor import Tensor


def _check_output_size(output_size: int | None, total: int) -> None:
    if output_size not in (None, total):
        raise RuntimeError(
            f"repeat_interleave: output_size is {output_size}, but the repeats come to {total}"
        )


def _along_or_flat(self: Tensor, dim: int | None) -> tuple[Tensor, int]:
    if dim is None:
        return self.flatten(), 0
    self.size(dim)  # a 0-dim tensor has no dimension to repeat along
    return self, wrap_dim("repeat_interleave", dim, self.ndim)


@composite(
    "repeat_interleave.self_Tensor(Tensor self, Tensor repeats, int? dim=None, *,"
    " int? output_size=None) -> Tensor"
)
def repeat_interleave(
    self: Tensor, repeats: Tensor, dim: int | None, output_size: int | None
) -> Tensor:
    """Each entry along ``dim``, or each element, as many times in a row as ``repeats`` says.

    ``output_size`` is the sum of the repeats, which a device without data needs to be told.
    """
    self, dim = _along_or_flat(self, dim)
    if repeats.ndim > 1 or repeats.numel() not in (1, self.shape[dim]):
        raise RuntimeError(
            f"repeat_interleave: repeats of shape {repeats._impl.shape} must be one count, or one "
            f"for each of the {self.shape[dim]} entries"
        )
    counts = repeats.to(self.device).expand(self.shape[dim])
    return self.index_select(dim, _repeated_indices(counts, output_size=output_size))


repeat_interleave.crosses_devices = True


@composite(
    "repeat_interleave.self_int(Tensor self, int repeats, int? dim=None, *,"
    " int? output_size=None) -> Tensor"
)
def _repeat_evenly(self: Tensor, repeats: int, dim: int | None, output_size: int | None) -> Tensor:
    """The same number of times for all."""
    self, dim = _along_or_flat(self, dim)
    if repeats < 0:
        raise RuntimeError(f"repeat_interleave: repeats must not be negative, got {repeats}")
    _check_output_size(output_size, repeats * self.shape[dim])
    shape = self._impl.shape
    spread = self.unsqueeze(dim + 1).expand(*shape[: dim + 1], repeats, *shape[dim + 1 :])
    return spread.clone(memory_format=contiguous_format).flatten(dim, dim + 1)


@composite(
    "repeat_interleave.Tensor(Tensor repeats, *, int? output_size=None) -> Tensor",
    derivative=CONSTANT,
)
def _repeated_indices(repeats: Tensor, output_size: int | None) -> Tensor:
    """The index ``i``, ``repeats[i]`` times over, for each ``i``."""
    if repeats.ndim != 1:
        raise RuntimeError(
            f"repeat_interleave: repeats must be a vector, got shape {repeats._impl.shape}"
        )
    ends = as_index("repeat_interleave", repeats).cumsum(0)
    if output_size is None or not repeats.is_meta:
        total = ends[-1].item() if len(ends) else 0
        if len(ends) and (repeats < 0).any():
            raise RuntimeError("repeat_interleave: repeats must not be negative")
        _check_output_size(output_size, total)
    else:
        total = output_size
    # The index goes up by one wherever a run ends.
    rises = ends.new_zeros(total + 1).scatter_add_(0, ends, ends.new_ones(ends.shape))
    return rises[:total].cumsum(0).to(repeats.dtype)


def runs(lengths: Tensor, total: int) -> tuple[Tensor, Tensor]:
    """For runs of these lengths laid end to end, each element's run, and its place in that run."""
    run = _repeated_indices(lengths, output_size=total)
    starts = lengths.cumsum(0) - lengths
    return run, arange(total, device=lengths.device) - starts.index_select(0, run)


@composite("tile(Tensor self, int[] dims) -> Tensor")
def tile(self: Tensor, dims: Shape) -> Tensor:
    """``repeat``, but leading dimensions that have no count are kept once."""
    return self.repeat((1,) * (self.ndim - len(dims)) + dims)


def _roll_back(grad: Tensor, shifts: Shape, dims: Shape) -> Tensor:
    return grad.roll([-shift for shift in shifts], dims)


@composite(
    "roll(Tensor self, int[1] shifts, int[1] dims=[]) -> Tensor",
    derivative=Derivative(self=_roll_back),
)
def roll(self: Tensor, shifts: Shape, dims: Shape) -> Tensor:
    """Move the entries on along ``dims``, or the flattened elements. The last come round again."""
    if len(shifts) != (len(dims) or 1):
        raise RuntimeError(f"roll: expected a shift for each of the dims {dims}, got {shifts}")
    if not dims:
        return self.flatten().roll(shifts, 0).view(self.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        size = self.size(dim)
        moved = shift % (size or 1)
        self = cat(self.split([size - moved, moved], dim)[::-1], dim)
    return self


@composite("rot90(Tensor self, int k=1, int[] dims=[0, 1]) -> Tensor")
def rot90(self: Tensor, k: int, dims: Shape) -> Tensor:
    """Turn by ``k`` right angles, from the first of two dimensions towards the second."""
    in_range = all(-self.ndim <= dim < self.ndim for dim in dims)
    if len(dims) != 2 or not in_range or (dims[0] - dims[1]) % self.ndim == 0:
        raise RuntimeError(
            f"rot90: expected two different dimensions of shape {self._impl.shape}, got {dims}"
        )
    if k % 4 == 0:
        return self.clone(memory_format=contiguous_format)
    if k % 4 == 2:
        return self.flip(dims)
    return self.flip(dims[k % 4 == 1]).transpose(*dims)


def _flip_one(name: str, self: Tensor, dim: int) -> Tensor:
    if self.ndim <= dim:
        raise RuntimeError(f"{name}: there is no dimension {dim} in shape {self._impl.shape}")
    return self.flip(dim)


@composite("flipud(Tensor self) -> Tensor")
def flipud(self: Tensor) -> Tensor:
    """A copy with the rows in reverse order."""
    return _flip_one("flipud", self, 0)


@composite("fliplr(Tensor self) -> Tensor")
def fliplr(self: Tensor) -> Tensor:
    """A copy with the columns in reverse order."""
    return _flip_one("fliplr", self, 1)
