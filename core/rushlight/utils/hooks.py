"""The handle that registering any hook returns, and how a module's backward hooks are run."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from rushlight.autograd import Function, is_grad_enabled
from rushlight.autograd._hooks import RemovableHandle
from rushlight.tensors.tensor import Tensor

__all__ = ["BackwardHook", "RemovableHandle", "unserializable_hook"]

_Hook = Callable[..., Any]
_Gradients = tuple[Any, ...]


def unserializable_hook(f: _Hook) -> _Hook:
    """Mark a tensor's hook as one that saving the tensor is expected to drop."""
    vars(f)["__torch_unserializable__"] = True
    return f


class BackwardHookFunction(Function):
    """The identity, whose gradients go through ``receive``."""

    @staticmethod
    def forward(ctx: Any, receive: _Hook, zeros_if_unused: bool, *tensors: Tensor) -> Any:
        ctx.receive = receive
        ctx.set_materialize_grads(zeros_if_unused)
        ctx.mark_non_differentiable(*[x for x in tensors if not x.requires_grad])
        return tensors

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return None, None, *ctx.receive(gradients)


def _watched(values: Any, receive: _Hook, zeros_if_unused: bool) -> Any:
    """The tuple, such that ``receive`` gets a gradient for each item; itself if none has any."""
    places = [at for at, x in enumerate(values) if isinstance(x, Tensor)]
    if not (is_grad_enabled() and any(values[at].requires_grad for at in places)):
        return values
    count = len(values)  # the graph must not keep the values alive

    def spread(gradients: _Gradients) -> list[Any]:
        by_place = dict(zip(places, gradients, strict=True))
        received = receive(tuple(map(by_place.get, range(count))))
        return [received[at] for at in places]

    tensors = BackwardHookFunction.apply(spread, zeros_if_unused, *[values[at] for at in places])
    items = list(values)
    for at, tensor in zip(places, tensors, strict=True):
        items[at] = tensor
    return values._make(items) if hasattr(values, "_make") else type(values)(items)


class BackwardHook:
    """Runs the full backward hooks of one call of a module, from nodes on either side of it."""

    def __init__(
        self, module: object, user_hooks: Sequence[_Hook], user_pre_hooks: Sequence[_Hook]
    ) -> None:
        self.module, self.user_hooks, self.user_pre_hooks = module, user_hooks, user_pre_hooks
        self.grad_outputs: _Gradients | None = None
        self.n_inputs, self._has_input_node = 0, False

    def setup_input_hook(self, args: tuple[Any, ...]) -> Any:
        """The positional arguments to call ``forward`` with."""
        watched = _watched(args, self._leave, zeros_if_unused=True)
        self.n_inputs, self._has_input_node = len(args), watched is not args
        return watched

    def setup_output_hook(self, args: Any) -> Any:
        """The result to return in place of the one that ``forward`` gave."""
        if isinstance(args, tuple):
            return _watched(args, self._enter, zeros_if_unused=False)
        return self.setup_output_hook((args,))[0]

    def _filter(self, hooks: Sequence[_Hook], gradients: _Gradients, *more: Any) -> _Gradients:
        for hook in hooks:
            if (returned := hook(self.module, gradients, *more)) is None:
                continue
            if len(returned) != len(gradients):
                raise RuntimeError(
                    f"a backward hook of {type(self.module).__name__} returned {len(returned)} "
                    f"gradients in place of {len(gradients)}"
                )
            gradients = tuple(returned)
        return gradients

    def _enter(self, gradients: _Gradients) -> _Gradients:
        gradients = self.grad_outputs = self._filter(self.user_pre_hooks, gradients)
        if not self._has_input_node:
            name = type(self.module).__name__
            if self.user_hooks:
                warnings.warn(
                    f"no positional input of {name} requires grad, so its full backward hooks run "
                    "before its backward, with None for each grad_input",
                    stacklevel=1,
                )
            if any(each is not None for each in self._leave((None,) * self.n_inputs)):
                raise RuntimeError(f"a backward hook of {name} gave a gradient that no input needs")
        return gradients

    def _leave(self, gradients: _Gradients) -> _Gradients:
        received, self.grad_outputs = self.grad_outputs, None
        if received is None:  # this pass has not come through the results, as in a double backward
            return gradients
        return self._filter(self.user_hooks, gradients, received)
