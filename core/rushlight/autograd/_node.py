"""The nodes of the backward graph, and how a tensor is attached to one."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Sequence
from typing import Any

from rushlight.dispatch.keys import AUTOGRAD
from rushlight.dispatch.state import local
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.tensor import Tensor, allocator, assemble

#: A node, and which of its forward results the gradient is for.
Edge = tuple["Node", int]
Gradients = list[Any]  # of tensors and Nones

clock = itertools.count()


class Node:
    """Turns the gradients of an operator's results into those of its inputs.

    A node is always younger than those that its edges lead to, so ``order`` sorts any graph.
    """

    __slots__ = ("__weakref__", "edges", "order", "results")

    def __init__(self, edges: Sequence[Edge | None], results: Sequence[TensorImpl]) -> None:
        self.edges, self.results, self.order = edges, results, next(clock)

    def apply(self, gradients: Gradients, needs: Sequence[object]) -> Sequence[Tensor | None]:
        """A gradient for each edge whose entry in ``needs`` is true."""
        raise NotImplementedError

    def release(self) -> None:
        """Let go of what was saved for ``apply``."""

    def name(self) -> str:
        return type(self).__name__

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        return tuple(edge or (None, 0) for edge in self.edges)

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self):#x}>"


class AccumulateGrad(Node):
    """Adds a gradient to a leaf's ``grad``. It holds the leaf weakly, since the leaf holds it."""

    __slots__ = ("_leaf",)

    def __init__(self, leaf: Tensor) -> None:
        super().__init__((), (leaf._impl,))
        self._leaf = weakref.ref(leaf)

    @property
    def variable(self) -> Tensor | None:
        return self._leaf()

    def apply(self, gradients: Gradients, needs: Sequence[object]) -> Sequence[Tensor | None]:
        leaf = self._leaf()
        if leaf is not None and leaf._edge is not None and leaf._edge[0] is self:
            accumulate(leaf, gradients)
        return ()


def accumulate(tensor: Tensor, gradients: Gradients) -> None:
    """Pop the one gradient from the list, and add it to ``tensor.grad``."""
    existing = tensor._grad
    if local.state.grad_enabled:  # create_graph: the sum is part of the new graph
        gradient = gradients.pop()
        total = gradient.clone() if existing is None else existing + gradient
    elif existing is not None:
        total = existing.add_(gradients.pop())
    else:
        total = _owned(detached(gradients.pop()), tensor._impl)
    tensor.__dict__["_grad"] = total


def _owned(gradient: Tensor, like: TensorImpl) -> Tensor:
    """A tensor laid out like the leaf that shares memory with no other: this one, if it can be."""
    impl = gradient._impl
    if impl.level:
        return gradient.clone()
    laid_out = impl.is_contiguous if like.is_contiguous else impl.strides == like.strides
    # The two references are the gradient's own and the argument.
    if laid_out and sys.getrefcount(gradient._storage) == 2 and not impl.is_expanded:
        return gradient
    fresh = allocator(TensorImpl.dense(impl.shape, impl.dtype, impl.device, like.order))()
    return fresh.copy_(gradient)


def tracked(impl: TensorImpl) -> TensorImpl:
    """The description with the Autograd key, which only tensors that may need it carry."""
    if impl.tracked is None:
        impl.tracked = impl.with_keys(impl.keys | {AUTOGRAD})
    return impl.tracked


def untracked(impl: TensorImpl) -> TensorImpl:
    return impl.with_keys(impl.keys - {AUTOGRAD}) if AUTOGRAD in impl.keys else impl


def attach(tensor: Tensor, node: Node, slot: int = 0) -> None:
    impl = tensor._impl
    tensor._edge, tensor._impl = (node, slot), impl.tracked or tracked(impl)


def detached(tensor: Tensor) -> Tensor:
    """The same memory and version, with no history."""
    return assemble(untracked(tensor._impl), tensor._storage, tensor._offset, tensor._counter)
