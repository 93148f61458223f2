"""A Function's own ``jvp``, within a forward mode that is made of two backward passes.

The first pass starts from zeros and is linear, so all its gradients are zero, and only the graph
that it leaves matters. Here it gets a node whose backward, in the second pass, is that ``jvp``.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from rushlight.autograd import function
from rushlight.autograd._views import edge_of
from rushlight.autograd.function import Function, FunctionCtx
from rushlight.dispatch.operator import map_tensors
from rushlight.func._levels import Grad, ambient
from rushlight.ops.creation import full
from rushlight.ops.views import batched_like
from rushlight.tensors.tensor import Tensor


def _with_saved(ctx: Any, part: slice) -> SimpleNamespace:
    return SimpleNamespace(**vars(ctx), saved_tensors=ctx.saved_tensors[part])


def by_own_jvp(cls: type[Function], level: Grad) -> type[Function]:
    """A stand-in for one call of the Function at that level."""

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        cls.setup_context(ctx, inputs, output)
        ctx._impls = [x._impl if isinstance(x, Tensor) else None for x in inputs]
        ctx._split, ctx._writes = len(ctx._to_save), bool(ctx._dirty)
        ctx.save_for_backward(*ctx._to_save, *ctx._for_jvp)

    def backward(ctx: Any, *gradients: Any) -> Any:
        if level.is_running:  # the user's own pass, within the function
            return function.backward_of(cls)(_with_saved(ctx, slice(ctx._split)), *gradients)
        second = ambient(Grad)
        second.is_differentiated = True  # the jvp may use any tensor
        slots = [at for at, x in enumerate(gradients) if second.owns(x) and x.requires_grad]
        tracked = [gradients[at] for at in slots]

        def push(node: FunctionCtx, tangents: Any) -> Sequence[Any]:
            if ctx._writes:  # then so does its jvp
                tangents = map_tensors(Tensor.clone, tuple(tangents))
            found = cls.jvp(_with_saved(ctx, slice(ctx._split, None)), *tangents)
            found = found if isinstance(found, tuple) else (found,)
            if len(found) != len(gradients):
                raise RuntimeError(
                    f"{cls.__name__}: jvp must return {len(gradients)} tangents, one for each "
                    f"result; it returned {len(found)}"
                )
            return [found[at] for at in slots]

        zeros = [
            x and batched_like(full(x.shape, 0, dtype=x.dtype, device=x.device), *tracked).detach()
            for x in ctx._impls
        ]
        node, edges = FunctionCtx(), list(map(edge_of, tracked))
        node.set_materialize_grads(ctx._materializes)
        return tuple(function.record(f"{cls.__name__}Jvp", node, tracked, edges, zeros, push))

    members = {"setup_context": staticmethod(setup_context), "backward": staticmethod(backward)}
    return type(cls.__name__, (Function,), members)
