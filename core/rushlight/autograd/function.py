"""Operations whose backward is written by the user."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from rushlight.autograd._inference import is_inference_mode_enabled
from rushlight.autograd._node import Gradients, Node, attach, clock, detached, freed
from rushlight.autograd._saved import SavedTensor
from rushlight.autograd._views import Origin, check_writable, edge_of, rebase
from rushlight.autograd.anomaly_mode import is_anomaly_enabled, note_origin
from rushlight.autograd.grad_mode import is_grad_enabled, no_grad
from rushlight.dispatch.keys import BATCHED, FUNCTIONALIZE
from rushlight.dispatch.operator import operators
from rushlight.dispatch.state import local
from rushlight.tensors.tensor import Tensor, settle

__all__ = ["Function", "FunctionCtx", "once_differentiable"]

#: Takes the ctx and a gradient for each result, and gives one for each edge. If it held the ctx
#: itself, the two would be a cycle.
Backward = Callable[["FunctionCtx", Gradients], Sequence[Any]]

_TRANSFORMS = frozenset({BATCHED, FUNCTIONALIZE})


class FunctionCtx(Node):
    """Carries what a forward leaves for its backward: any attributes, and saved tensors.

    It then becomes the ``grad_fn`` of the results.
    """

    needs_input_grad: tuple[Any, ...] = ()
    _to_save: Sequence[Tensor | None] = ()
    _for_jvp: Sequence[Tensor | None] = ()
    _dirty: Sequence[Tensor] = ()
    _constant: Sequence[Tensor] = ()
    _materializes = _always_runs = True
    _formula: Backward
    _kept: Sequence[tuple[SavedTensor | None, int | None]] | None = ()  # with its slot, if a result

    def __init__(self) -> None:
        super().__init__((), ())

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for ``saved_tensors``, which checks that they have not changed since."""
        for tensor in tensors:
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(f"save_for_backward: expected tensors, got {type(tensor).__name__}")
        self._to_save = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for the ``saved_tensors`` that the ``jvp`` method sees."""
        self._for_jvp = tensors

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
        """What ``save_for_backward`` was given."""
        name, tensors = type(self).__name__, []
        if self._kept is None:
            raise freed(self)
        for saved, slot in self._kept:
            tensor: Any = saved and saved.unpack(name)
            if slot is not None:
                attach(tensor := detached(tensor), self, slot)
            tensors.append(tensor)
        return tuple(tensors)

    def _apply(self, gradients: Gradients, needs: Sequence[object]) -> Sequence[Tensor | None]:
        gradients = list(gradients)
        for slot, impl in enumerate(self._results):
            if gradients[slot] is None and impl is not None and self._materializes:
                gradients[slot] = operators["aten.zeros"](
                    impl.shape, dtype=impl.dtype, device=impl.device
                )
        computed = self._formula(self, gradients)
        for index, (gradient, edge) in enumerate(zip(computed, self._edges, strict=True)):
            if gradient is not None and edge is not None:
                shape = edge[0]._results[edge[1]].shape
                _check_gradient(type(self).__name__, index, gradient, shape)
        return computed

    def _release(self) -> None:
        if self._kept:
            self._kept = None


def _check_gradient(name: str, index: int, gradient: Any, shape: tuple[int, ...]) -> None:
    if not isinstance(gradient, Tensor):
        raise TypeError(
            f"{name}: a gradient must be a tensor or None, got {type(gradient).__name__}"
        )
    if (got := gradient._impl.shape) == shape:
        return
    pairs = zip(shape[::-1], got[::-1], strict=False)
    if len(got) < len(shape) or any(want not in (1, have) for want, have in pairs):
        raise RuntimeError(
            f"{name}: tensor input {index} has shape {shape}, but got a gradient of {got}"
        )


@functools.lru_cache(maxsize=1024)
def _node_type(name: str) -> type[FunctionCtx]:
    return type(name, (FunctionCtx,), {"__slots__": ()})


def _among(tensor: Any, tensors: Sequence[Any]) -> bool:
    return id(tensor) in map(id, tensors)


def _check_dirty(
    name: str, ctx: FunctionCtx, inputs: Sequence[Any], outputs: Sequence[Any]
) -> None:
    if ctx._dirty and not all(
        _among(tensor, outputs) and _among(tensor, inputs) for tensor in ctx._dirty
    ):
        raise RuntimeError(
            f"{name}: a tensor that is marked dirty must be an input, and be returned"
        )


def record(
    name: str,
    ctx: FunctionCtx,
    inputs: Sequence[Tensor],
    edges: Sequence[Any],
    outputs: Sequence[Any],
    backward: Backward,
) -> list[Any]:
    """Make ``ctx`` the node of ``outputs``, and return them as the caller must see them."""
    _check_dirty(name, ctx, inputs, outputs)
    impls: list[Any] = [x._impl if isinstance(x, Tensor) else None for x in outputs]
    ctx.__class__ = _node_type(name)
    ctx._edges, ctx._results, ctx._order, ctx._formula = edges, impls, next(clock), backward
    if is_anomaly_enabled():
        note_origin(ctx)
    results, slots = list(outputs), {}
    for slot, output in enumerate(outputs):
        if not isinstance(output, Tensor):
            continue
        settle(output)
        is_dirty = _among(output, ctx._dirty)
        if is_dirty:
            check_writable(name, output, recording=True)
            output._counter[0] += 1
        if not output.dtype._is_inexact or _among(output, ctx._constant):
            results[slot] = _as_constant(output, inputs, is_dirty)
        elif is_dirty:
            rebase(output, ctx, slot)
        else:
            results[slot] = _as_result(output, inputs)
            attach(results[slot], ctx, slot)
        if results[slot] is output and output.requires_grad:
            slots[id(output)] = slot

    def keep(tensor: Tensor) -> SavedTensor:
        # A result's history leads back here, and so may the base of a view made in the forward.
        is_cyclic = id(tensor) in slots or (tensor._view is not None and tensor._edge is None)
        return SavedTensor(detached(tensor) if is_cyclic else tensor)

    ctx._kept = [(None if x is None else keep(x), slots.get(id(x))) for x in ctx._to_save]
    ctx._to_save = ctx._for_jvp = ctx._dirty = ctx._constant = ()
    return results


def _as_result(output: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    """A tensor for the output that is free to take a new history."""
    if _among(output, inputs) or output._edge is not None:
        with no_grad():
            output = operators["aten.alias"](output)
    if output._view is not None:  # a history made again from the base would skip the backward
        output._view = output._view[0], output._counter[0], Origin.FUNCTION
    return output


def _as_constant(output: Tensor, inputs: Sequence[Tensor], is_dirty: bool) -> Tensor:
    """A tensor for the output that has no history, and whose flags are not an input's."""
    if output._edge is not None:
        return output.detach()
    if _among(output, inputs) and not is_dirty:
        with no_grad():
            return operators["aten.alias"](output)
    return output


