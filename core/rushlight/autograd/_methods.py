"""The attributes and methods that autograd adds to Tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.autograd import _engine
from rushlight.autograd._node import AccumulateGrad, Node, attach, detached, tracked, untracked
from rushlight.autograd._views import edge_of
from rushlight.tensors.tensor import Tensor, method


def _attribute(
    setter: Callable[[Tensor, Any], object] | None = None,
) -> Callable[[Callable[[Tensor], Any]], None]:
    def install(getter: Callable[[Tensor], Any]) -> None:
        setattr(Tensor, getter.__name__, property(getter, setter))  # type: ignore[arg-type]

    return install


@method
def requires_grad_(self: Tensor, requires_grad: bool = True) -> Tensor:
    """Say whether gradients are to be computed for this leaf, and return it."""
    if not isinstance(requires_grad, bool):
        raise TypeError(f"requires_grad must be a bool, got {type(requires_grad).__name__}")
    edge = edge_of(self)
    if requires_grad == (edge is not None):
        return self
    if edge is None:
        if not self._impl.dtype.is_floating_point:
            raise RuntimeError(f"only floating-point tensors can require grad, not {self.dtype}")
        self._view = None  # a leaf is the base of its own views
        # A leaf that is frozen and thawed is still the leaf of the graphs recorded before.
        node = self.__dict__.pop("_frozen_node", None) or AccumulateGrad(self)
        node.results = (self._impl,)
        attach(self, node)
    elif self.is_leaf:
        self.__dict__["_frozen_node"] = edge[0]
        self._edge, self._impl = None, untracked(self._impl)
    else:
        raise RuntimeError("requires_grad can be turned off only on a leaf; use detach() instead")
    return self


@_attribute(requires_grad_)
def requires_grad(self: Tensor) -> bool:
    """Whether gradients are computed for this tensor."""
    return edge_of(self) is not None


@_attribute()
def grad_fn(self: Tensor) -> Node | None:
    """The node that will receive this tensor's gradient, or None for a leaf."""
    edge = edge_of(self)
    return None if edge is None or isinstance(edge[0], AccumulateGrad) else edge[0]


@_attribute()
def is_leaf(self: Tensor) -> bool:
    """Whether the tensor has no recorded history."""
    return self.grad_fn is None


@_attribute()
def _base(self: Tensor) -> Tensor | None:
    return None if self._view is None else self._view[0]


def _set_grad(self: Tensor, gradient: Tensor | None) -> None:
    if gradient is not None:
        if not isinstance(gradient, Tensor):
            raise TypeError(f"grad must be a tensor or None, got {type(gradient).__name__}")
        if gradient is self:
            raise RuntimeError("a tensor cannot be its own grad")
        have, want = gradient._impl, self._impl
        if (have.shape, have.dtype, have.device) != (want.shape, want.dtype, want.device):
            raise RuntimeError(
                f"the grad of a tensor {want} on {want.device} cannot be {have} on {have.device}"
            )
    self.__dict__["_grad"] = gradient


Tensor._grad = None


@_attribute(_set_grad)
def grad(self: Tensor) -> Tensor | None:
    """The sum of the gradients that ``backward`` has sent to this leaf, or None."""
    return self._grad


def _set_data(self: Tensor, source: Tensor) -> None:
    if not isinstance(source, Tensor):
        raise TypeError(f"data must be a tensor, got {type(source).__name__}")
    edge, old, storage = edge_of(self), self._impl, source.untyped_storage()
    impl = untracked(source._impl)
    if edge is not None and not impl.dtype.is_floating_point:
        raise RuntimeError(f"the data of a tensor that requires grad cannot be {impl.dtype}")
    changes = (impl.shape, impl.dtype, impl.device) != (old.shape, old.dtype, old.device)
    if changes and not self.is_leaf:
        raise RuntimeError(f"a tensor {old} that has a history cannot be given the data {impl}")
    impl = impl.with_keys(impl.keys | self._class_keys)
    self._impl = impl if edge is None else tracked(impl)
    self._storage, self._offset, self._view = storage, source._offset, None
    self._counter = self._counter.copy()  # its old views no longer show its memory
    if changes:  # the graphs recorded so far are for another tensor
        self.__dict__.pop("_frozen_node", None)
        if edge is not None:
            attach(self, AccumulateGrad(self))


@_attribute(_set_data)
def data(self: Tensor) -> Tensor:
    """The same memory with no history. Unlike with ``detach``, autograd misses writes to it."""
    alias = detached(self)
    alias._counter = [0]
    return alias


@method
def detach_(self: Tensor) -> Tensor:
    """Drop this tensor's history, making it a leaf that needs no gradient."""
    if self._view is not None:
        raise RuntimeError("detach_: cannot detach a view in place; use detach() instead")
    self._edge, self._impl = None, untracked(self._impl)
    return self


@method
def backward(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: _engine.Tensors | None = None,
) -> None:
    """Add this tensor's gradient to the ``grad`` of the leaves that it was computed from."""
    _engine.backward(self, gradient, retain_graph, create_graph, inputs)
