"""Distances and similarities."""

from collections.abc import Callable

from rushlight.dispatch.overrides import overridable
from rushlight.ops import similarity
from rushlight.tensors.tensor import Tensor

__all__ = ["cosine_similarity", "pairwise_distance", "pdist"]


cosine_similarity: Callable[..., Tensor] = overridable(similarity.cosine_similarity.entry)
pairwise_distance: Callable[..., Tensor] = overridable(similarity.pairwise_distance.entry)


@overridable
def pdist(input: Tensor, p: float = 2) -> Tensor:
    """The ``p``-norm distances between a matrix's rows: (0, 1), (0, 2), ..., (1, 2), and so on."""
    return similarity.pdist.call(input, p)
