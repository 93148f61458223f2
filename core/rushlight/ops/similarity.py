"""The similarities and distances that metric learning uses."""

from __future__ import annotations

from rushlight.ops._declare import composite
from rushlight.ops._promotion import common_dtype
from rushlight.ops.creation import arange
from rushlight.ops.distances import cdist
from rushlight.ops.loss_terms import floored
from rushlight.ops.losses import widen
from rushlight.tensors.strides import broadcast
from rushlight.tensors.tensor import Tensor


@composite("cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08) -> Tensor")
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int, eps: float) -> Tensor:
    """The cosine of the angle between vectors along ``dim``. A norm counts as at least ``eps``."""
    if not common_dtype((x1, x2)).is_floating_point or eps < 0:
        raise RuntimeError(
            f"cosine_similarity: expected floats and an eps that is not negative, got {x1.dtype}, "
            f"{x2.dtype} and {eps}"
        )
    shape = broadcast("cosine_similarity", [x1._impl.shape, x2._impl.shape])
    dtype, operands = widen(x1, x2)
    first, second = [
        x / floored.call(x.expand(shape).norm(2, dim, keepdim=True), eps) for x in operands
    ]
    return (first * second).sum(dim).to(dtype)


@composite(
    "pairwise_distance(Tensor x1, Tensor x2, float p=2, float eps=1e-06, bool keepdim=False)"
    " -> Tensor"
)
def pairwise_distance(x1: Tensor, x2: Tensor, p: float, eps: float, keepdim: bool) -> Tensor:
    """The ``p``-norm of ``x1 - x2 + eps`` along the last dimension."""
    dtype, (x1, x2) = widen(x1, x2)
    return (x1 - x2 + eps).norm(p, -1, keepdim).to(dtype.to_real())


@composite("pdist(Tensor self, float p=2) -> Tensor", variants="function")
def pdist(self: Tensor, p: float) -> Tensor:
    """The ``p``-norm distances between a matrix's rows: (0, 1), (0, 2), ..., (1, 2), and so on."""
    if self.ndim != 2 or not self.is_floating_point() or not p >= 0:
        raise RuntimeError(
            f"pdist: expected a matrix of floats and a p that is not negative, got {self._impl} "
            f"and {p}"
        )
    size = len(self)
    count = size * (size - 1) // 2
    # Each row's pairs lie further on in the square, by the places on and below its diagonal.
    rows = arange(max(size - 2, 0), device=self.device) + 1
    skipped = rows.new_zeros(count).scatter_(0, rows * (2 * size - rows - 1) // 2, rows + 1)
    places = arange(count, device=self.device) + 1 + skipped.cumsum(0)
    return cdist(self, self, p, "donot_use_mm_for_euclid_dist").reshape(-1).gather(0, places)
