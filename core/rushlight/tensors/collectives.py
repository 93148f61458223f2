"""What a device provides if its ranks can exchange data without going through the host."""

from __future__ import annotations

import abc
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rushlight.tensors.dtypes import dtype
    from rushlight.tensors.tensor import Tensor


class Collectives(abc.ABC):
    """One rank's part in a process group, on one device.

    Every rank makes the same calls, one at a time, from any thread. The tensors are contiguous,
    not empty, and computed. A call returns when its result is in place, and calls no operators.
    """

    @abc.abstractmethod
    def reduces(self, dtype: dtype, op: str) -> bool:
        """Whether ``all_reduce`` takes these. The operators are "sum", "prod", "min" and "max"."""

    @abc.abstractmethod
    def all_reduce(self, tensor: Tensor, op: str) -> None:
        """Combine the ranks' tensors, in place, to the same bits on each."""

    @abc.abstractmethod
    def broadcast(self, tensor: Tensor, root: int) -> None:
        """Overwrite the tensor with the root's."""

    @abc.abstractmethod
    def all_gather(self, result: Tensor, tensor: Tensor) -> None:
        """Fill the result with each rank's tensor in turn. The two do not overlap."""

    def close(self) -> None:  # noqa: B027
        """The group is destroyed."""
