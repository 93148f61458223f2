"""The nodes of the backward graph, and how a tensor is attached to one."""

from __future__ import annotations

import functools
import itertools
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from rushlight._locks import forksafe_lock
from rushlight.autograd._hooks import Hooks, RemovableHandle, register
from rushlight.dispatch.keys import AUTOGRAD, PYTHON, SPARSE
from rushlight.dispatch.state import local
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.tensor import Tensor, allocator, assemble

#: A node, and which of its forward results the gradient is for.
Edge = tuple["Node", int]
Gradients = list[Any]  # of tensors and Nones

clock = itertools.count()
#: Has an item while anomaly mode is on, and for each ``saved_tensors_hooks`` in any thread, so that
#: recording a node rules out both with one test.
watchers: list[object] = []
_accumulating = forksafe_lock()


class Node:
    """Turns the gradients of an operator's results into those of its inputs.

    A node is always younger than those that its edges lead to, so ``_order`` sorts any graph. The
    engine's names have underscores because a Function's ``ctx`` is a node, with any attributes.
    """

    __slots__ = ("__weakref__", "_edges", "_hooks", "_order", "_results")
    #: Whether it runs even if every gradient that reached it is None.
    _always_runs = False

    def __init__(self, edges: Sequence[Edge | None], results: Sequence[TensorImpl]) -> None:
        self._edges, self._results, self._order = edges, results, next(clock)
        self._hooks: Hooks | None = None

    def _apply(self, gradients: Gradients, needs: Sequence[object]) -> Sequence[Tensor | None]:
        """A gradient for each edge whose entry in ``needs`` is true."""
        raise NotImplementedError

    def _release(self) -> None:
        """Let go of what was saved for ``_apply``."""

    def name(self) -> str:
        return type(self).__name__

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        return tuple(edge or (None, 0) for edge in self._edges)

    @property
    def metadata(self) -> dict[Any, Any]:
        """A place for notes about the node."""
        return hooks_of(self).metadata

    def register_prehook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call ``hook(grad_outputs)`` before the node runs. It may return a tuple to use."""
        return register("register_prehook", hooks_of(self).before, hook)

    def register_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call ``hook(grad_inputs, grad_outputs)`` after it. It may return new ``grad_inputs``."""
        return register("register_hook", hooks_of(self).after, hook)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} object at {id(self):#x}>"


def hooks_of(node: Node) -> Hooks:
    if node._hooks is None:
        node._hooks = Hooks()
    return node._hooks


class AccumulateGrad(Node):
    """Adds a gradient to a leaf's ``grad``. It holds the leaf weakly, since the leaf holds it."""

    __slots__ = ("_leaf",)
    _always_runs = True

    def __init__(self, leaf: Tensor) -> None:
        super().__init__((), (leaf._impl,))
        self._leaf = weakref.ref(leaf)

    @property
    def variable(self) -> Tensor | None:
        return self._leaf()

    def _apply(self, gradients: Gradients, needs: Sequence[object]) -> Sequence[Tensor | None]:
        leaf = self._leaf()
        if leaf is None or leaf._edge is None:
            return ()
        if gradients[0] is None:
            pass
        elif leaf._edge[0] is self:
            accumulate(leaf, gradients)
        elif leaf.is_leaf and leaf._impl.shape == self._results[0].shape:  # moved by Module.to
            accumulate(leaf, [gradients.pop().to(leaf.device, leaf.dtype)])
        elif leaf.is_leaf:
            raise RuntimeError(
                f"a leaf was {self._results[0]} in the forward, "
                f"and has been given data {leaf._impl}"
            )
        else:
            return ()
        if self._hooks is not None:
            for hook in list(self._hooks.accumulated.values()):
                if hook(leaf) is not None:
                    raise RuntimeError("a post-accumulate-grad hook must return None")
        return ()


def accumulate(tensor: Tensor, gradients: Gradients) -> None:
    """Pop the one gradient from the list, and add it to ``tensor.grad``."""
    with _accumulating:  # several threads may be sending to one leaf
        existing = tensor._grad
        if local.state.grad_enabled:  # create_graph: the sum is part of the new graph
            gradient = gradients.pop()
            total = gradient.clone() if existing is None else existing + gradient
        elif existing is not None:
            is_widened = SPARSE in existing._impl.keys and SPARSE not in gradients[0]._impl.keys
            total = gradients.pop() + existing if is_widened else existing.add_(gradients.pop())
        else:
            total = _owned(detached(gradients.pop()), tensor._impl)
        tensor.__dict__["_grad"] = total


def _owned(gradient: Tensor, like: TensorImpl) -> Tensor:
    """A tensor laid out like the leaf that shares memory with no other: this one, if it can be."""
    impl = gradient._impl
    if impl.level or PYTHON in impl.keys or SPARSE in impl.keys:
        return gradient.clone()
    laid_out = impl.is_contiguous if like.is_contiguous else impl.strides == like.strides
    # The two references are the gradient's own and the argument.
    if laid_out and sys.getrefcount(gradient._storage) == 2 and not impl.is_expanded:
        return gradient
    fresh = allocator(TensorImpl.dense(impl.shape, impl.dtype, impl.device, like.order))()
    return fresh.copy_(gradient)


def freed(node: Node) -> RuntimeError:
    return RuntimeError(
        f"{type(node).__name__}: trying to backward through the graph a second time, but its saved "
        "tensors were freed; pass retain_graph=True to the first call"
    )


def check_version(owner: str, saved: Tensor, version: int) -> None:
    if saved._counter[0] != version:
        raise RuntimeError(
            f"{owner}: a tensor {saved._impl} that is needed for the gradient has been "
            f"modified by an inplace operation: it is at version {saved._counter[0]}, and was "
            f"saved at {version}; change a clone instead"
        )


# Cached, so that descriptions share a few sets, whose hashes are known.
_with_autograd = functools.lru_cache(maxsize=256)(frozenset({AUTOGRAD}).union)
_without_autograd = functools.lru_cache(maxsize=256)(lambda keys: keys - {AUTOGRAD})


def tracked(impl: TensorImpl) -> TensorImpl:
    """The description with the Autograd key, which only tensors that may need it carry."""
    if impl.tracked is None:
        impl.tracked = impl.with_keys(_with_autograd(impl.keys))
    return impl.tracked


def untracked(impl: TensorImpl) -> TensorImpl:
    return impl.with_keys(_without_autograd(impl.keys)) if AUTOGRAD in impl.keys else impl


def attach(tensor: Tensor, node: Node, slot: int = 0) -> None:
    impl = tensor._impl
    tensor._edge, tensor._impl = (node, slot), impl.tracked or tracked(impl)


def supersede(tensor: Tensor, edge: Edge | None) -> None:
    """Give a tensor a new history. Its hooks stay with the old value; ``retain_grad`` moves on."""
    if tensor._edge is not None:
        node, slot = tensor._edge
        if node._hooks is not None and node._hooks.retainer(slot) is tensor:
            reference = node._hooks.retaining.pop(slot)
            if edge is not None:
                hooks_of(edge[0]).retaining[edge[1]] = reference
    impl = tensor._impl
    tensor._edge, tensor._impl = edge, untracked(impl) if edge is None else tracked(impl)


def detached(tensor: Tensor) -> Tensor:
    """The same memory and version, with no history."""
    return twin(tensor, untracked(tensor._impl))


def twin(tensor: Tensor, impl: TensorImpl) -> Tensor:
    """Another object for the same value, with no history, that can stand in for the tensor."""
    if PYTHON not in impl.keys:
        return assemble(impl, tensor._storage, tensor._offset, tensor._counter)
    other = assemble(impl, tensor._storage, tensor._offset, tensor._counter, type(tensor))
    adopt_value(other, tensor)
    return other


def adopt_value(tensor: Tensor, source: Tensor) -> None:
    """Copy the attributes of a subclass with ``__torch_dispatch__``, where its value may be."""
    for name, value in object.__getstate__(source)[1].items():  # type: ignore[index]
        if name not in Tensor.__slots__:
            setattr(tensor, name, value)
    roles = ("_is_param", "_is_buffer")  # these mark an object, and not its value
    vars(tensor).update({k: v for k, v in attributes(source).items() if k not in roles})


def attributes(tensor: Tensor) -> dict[str, Any]:
    """What users have set on a tensor, without what autograd keeps there for that one object."""
    return {k: v for k, v in vars(tensor).items() if k not in ("_grad", "_frozen_node")}