def _refuse_second_derivative(ctx: FunctionCtx, gradients: Gradients) -> Sequence[Any]:
    raise RuntimeError(
        "trying to differentiate twice a function that was marked with @once_differentiable"
    )


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a ``backward`` that autograd cannot follow, so that trying to is an error."""

    @functools.wraps(backward)
    def run(ctx: Any, *gradients: Any) -> Any:
        with no_grad():
            returned = backward(ctx, *gradients)
        inputs = [x for x in gradients if isinstance(x, Tensor) and x.requires_grad]
        if not (is_grad_enabled() and inputs):
            return returned
        outputs = returned if isinstance(returned, tuple) else (returned,)
        outputs = tuple([x.detach() if isinstance(x, Tensor) else x for x in outputs])
        edges = [edge_of(tensor) for tensor in inputs]
        return tuple(
            record("Error", FunctionCtx(), inputs, edges, outputs, _refuse_second_derivative)
        )

    return run


class Function:
    """Subclass this with static ``forward`` and ``backward`` methods, and call ``apply``.

    Either ``forward(ctx, *args)`` saves what is needed, or ``forward(*args)`` computes and
    ``setup_context(ctx, inputs, output)`` saves. ``backward(ctx, *grad_outputs)`` returns a
    gradient, or None, for each argument.
    """

    #: Installed by ``func``: applies a Function within the transforms.
    _on_transformed: Callable[[type[Function], tuple[Any, ...]], Any]

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a Function must define forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        raise NotImplementedError("this Function's forward takes ctx itself")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise NotImplementedError("a Function must define backward to be differentiated")

    vjp = backward  # another name under which to define it

    @staticmethod
    def jvp(ctx: Any, *grad_inputs: Any) -> Any:
        """For ``func.jvp``: the results' tangents. Without it, the backward is transposed."""
        raise NotImplementedError("this Function has no jvp of its own")

    #: Whether ``vmap`` may map the methods above, which must then use only operators.
    generate_vmap_rule = False

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], *args: Any) -> tuple[Any, Any]:
        """Or else: the output for whole batches, and the dimension that has its samples."""
        raise NotImplementedError("this Function has no rule of its own for vmap")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        if cls.setup_context is not Function.setup_context:
            bound = inspect.signature(cls.forward).bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        elif kwargs:
            bound = inspect.signature(cls.forward).bind(None, *args, **kwargs)
            args, kwargs = bound.args[1:], bound.kwargs
        if kwargs:
            raise TypeError(f"{cls.__name__}.apply: give {', '.join(kwargs)} by position")
        if not _TRANSFORMS.isdisjoint(local.state.included) or _has_wrapper(args):
            return Function._on_transformed(cls, args)
        return run(cls, args)


