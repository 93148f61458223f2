"""An operator: one record of all that is known about it, and the plans made for it so far."""

from __future__ import annotations

import functools
import importlib
import operator as builtin_operator
from collections.abc import Callable, Sequence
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
    split_highest,
)
from rushlight.dispatch.plans import Table, cache
from rushlight.dispatch.plans import forget_plans as forget_plans
from rushlight.dispatch.plans import plans_disabled as plans_disabled
from rushlight.dispatch.schema import ArgumentError, FunctionSchema, Schema, as_number
from rushlight.dispatch.state import State, local
from rushlight.tensors.dtypes import dtype
from rushlight.tensors.tensor import Tensor

# Whether a value of one of these classes is in canonical form depends on its class alone.
_SELF_EVIDENT = frozenset({Tensor, bool, int, float, complex, str, type(None), dtype})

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
    #: The same for complex operands, where the operator has no kernel or loop that takes them.
    complex: Callable[..., Any] | None = None
    #: From example arguments to the decomposition, with all done that it need not do each time.
    staging: Callable[..., Plan] | None = None
    #: The core's own planner for any device: ``(backend, args)`` to a plan, or to None.
    generic: Callable[..., Plan | None] | None = None
    #: Whether it is a library operator, which a device may omit; and what stands for its kernel
    #: when an operand is empty.
    is_library = False
    on_empty: Callable[..., Any] | None = None
    #: Checks values that a device's kernel may then trust, such as indices, on every call.
    precondition: Callable[..., None] | None = None
    #: For a view, the rule that places it.
    layout: Callable[..., Any] | None = None
    #: What the Autograd layer needs; its module says what that is.
    derivative: Any = None
    #: For one that ``func`` has no rule for: a function of the arguments, with the samples first,
    #: and of a flag for each that has samples. ``vmap`` is the rule that a user registered.
    batching: Callable[..., Any] | None = None
    vmap: Callable[..., Any] | None = None
    #: For an in-place form, the operator whose result it stores.
    functional: Operator | None = None
    #: For a pure twin, the operator whose writes it returns.
    mutating: Operator | None = None
    #: The ``Loop`` that computes it, if it can be fused.
    loop: Any = None
    #: Whether it is a pointwise operator's formula, and so linear in each element of its ``grad``.
    scales_gradient = False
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
        self.table = Table()
        self.call: Callable[..., Tensor | Any] = self._first_call
        self._keyed: Callable[..., Any] | None = None
        self._canonical_kinds: set[tuple[type, ...]] = set()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Tensor | Any:
        return self.call(*args, **kwargs)

    def __repr__(self) -> str:
        return f"{self.schema.namespace}.{self.__name__}"

    def __reduce__(self) -> tuple[Any, ...]:
        return find, (self.qualified_name,)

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
        if self._keyed is None:
            self.call, self._keyed = entry.generate(
                self.schema, self.numbers, self.table.plans, self._miss
            )
            self.call.__doc__ = self.__doc__
        return self.call

    def parts(self, args: Sequence[Any]) -> Plan:
        """The decomposition, for arguments like these."""
        assert self.decomposition is not None
        return self.decomposition if self.staging is None else self.staging(*args)

    def declining_entry(self) -> Callable[..., Any]:
        """The entry for a Python operator: it gives NotImplemented for arguments of other types."""

        def miss(*args: Any) -> Any:
            try:
                return self._miss(*args)
            except ArgumentError:
                return NotImplemented

        return entry.with_miss(self.entry, miss)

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
        kinds = tuple(map(type, args))
        if kinds not in self._canonical_kinds:
            try:
                canonical = self.canonical(args)
            except ArgumentError:
                if (result := Operator.on_wrong_types(self, args)) is NotImplemented:
                    raise
                return result
            if not all(map(builtin_operator.is_, args, canonical)):
                return self.apply(canonical)
            if _SELF_EVIDENT.issuperset(kinds):
                self._canonical_kinds.add(kinds)
        generation = cache.generation
        plan = redispatch(self, keys_of(args), args)
        if cache.enabled and generation == cache.generation and self._keyed is not None:
            weight = 1 + (
                max([len(x) for x in args if type(x) is tuple]) // 4 if tuple in kinds else 0
            )
            key, stored = self._keyed(plan, *args)
            self.table.store(key, stored, weight)
        return plan(*args)


def load_family(namespace: str, name: str) -> None:
    """Have an operator declared, if it is one of those whose module loads on first use."""
    if namespace == "aten" and (module := name.partition("_")[0]) in ("fft", "special"):
        importlib.import_module(f"rushlight.{module}")


def find(name: str) -> Operator:
    """The operator named like ``aten.add.Tensor`` or ``mylib::sin``."""
    dotted = name.replace("::", ".").removesuffix(".default")
    if dotted not in operators:
        load_family(*dotted.partition(".")[::2])
    if dotted not in operators:
        import difflib

        close = [each for each in operators if each.startswith(f"{dotted}.")]
        close = close or difflib.get_close_matches(dotted, operators)
        raise LookupError(f"there is no operator {name!r}; the closest are {close}")
    return operators[dotted]


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float, complex, np.generic))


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


def keys_of(args: tuple[Any, ...]) -> DispatchKeySet:
    """The keys that a call visits."""
    carried = []
    for value in args:
        if isinstance(value, Tensor):
            carried.append(value._impl.keys)
        elif value.__class__ is tuple:
            carried += {item._impl.keys for item in value if isinstance(item, Tensor)}
    return _combined(local.state, *carried)


@functools.lru_cache(maxsize=1024)
def _combined(state: State, *carried: DispatchKeySet) -> DispatchKeySet:
    keys = state.included.union(*carried) - state.excluded
    return keys if state.grad_enabled else keys - {AUTOGRAD}


def redispatch(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    """Plan the call from the highest of ``keys`` down."""
    if OBSERVE not in local.state.included:
        planner, rest = _next_layer(op, keys, cache.generation)
        return planner(op, rest, args)
    key, rest = split_highest(keys)
    plan = _planner(op, key, rest)(op, rest, args)
    return plan if key is OBSERVE else Operator.observe(key, plan)


@functools.lru_cache(maxsize=8192)
def _next_layer(
    op: Operator, keys: DispatchKeySet, generation: int
) -> tuple[Planner, DispatchKeySet]:
    key, rest = split_highest(keys)
    while key not in op.kernels and key.falls_through(op, rest):
        key, rest = split_highest(rest)
    return _planner(op, key, rest), rest


def _planner(op: Operator, key: DispatchKey, below: DispatchKeySet) -> Planner:
    stand_ins = [each.stand_ins[key] for each in below if key in each.stand_ins]
    return op.kernels.get(key, stand_ins[0] if stand_ins else key.planner)
