"""Operations whose backward is written by the user."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from rushlight.autograd._node import Gradients, Node, attach, check_version, detached, freed
from rushlight.autograd._views import check_writable, edge_of, rebase
from rushlight.autograd.grad_mode import is_grad_enabled, no_grad
from rushlight.dispatch.operator import operators
from rushlight.tensors.tensor import Tensor

__all__ = ["Function", "FunctionCtx"]


class FunctionCtx:
    """Carries what a forward leaves for its backward: any attributes, and saved tensors."""

    needs_input_grad: tuple[Any, ...] = ()

    def __init__(self) -> None:
        self._to_save: Sequence[Tensor | None] = ()
        self._dirty: Sequence[Tensor] = ()
        self._constant: Sequence[Tensor] = ()
        self._materializes = True
        self._unpack: Callable[[], tuple[Any, ...]] | None = None

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for ``saved_tensors``, which checks that they have not changed since."""
        for tensor in tensors:
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(f"save_for_backward: expected tensors, got {type(tensor).__name__}")
        self._to_save = tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare the inputs that the forward changed in place. It must return them."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Declare the results that need no gradient."""
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Whether the gradient of an unused result reaches the backward as zeros, or as None."""
        self._materializes = value

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        if self._unpack is None:
            raise RuntimeError("saved_tensors can be read only during the backward")
        return self._unpack()


class _UserNode(Node):
    """``backward`` takes a gradient for each result, and gives one for each edge."""

    __slots__ = ("backward", "ctx", "saved")
    backward: Callable[[Gradients], Sequence[Any]]
    ctx: FunctionCtx
    saved: list[tuple[Any, int, int | None]] | None  # each with its version, and slot if a result

    def _unpack(self) -> tuple[Any, ...]:
        if self.saved is None:
            raise freed(self)
        tensors = []
        for tensor, version, slot in self.saved:
            if tensor is not None:
                check_version(self, tensor, version)
            if slot is not None:
                attach(tensor := detached(tensor), self, slot)
            tensors.append(tensor)
        return tuple(tensors)

    def apply(self, gradients: Gradients, needs: Sequence[object]) -> Sequence[Tensor | None]:
        gradients = list(gradients)
        for slot, impl in enumerate(self.results):
            if gradients[slot] is None and impl is not None and self.ctx._materializes:
                gradients[slot] = operators["aten.zeros"](
                    impl.shape, dtype=impl.dtype, device=impl.device
                )
        self.ctx._unpack = self._unpack  # only for now, since it ties the two in a cycle
        try:
            computed = self.backward(gradients)
        finally:
            self.ctx._unpack = None
        for index, (gradient, edge) in enumerate(zip(computed, self.edges, strict=True)):
            if gradient is not None and edge is not None:
                _check_gradient(self.name(), index, gradient, edge[0].results[edge[1]].shape)
        return computed

    def release(self) -> None:
        if self.saved:
            self.saved = None


def _check_gradient(name: str, index: int, gradient: Any, shape: tuple[int, ...]) -> None:
    if not isinstance(gradient, Tensor):
        raise TypeError(
            f"{name}: a gradient must be a tensor or None, got {type(gradient).__name__}"
        )
    got = gradient._impl.shape
    pairs = zip(shape[::-1], got[::-1], strict=False)
    if len(got) < len(shape) or any(want not in (1, have) for want, have in pairs):
        raise RuntimeError(
            f"{name}: tensor input {index} has shape {shape}, but got a gradient of {got}"
        )


@functools.lru_cache(maxsize=1024)
def _node_type(name: str) -> type[_UserNode]:
    return type(name, (_UserNode,), {"__slots__": ()})


def _among(tensor: Any, tensors: Sequence[Any]) -> bool:
    return any(tensor is other for other in tensors)


def record(
    name: str,
    ctx: FunctionCtx,
    inputs: Sequence[Tensor],
    edges: Sequence[Any],
    outputs: Sequence[Any],
    backward: Callable[[Gradients], Sequence[Any]],
) -> list[Any]:
    """Make ``outputs`` the results of a new node, and return them as the caller must see them."""
    if not all(_among(tensor, outputs) and _among(tensor, inputs) for tensor in ctx._dirty):
        raise RuntimeError(
            f"{name}: a tensor that is marked dirty must be an input, and be returned"
        )
    impls: list[Any] = [x._impl if isinstance(x, Tensor) else None for x in outputs]
    node = _node_type(name)(edges, impls)
    node.ctx, node.backward = ctx, backward
    results, slots = list(outputs), {}
    for slot, output in enumerate(outputs):
        if not isinstance(output, Tensor):
            continue
        is_dirty = _among(output, ctx._dirty)
        if is_dirty:
            check_writable(name, output, recording=True)
            output._counter[0] += 1
        elif _among(output, inputs) or output._edge is not None:  # it has a history of its own
            with no_grad():
                results[slot] = operators["aten.alias"](output)
        if output.is_floating_point() and not _among(output, ctx._constant):
            (rebase if is_dirty else attach)(results[slot], node, slot)
            if results[slot] is output:
                slots[id(output)] = slot
    node.saved = [
        (
            detached(x) if x is not None and id(x) in slots else x,
            0 if x is None else x._version,
            slots.get(id(x)),
        )
        for x in ctx._to_save
    ]
    ctx._to_save = ctx._dirty = ctx._constant = ()
    return results


class Function:
    """Subclass this with static ``forward`` and ``backward`` methods, and call ``apply``.

    Either ``forward(ctx, *args)`` saves what is needed, or ``forward(*args)`` computes and
    ``setup_context(ctx, inputs, output)`` saves. ``backward(ctx, *grad_outputs)`` returns a
    gradient, or None, for each argument.
    """

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a Function must define forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        raise NotImplementedError("this Function's forward takes ctx itself")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise NotImplementedError("a Function must define backward to be differentiated")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        is_split = cls.setup_context is not Function.setup_context
        if is_split:
            bound = inspect.signature(cls.forward).bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        if kwargs:
            raise TypeError(f"{cls.__name__}.apply: give {', '.join(kwargs)} by position")
        is_tensor = [isinstance(value, Tensor) for value in args]
        inputs = [value for value in args if isinstance(value, Tensor)]
        if any(tensor._impl.level for tensor in inputs):
            raise NotImplementedError(f"{cls.__name__}: a Function cannot run inside vmap or grad")
        edges, ctx = [edge_of(tensor) for tensor in inputs], FunctionCtx()
        ctx.needs_input_grad = tuple([isinstance(x, Tensor) and x.requires_grad for x in args])
        with no_grad():
            returned = cls.forward(*args) if is_split else cls.forward(ctx, *args)
            if is_split:
                cls.setup_context(ctx, args, returned)
        if not (is_grad_enabled() and any(edges)):
            return returned
        name = f"{cls.__name__}Backward"

        def backward(gradients: Gradients) -> list[Any]:
            computed = cls.backward(ctx, *gradients)
            computed = computed if isinstance(computed, tuple) else (computed,)
            wanted = [*is_tensor, *[False] * (len(computed) - len(is_tensor))]
            if len(computed) < len(is_tensor) or any(
                gradient is not None and not flag
                for gradient, flag in zip(computed, wanted, strict=True)
            ):
                raise RuntimeError(
                    f"{name}: backward must return {len(is_tensor)} gradients, with None for each "
                    f"argument that is not a tensor; it returned {len(computed)} values"
                )
            return [gradient for gradient, flag in zip(computed, wanted, strict=True) if flag]

        outputs = returned if isinstance(returned, tuple) else (returned,)
        results = record(name, ctx, inputs, edges, outputs, backward)
        return tuple(results) if isinstance(returned, tuple) else results[0]
