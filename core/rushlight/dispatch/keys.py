"""Dispatch keys: the layers that a call passes through, from the outside in."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rushlight.dispatch.operator import Operator

#: Runs one operator on arguments that match those it was planned for, all given by position.
Plan = Callable[..., Any]
#: Makes a plan from an operator, the keys still to be visited, and example arguments. It may look
#: at the tensors' descriptions and at static arguments, and must not keep the tensors.
Planner = Callable[["Operator", "DispatchKeySet", tuple[Any, ...]], Plan]


class DispatchKey:
    """One layer. Its planner serves every operator that has none of its own for the key."""

    __slots__ = ("falls_through", "name", "planner", "priority", "stand_ins")
    planner: Planner

    def __init__(self, name: str, priority: int) -> None:
        self.name, self.priority = name, priority
        #: Whether its planner would only redispatch, for an operator and the keys below.
        self.falls_through: Callable[[Operator, DispatchKeySet], bool] = lambda op, keys: False
        #: Planners that take the place of outer layers' own, in a call that has this key too.
        self.stand_ins: dict[DispatchKey, Planner] = {}

    def handler(self, planner: Planner) -> Planner:
        """A decorator, with which a higher part of the core implements the layer."""
        self.planner = planner
        return planner

    def __repr__(self) -> str:
        return self.name


DispatchKeySet = frozenset[DispatchKey]

# The gaps leave room for more layers. Each device gets a key of priority DEVICE when it loads.
OBSERVE = DispatchKey("Observe", 120)  # while trace_dispatch is on
TORCH_FUNCTION = DispatchKey("TorchFunction", 110)  # on subclasses with __torch_function__
EXPORT = DispatchKey("Export", 108)  # while export or jit.trace watches a model's own code
PROFILE = DispatchKey("Profile", 105)  # while a profile runs
BATCHED = DispatchKey("Batched", 100)  # on every tensor that a function transform wraps
AUTOCAST = DispatchKey("Autocast", 90)  # within autocast
CAPTURE = DispatchKey("Capture", 80)  # within a compiled function
INFERENCE = DispatchKey("Inference", 75)  # within inference_mode
AUTOGRAD = DispatchKey("Autograd", 70)  # on tensors that may need a gradient
AD_INPLACE_OR_VIEW = DispatchKey("ADInplaceOrView", 60)
UNWRAP = DispatchKey("Unwrap", 50)  # on the wrappers of func.grad, below their own autograd
DECOMPOSE = DispatchKey("Decompose", 47)  # while the compiler traces
FUNCTIONALIZE = DispatchKey("Functionalize", 45)  # then too, and within func.functionalize
PYTHON = DispatchKey("Python", 40)  # dispatch modes, and subclasses with __torch_dispatch__
SPARSE = DispatchKey("Sparse", 35)  # on tensors of a sparse layout
QUANTIZED = DispatchKey("Quantized", 34)  # on quantized tensors
STAGE = DispatchKey("Stage", 30)  # while the compiler traces
TRACE = DispatchKey("Trace", 20)
BACKEND_SELECT = DispatchKey("BackendSelect", 10)
DEVICE = 0

#: The layers that have done their work by the time a device runs an operator.
ABOVE_DEVICES: DispatchKeySet = frozenset({TORCH_FUNCTION, INFERENCE, AUTOGRAD, AD_INPLACE_OR_VIEW})


def split_highest(keys: DispatchKeySet) -> tuple[DispatchKey, DispatchKeySet]:
    """The outermost key, and the others."""
    highest = max(keys, key=lambda key: key.priority)
    return highest, keys - {highest}
