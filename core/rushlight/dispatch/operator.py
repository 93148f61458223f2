"""An operator: one record of all that is known about it, and the plans made for it so far."""

from __future__ import annotations

import operator as builtin_operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from rushlight.dispatch import entry
from rushlight.dispatch.keys import (
    AUTOGRAD,
    OBSERVE,
    DispatchKey,
    DispatchKeySet,
    Plan,
    Planner,
    highest,
)
from rushlight.dispatch.schema import ArgumentError, FunctionSchema, Schema, as_number
from rushlight.dispatch.state import local
from rushlight.tensors.tensor import Tensor

PLAN_LIMIT = 1 << 14  # over all operators; a plan for long lists counts as several

operators: dict[str, Operator] = {}


class Unique:
    """Stands for something registered, so that a copy of it is itself."""

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


class Operator(Unique):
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
    #: The module that declares it, under which the reference lists it.
    family = ""
    #: Whether it is called for the error that it may raise.
    raises = False
    #: The Tensor parameters that take a Python number as well.
    numbers: frozenset[str] = frozenset()
    #: Whether the arguments may be on different devices; and whether 0-dim CPU tensors may.
    crosses_devices = False
    takes_host_scalars = False

    #: Installed from above: offers a call with arguments of unknown classes to those classes.
    on_wrong_types: Callable[[Operator, tuple[Any, ...]], Any]
    #: Installed from above: wraps one layer's plan while dispatch is being traced.
    observe: Callable[[DispatchKey, Plan], Plan]

    def __init__(self, schema: str | Schema, doc: str | None = None) -> None:
        self.schema = Schema(schema) if isinstance(schema, str) else schema
        self.name, self.__doc__ = self.schema.name, doc
        parts = self.schema.namespace, self.name, self.schema.overload
        self.qualified_name = ".".join(filter(None, parts))
        if operators.setdefault(self.qualified_name, self) is not self:
            raise RuntimeError(f"the operator {self.qualified_name} is declared twice")
        self.kernels: dict[DispatchKey, Planner] = {}
        self.library_kernels: dict[str, Callable[..., Plan | None]] = {}  # by device type
        self.plans: dict[Any, Any] = {}
        self.call: Callable[..., Tensor | Any] = self._first_call
        self._remember: Callable[..., Any] | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Tensor | Any:
        return self.call(*args, **kwargs)

    def __repr__(self) -> str:
        return f"{self.schema.namespace}.{self.__name__}"

    @property
    def __name__(self) -> str:
        return f"{self.name}.{self.schema.overload or 'default'}"

    @property
    def namespace(self) -> str:
        return self.schema.namespace

    @property
    def is_view(self) -> bool:
        return self.schema.returns_view

    @property
    def _schema(self) -> FunctionSchema:
        return FunctionSchema(self.schema)

    @property
    def entry(self) -> Callable[..., Any]:
        """The plain function with the schema's signature."""
        if self._remember is None:
            self.call, self._remember = entry.generate(self.schema, self.plans, self._miss)
            self.call.__doc__ = self.__doc__
        return self.call

    @property
    def has_effects(self) -> bool:
        return self.raises or bool(self.schema.written)

    def _first_call(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.entry(*args, **kwargs)

    def apply(self, args: Sequence[Any]) -> Tensor | Any:
        """Dispatch from the top, with every argument given by position, as plans get them."""
        parameters = self.schema.arguments
        if not parameters or not parameters[-1].keyword_only:
            return self.call(*args)
        return self.call(**dict(zip(self.schema.positions, args, strict=True)))

    def as_called(
        self, args: Sequence[Any], with_defaults: bool = False
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """A plan's arguments as users' handlers get them: by position or keyword, with lists."""
        positional, keywords = [], {}
        pairs = list(zip(self.schema.arguments, args, strict=True))
        while not with_defaults and pairs and pairs[-1][1] is pairs[-1][0].default:
            pairs.pop()
        for parameter, value in pairs:
            is_default = value is parameter.default
            if parameter.is_list and isinstance(value, tuple):
                value = list(value)
            elif parameter.type == "float" and isinstance(value, int):
                value = float(value)
            if not parameter.keyword_only:
                positional.append(value)
            elif with_defaults or not is_default:
                keywords[parameter.name] = value
        return tuple(positional), keywords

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
        try:
            canonical = self.canonical(args)
        except ArgumentError:
            if (result := Operator.on_wrong_types(self, args)) is NotImplemented:
                raise
            return result
        if not all(map(builtin_operator.is_, args, canonical)):
            return self.apply(canonical)
        generation = _cache.generation
        plan = redispatch(self, _keys_of(args), args)
        if _cache.enabled and generation == _cache.generation and self._remember is not None:
            _cache.count += 1 + sum([len(x) for x in args if x.__class__ is tuple]) // 4
            if _cache.count > PLAN_LIMIT:
                forget_plans()
            self._remember(plan, *args)
        return plan(*args)


def find(name: str) -> Operator:
    """The operator named like ``aten.add.Tensor`` or ``mylib::sin``."""
    dotted = name.replace("::", ".").removesuffix(".default")
    if dotted not in operators:
        import difflib

        close = [each for each in operators if each.startswith(f"{dotted}.")]
        close = close or difflib.get_close_matches(dotted, operators)
        raise LookupError(f"there is no operator {name!r}; the closest are {close}")
    return operators[dotted]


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
    plan = op.kernels.get(key, key.planner)(op, keys - {key}, args)
    is_observed = OBSERVE in local.state.included and key is not OBSERVE
    return Operator.observe(key, plan) if is_observed else plan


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