def _has_wrapper(values: Sequence[Any]) -> bool:
    for value in values:
        if isinstance(value, Tensor):
            if value._impl.level:
                return True
        elif isinstance(value, (tuple, list)) and _has_wrapper(value):
            return True
    return False


def backward_of(cls: type[Function]) -> Callable[..., Any]:
    if cls.vjp is not Function.vjp and cls.backward is not Function.backward:
        raise RuntimeError(f"{cls.__name__}: define backward or vjp, and not both")
    return cls.backward if cls.vjp is Function.vjp else cls.vjp


def checked(cls: type[Function], computed: Any, is_tensor: list[bool]) -> tuple[Any, ...]:
    """What a backward returned, as one value for each argument."""
    computed = computed if isinstance(computed, tuple) else (computed,)
    wanted = [*is_tensor, *[False] * (len(computed) - len(is_tensor))]
    if len(computed) < len(is_tensor) or any(
        gradient is not None and not flag for gradient, flag in zip(computed, wanted, strict=True)
    ):
        raise RuntimeError(
            f"{cls.__name__}Backward: backward must return {len(is_tensor)} gradients, with None "
            f"for each argument that is not a tensor; it returned {len(computed)} values"
        )
    return tuple(computed[: len(is_tensor)])


def run(
    cls: type[Function], args: tuple[Any, ...], forward: Callable[..., Any] | None = None
) -> Any:
    """Call the Function's forward, or another in its place, and record the Function's backward."""
    is_tensor = [isinstance(value, Tensor) for value in args]
    inputs = [value for value in args if isinstance(value, Tensor)]
    edges, ctx = [edge_of(tensor) for tensor in inputs], FunctionCtx()
    ctx.needs_input_grad = tuple([isinstance(x, Tensor) and x.requires_grad for x in args])
    with no_grad():
        if cls.setup_context is Function.setup_context:
            returned = cls.forward(ctx, *args)
        else:
            returned = (forward or cls.forward)(*args)
            cls.setup_context(ctx, args, returned)
    outputs = returned if isinstance(returned, tuple) else (returned,)
    if not (is_grad_enabled() and any(edges)) or is_inference_mode_enabled():
        _check_dirty(cls.__name__, ctx, inputs, outputs)
        for tensor in ctx._dirty:
            tensor._counter[0] += 1
        results = [
            _as_constant(x, inputs, _among(x, ctx._dirty)) if isinstance(x, Tensor) else x
            for x in outputs
        ]
        return tuple(results) if isinstance(returned, tuple) else results[0]

    def backward(ctx: FunctionCtx, gradients: Gradients) -> list[Any]:
        computed = checked(cls, backward_of(cls)(ctx, *gradients), is_tensor)
        return [gradient for gradient, flag in zip(computed, is_tensor, strict=True) if flag]

    results = record(f"{cls.__name__}Backward", ctx, inputs, edges, outputs, backward)
    return tuple(results) if isinstance(returned, tuple) else results[0]
