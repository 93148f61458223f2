"""The nodes of the backward graph, and how a tensor is attached to one."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Sequence
from typing import Any

from rushlight._locks import forksafe_lock
from rushlight.dispatch.keys import AUTOGRAD, PYTHON
from rushlight.dispatch.state import local
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.tensor import Tensor, allocator, assemble

#: A node, and which of its forward results the gradient is for.
Edge = tuple["Node", int]
Gradients = list[Any]  # of tensors and Nones

clock = itertools.count()
_accumulating = forksafe_lock()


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
        if leaf is None or leaf._edge is None:
            return ()
        if leaf._edge[0] is self:
            accumulate(leaf, gradients)
        elif leaf.is_leaf and leaf._impl.shape == self.results[0].shape:  # moved by Module.to
            accumulate(leaf, [gradients.pop().to(leaf.device, leaf.dtype)])
        elif leaf.is_leaf:
            raise RuntimeError(
                f"a leaf was {self.results[0]} in the forward, and has been given data {leaf._impl}"
            )
        return ()


def accumulate(tensor: Tensor, gradients: Gradients) -> None:
    """Pop the one gradient from the list, and add it to ``tensor.grad``."""
    with _accumulating:  # several threads may be sending to one leaf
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
    if impl.level or PYTHON in impl.keys:
        return gradient.clone()
    laid_out = impl.is_contiguous if like.is_contiguous else impl.strides == like.strides
    # The two references are the gradient's own and the argument.
    if laid_out and sys.getrefcount(gradient._storage) == 2 and not impl.is_expanded:
        return gradient
    fresh = allocator(TensorImpl.dense(impl.shape, impl.dtype, impl.device, like.order))()
    return fresh.copy_(gradient)


def freed(node: Node) -> RuntimeError:
    return RuntimeError(
        f"{node.name()}: trying to backward through the graph a second time, but its saved "
        "tensors were freed; pass retain_graph=True to the first call"
    )


def check_version(node: Node, saved: Tensor, version: int) -> None:
    if saved._counter[0] != version:
        raise RuntimeError(
            f"{node.name()}: a tensor {saved._impl} that is needed for the gradient has been "
            f"modified by an inplace operation: it is at version {saved._counter[0]}, and was "
            f"saved at {version}; change a clone instead"
        )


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
    return twin(tensor, untracked(tensor._impl))


def twin(tensor: Tensor, impl: TensorImpl) -> Tensor:
    """Another object for the same value, with no history, that can stand in for the tensor."""
    if PYTHON not in impl.keys:
        return assemble(impl, tensor._storage, tensor._offset, tensor._counter)
    # The value of a subclass with __torch_dispatch__ may be in its attributes.
    other = assemble(impl, tensor._storage, tensor._offset, tensor._counter, type(tensor))
    for name, value in object.__getstate__(tensor)[1].items():  # type: ignore[index]
        if name not in Tensor.__slots__:
            setattr(other, name, value)
    other.__dict__.update(
        {k: v for k, v in vars(tensor).items() if k not in ("_grad", "_frozen_node")}
    )
    return other
