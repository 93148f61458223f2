"""Lookup tables."""

from rushlight.autograd import no_grad
from rushlight.dispatch.overrides import overridable
from rushlight.ops import lookup
from rushlight.ops.reductions import vector_norm
from rushlight.tensors.tensor import Tensor

__all__ = ["embedding"]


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
    often it was named. ``sparse`` is refused.
    """
    lookup.check_dense_gradient("embedding", sparse)
    padding = -1 if padding_idx is None else _padding_row("embedding", padding_idx, len(weight))
    if max_norm is not None:
        _shorten_rows(weight, input, max_norm, norm_type)
    return lookup.embedding.call(weight, input, padding, scale_grad_by_freq)
