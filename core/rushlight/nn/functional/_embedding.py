"""Lookup tables."""

from rushlight.autograd import no_grad
from rushlight.dispatch.overrides import overridable
from rushlight.ops import lookup
from rushlight.ops.creation import arange
from rushlight.ops.losses import check_floating
from rushlight.ops.reductions import vector_norm
from rushlight.tensors import dtypes
from rushlight.tensors.tensor import Tensor

__all__ = ["embedding", "embedding_bag"]


def _padding_row(name: str, padding_idx: int, rows: int) -> int:
    if not -rows <= padding_idx < rows:
        raise AssertionError(f"{name}: padding_idx {padding_idx} is out of range for {rows} rows")
    return padding_idx % rows


@no_grad()
def _shorten_rows(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> None:
    rows = lookup.embedding.call(weight, indices)
    norms = vector_norm(rows, norm_type, -1, keepdim=True)
    weight[indices] = rows.where(norms <= max_norm, rows * (max_norm / (norms + 1e-7)))


@overridable
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of ``weight`` that ``input`` names. Row ``padding_idx`` gets no gradient.

    With ``max_norm``, any of those rows whose ``norm_type``-norm is greater is first scaled down
    to it, in ``weight`` itself. With ``scale_grad_by_freq``, a row's gradient is divided by how
    often it was named. With ``sparse``, the gradient is a COO tensor of the named rows.
    """
    padding = -1 if padding_idx is None else _padding_row("embedding", padding_idx, len(weight))
    if max_norm is not None:
        _shorten_rows(weight, input, max_norm, norm_type)
    return lookup.embedding.call(weight, input, padding, scale_grad_by_freq, sparse)


def _check_bags(
    input: Tensor, weight: Tensor, offsets: Tensor | None, mode: str, factors: Tensor | None
) -> None:
    name, shape = "embedding_bag", input._impl.shape
    if weight.ndim != 2:
        raise ValueError(f"{name}: the weight must be a matrix, got shape {weight._impl.shape}")
    if (input.ndim, None if offsets is None else offsets.ndim) not in ((2, None), (1, 1)):
        raise ValueError(
            f"{name}: expected a matrix of indices, or a vector with a vector of offsets, got "
            f"shapes {shape} and {None if offsets is None else offsets._impl.shape}"
        )
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"{name}: mode must be 'sum', 'mean' or 'max', got {mode!r}")
    check_floating(name, weight)
    if factors is None:
        return
    if factors._impl.shape != shape:
        raise ValueError(
            f"{name}: per_sample_weights must have shape {shape}, got {factors._impl.shape}"
        )
    if mode != "sum":
        raise NotImplementedError(f"{name}: per_sample_weights needs mode 'sum', got {mode!r}")
    if factors.dtype is not weight.dtype:
        raise RuntimeError(
            f"{name}: per_sample_weights must be {weight.dtype}, got {factors.dtype}"
        )


@overridable
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of each bag of embeddings; zeros for an empty one.

    A bag is a row of ``input``, or the part of a vector from one of ``offsets`` to the next. With
    ``include_last_offset``, the last offset only ends a bag. Entries equal to ``padding_idx`` are
    left out. ``embedding`` explains the other options.
    """
    name = "embedding_bag"
    _check_bags(input, weight, offsets, mode, per_sample_weights)
    if mode == "max" and (scale_grad_by_freq or sparse):
        raise ValueError(f"{name}: mode 'max' takes neither scale_grad_by_freq nor sparse")
    if padding_idx is not None and not -len(weight) <= padding_idx < len(weight):
        raise RuntimeError(f"{name}: padding_idx {padding_idx} is not among {len(weight)} rows")
    if offsets is None:
        offsets = arange(len(input), device=input.device) * input.shape[1]
        input, include_last_offset = input.reshape(-1), False
    rows = embedding(input, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse)
    rows = rows.to(dtypes.widened(weight.dtype))
    rows = rows if per_sample_weights is None else rows * per_sample_weights.reshape(len(rows), 1)
    is_padding = None if padding_idx is None else input == padding_idx % len(weight)
    return lookup.bag(rows, offsets, is_padding, mode, include_last_offset).to(weight.dtype)
