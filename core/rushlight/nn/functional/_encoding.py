"""Class indices as vectors."""

from rushlight.dispatch.overrides import overridable
from rushlight.ops import locating
from rushlight.tensors.tensor import Tensor

__all__ = ["one_hot"]


@overridable
def one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """For each class index, a row of int64 zeros with a one at that index.

    By default the rows are just long enough for the greatest index.
    """
    return locating.one_hot.call(input, num_classes)
