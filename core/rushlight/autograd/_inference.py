"""The Inference layer: skip Autograd, and mark new tensors as ones that it must never rely on."""

from __future__ import annotations

from typing import Any

from rushlight.dispatch.keys import AUTOGRAD, INFERENCE, UNWRAP, DispatchKeySet, Plan
from rushlight.dispatch.operator import Operator, redispatch, tensors_in
from rushlight.dispatch.state import local
from rushlight.tensors.tensor import Tensor


def is_inference_mode_enabled() -> bool:
    """Whether this thread is within ``inference_mode``."""
    return INFERENCE in local.state.included


class _Unversioned(list[int]):
    def __setitem__(self, index: Any, version: Any) -> None:
        if not is_inference_mode_enabled():
            raise RuntimeError(
                "an inference tensor cannot be updated in place outside inference_mode; "
                "clone it to get a normal tensor"
            )


#: The version counter of every inference tensor. Views share a counter, so they inherit the mark.
UNVERSIONED: list[int] = _Unversioned([0])


def marked(tensor: Tensor) -> Tensor:
    """For a new tensor that no operator made."""
    if is_inference_mode_enabled():
        tensor._counter = UNVERSIONED
    return tensor


def unsavable() -> RuntimeError:
    return RuntimeError(
        "Inference tensors cannot be saved for backward; clone the tensor to get a normal one, or "
        "make it under no_grad in place of inference_mode"
    )


@INFERENCE.handler
def _plan(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    if UNWRAP in keys:  # func.grad keeps a history of its own, and calls again on what it unwraps
        return redispatch(op, keys, args)
    below = redispatch(op, keys - {AUTOGRAD}, args)
    if op.schema.written or op.schema.returns_view:
        return below
    is_always_new = op.shape_rule is not None  # a composite may return what it was given

    def run(*args: Any) -> Any:
        returned = below(*args)
        if is_always_new and returned.__class__ is Tensor:
            returned._counter = UNVERSIONED
            return returned
        given = [id(tensor._counter) for tensor in tensors_in(args)]
        for result in tensors_in(returned if isinstance(returned, tuple) else (returned,)):
            if id(result._counter) not in given:
                result._counter = UNVERSIONED
        return returned

    return run
