"""The attributes and methods that autograd adds to Tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.autograd import _engine
from rushlight.autograd._hooks import RemovableHandle, register
from rushlight.autograd._inference import UNVERSIONED, is_inference_mode_enabled
from rushlight.autograd._node import (
    AccumulateGrad,
    Edge,
    Node,
    adopt_value,
    attach,
    detached,
    hooks_of,
    supersede,
    tracked,
    untracked,
)
from rushlight.autograd._views import edge_of
from rushlight.dispatch.keys import FUNCTIONALIZE, PYTHON, QUANTIZED, SPARSE
from rushlight.dispatch.state import local
from rushlight.tensors.tensor import Tensor, method, settle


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
    settle(self)
    if edge is None:
        if self._impl.level and self._storage.level.is_batched:
            raise RuntimeError("requires_grad_: not for a sample inside vmap; use func.grad there")
        if not self._impl.dtype._is_inexact:
            raise RuntimeError(
                f"only floating-point and complex tensors can require grad, not {self.dtype}"
            )
        if self._counter is UNVERSIONED and not is_inference_mode_enabled():
            raise RuntimeError(
                "an inference tensor cannot be made to require grad outside inference_mode; "
                "clone it to get a normal tensor"
            )
        self._view = None  # a leaf is the base of its own views
        # A leaf that is frozen and thawed is still the leaf of the graphs recorded before.
        node = self.__dict__.pop("_frozen_node", None) or AccumulateGrad(self)
        node._results = (self._impl,)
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
    settle(self)
    edge, old, impl = edge_of(self), self._impl, untracked(source._impl)
    is_same_wrapper = PYTHON in impl.keys and type(source) is type(self)
    is_alike = is_same_wrapper or SPARSE in impl.keys & old.keys or QUANTIZED in impl.keys
    storage = source._storage if is_alike else source.untyped_storage()
    if edge is not None and not impl.dtype._is_inexact:
        raise RuntimeError(f"the data of a tensor that requires grad cannot be {impl.dtype}")
    changes = (impl.shape, impl.dtype, impl.device) != (old.shape, old.dtype, old.device)
    if changes and not self.is_leaf:
        raise RuntimeError(f"a tensor {old} that has a history cannot be given the data {impl}")
    impl = impl.with_keys(impl.keys | self._class_keys)
    self._impl = impl if edge is None else tracked(impl)
    self._storage, self._offset, self._view = storage, source._offset, None
    if is_same_wrapper:
        adopt_value(self, source)
    if self._counter is not UNVERSIONED:
        self._counter = self._counter.copy()  # its old views no longer show its memory
    if changes:  # the graphs recorded so far are for another tensor
        if edge is not None:
            attach(self, _successor(self, edge[0]))
        elif (frozen := self.__dict__.get("_frozen_node")) is not None:
            self.__dict__["_frozen_node"] = _successor(self, frozen)


def _successor(leaf: Tensor, old: Node) -> Node:
    node = AccumulateGrad(leaf)
    node._hooks = old._hooks
    return node


@_attribute(_set_data)
def data(self: Tensor) -> Tensor:
    """The same memory with no history. Unlike with ``detach``, autograd misses writes to it."""
    alias = self.detach() if self._impl.level else detached(self)  # at every level of a transform
    if alias._counter is not UNVERSIONED:
        alias._counter = [0]
    return alias


@method
def detach_(self: Tensor) -> Tensor:
    """Drop this tensor's history, making it a leaf that needs no gradient."""
    if self._view is not None:
        raise RuntimeError("detach_: cannot detach a view in place; use detach() instead")
    if self._impl.level or FUNCTIONALIZE in local.state.included:  # the history is further in
        self._storage = self.detach()._storage
    if self.is_leaf:
        return requires_grad_(self, False)
    settle(self)
    supersede(self, None)
    return self


@method
def is_inference(self: Tensor) -> bool:
    """Whether its memory was allocated within ``inference_mode``."""
    return self._counter is UNVERSIONED


@_attribute()
def output_nr(self: Tensor) -> int:
    """Which of the results of its ``grad_fn`` this tensor is."""
    edge = edge_of(self)
    return 0 if edge is None else edge[1]


def _required_edge(name: str, tensor: Tensor) -> Edge:
    if (edge := edge_of(tensor)) is None:
        raise RuntimeError(f"{name}: the tensor does not require grad")
    return edge


@method
def retain_grad(self: Tensor) -> None:
    """Have backward passes fill ``grad``, although this is not a leaf."""
    _engine.retain(self, _required_edge("retain_grad", self))


@_attribute()
def retains_grad(self: Tensor) -> bool:
    """Whether ``retain_grad`` was called on this tensor, and it is not a leaf."""
    node, slot = edge_of(self) or (None, 0)
    return node is not None and node._hooks is not None and node._hooks.retainer(slot) is self


@method
def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    """Call ``hook(grad)`` with the whole gradient of the value that this tensor has now.

    It may return a tensor to use in its place, and must not write to its argument.
    """
    node, slot = _required_edge("register_hook", self)
    return register("register_hook", hooks_of(node).of_tensors[slot], hook)


@method
def register_post_accumulate_grad_hook(
    self: Tensor, hook: Callable[[Tensor], None]
) -> RemovableHandle:
    """Call ``hook(leaf)`` as soon as a backward pass has updated this leaf's ``grad``."""
    name = "register_post_accumulate_grad_hook"
    node, _ = _required_edge(name, self)
    if not isinstance(node, AccumulateGrad):
        raise RuntimeError(f"{name}: the tensor is not a leaf; use register_hook")
    return register(name, hooks_of(node).accumulated, hook)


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
