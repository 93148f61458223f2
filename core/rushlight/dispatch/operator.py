"""An operator: one record of all that is known about it, and the plans made for it so far."""

from __future__ import annotations

import operator as builtin_operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from rushlight.dispatch import entry
from rushlight.dispatch.keys import AUTOGRAD, DispatchKey, DispatchKeySet, Plan, Planner, highest
from rushlight.dispatch.schema import ArgumentError, Schema, as_number
from rushlight.dispatch.state import local
from rushlight.tensors.tensor import Tensor

PLAN_LIMIT = 1 << 14  # over all operators

operators: dict[str, Operator] = {}


class Operator:
    """One overload. Calling it dispatches."""

    #: Checks the arguments, and describes the result or a tuple of results.
    shape_rule: Callable[..., Any] | None = None
    #: The same computation in other operators.
    decomposition: Callable[..., Any] | None = None
    #: The core's own planner for any device: ``(backend, args)`` to a plan, or to None.
    generic: Callable[..., Plan | None] | None = None
    #: Checks values that a device's kernel may then trust, such as indices, on every call.
    precondition: Callable[..., None] | None = None
    #: What the Autograd and Batched layers need; their modules say what these are.
    derivative: Any = None
    batching: Callable[..., Any] | None = None
    #: For an in-place form, the operator whose result it stores.
    functional: Operator | None = None
    #: The Tensor parameters that take a Python number as well.
    numbers: frozenset[str] = frozenset()
    #: Whether the arguments may be on different devices; and whether 0-dim CPU tensors may.
    crosses_devices = False
    takes_host_scalars = False

    def __init__(self, schema: str | Schema, doc: str | None = None) -> None:
        self.schema = Schema(schema) if isinstance(schema, str) else schema
        self.name, self.__doc__ = self.schema.name, doc
        parts = self.schema.namespace, self.name, self.schema.overload
        self.qualified_name = ".".join(filter(None, parts))
        if operators.setdefault(self.qualified_name, self) is not self:
            raise RuntimeError(f"the operator {self.qualified_name} is declared twice")
        self.kernels: dict[DispatchKey, Planner] = {}
        self.plans: dict[Any, Plan] = {}
        self.call: Callable[..., Tensor | Any] = self._first_call
        self._key: Callable[..., Any] | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Tensor | Any:
        return self.call(*args, **kwargs)

    def __repr__(self) -> str:
        return self.qualified_name

    @property
    def entry(self) -> Callable[..., Any]:
        """The plain function with the schema's signature."""
        if self._key is None:
            self.call, self._key = entry.generate(self.schema, self.plans, self._miss)
            self.call.__doc__ = self.__doc__
        return self.call

    def _first_call(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.entry(*args, **kwargs)

    def apply(self, args: Sequence[Any]) -> Tensor | Any:
        """Dispatch from the top, with every argument given by position, as plans get them."""
        parameters = self.schema.arguments
        if not parameters or not parameters[-1].keyword_only:
            return self.call(*args)
        return self.call(**dict(zip(self.schema.positions, args, strict=True)))

    def canonical(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Check each argument's type, and put it in the one form that planners see."""
        result = []
        for parameter, value in zip(self.schema.arguments, args, strict=True):
            try:
                if parameter.name in self.numbers and _is_number(value):
                    result.append(as_number(value))
                else:
                    result.append(parameter.convert(value))
            except TypeError:
                raise ArgumentError(
                    f"{self.name}(): argument '{parameter.name}' must be "
                    f"{parameter.describe_type()}, not {_describe_value(value)}"
                ) from None
        return tuple(result)

    def _miss(self, *args: Any) -> Any:
        canonical = self.canonical(args)
        if not all(map(builtin_operator.is_, args, canonical)):
            return self.apply(canonical)
        generation = _cache.generation
        plan = redispatch(self, _keys_of(args), args)
        if _cache.enabled and generation == _cache.generation and self._key is not None:
            _cache.count += 1
            if _cache.count > PLAN_LIMIT:
                forget_plans()
            self.plans[self._key(*args)] = plan
        return plan(*args)


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float, np.generic))


def _describe_value(value: Any) -> str:
    if isinstance(value, (tuple, list)) and value:
        kinds = ", ".join(dict.fromkeys(type(item).__name__ for item in value))
        return f"a sequence of {kinds}"
    return type(value).__name__


def tensors_in(args: Sequence[Any]) -> list[Tensor]:
    """The tensors among the arguments, those in lists included."""
    found = []
    for value in args:
        if isinstance(value, Tensor):
            found.append(value)
        elif value.__class__ is tuple:
            found += [item for item in value if isinstance(item, Tensor)]
    return found


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Apply a function to each tensor in arguments or results, keeping their structure."""
    if isinstance(value, Tensor):
        return function(value)
    if value.__class__ is tuple:
        return tuple([map_tensors(function, item) for item in value])
    return value


def _keys_of(args: tuple[Any, ...]) -> DispatchKeySet:
    state = local.state
    keys = state.included.union(*[tensor._impl.keys for tensor in tensors_in(args)])
    keys -= state.excluded
    return keys if state.grad_enabled else keys - {AUTOGRAD}


def redispatch(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    """Plan the call from the highest of ``keys`` down."""
    key = highest(keys)
    return op.kernels.get(key, key.planner)(op, keys - {key}, args)


class _cache:
    enabled = True
    count = 0
    generation = 0  # tells a planner that was overtaken by forget_plans not to store its plan


def forget_plans() -> None:
    """Drop every plan. Called when something changes that plans depend on and keys leave out."""
    _cache.generation += 1
    _cache.count = 0
    for op in list(operators.values()):
        op.plans.clear()


@contextmanager
def plans_disabled() -> Iterator[None]:
    """Plan every call afresh, in all threads: the tests' check that replaying changes nothing."""
    previous, _cache.enabled = _cache.enabled, False
    forget_plans()
    try:
        yield
    finally:
        _cache.enabled = previous
