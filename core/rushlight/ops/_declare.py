"""Declaring operators that are not loops: composites, views and device-independent planners."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from rushlight.autograd._derivative import Derivative
from rushlight.dispatch.backend import Backend
from rushlight.dispatch.keys import Plan
from rushlight.dispatch.operator import Operator
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.placement import Layout as Layout
from rushlight.tensors.placement import Placement
from rushlight.tensors.tensor import Tensor, assemble
from rushlight.tensors.wrappers import needs_gradient

Declare = Callable[[Callable[..., Any]], Operator]
_Function = TypeVar("_Function", bound=Callable[..., Any])

#: The overloads behind each name of ``rushlight``, and of ``Tensor``; and functions written out.
functions: dict[str, list[Operator]] = {}
methods: dict[str, list[Operator]] = {}
plain_functions: dict[str, Callable[..., Any]] = {}


def _declaring_module() -> str:
    """The module whose import is running this declaration."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return "" if frame is None else str(frame.f_globals["__name__"])


def declare(
    schema: Any,
    doc: str | None,
    *,
    variants: str | None = None,
    derivative: Derivative | None = None,
    batching: Callable[..., Any] | None = None,
    numbers: tuple[str, ...] = (),
) -> Operator:
    """Make an operator, and publish it as ``variants`` says: "function", "method", both or neither.

    By default it is a method if its first parameter is ``self``, and a function unless it is
    private or in-place.
    """
    op = Operator(schema, doc)
    op.family = _declaring_module()
    op.derivative, op.batching, op.numbers = derivative, batching, frozenset(numbers)
    if variants is None:
        variants = "method" if op.schema.takes_self else ""
        variants += "" if "_" in (op.name[0], op.name[-1]) else " function"
    if op.schema.namespace == "aten":
        for variant, table in (("function", functions), ("method", methods)):
            if variant in variants:
                table.setdefault(op.name, []).append(op)
    return op


def synonyms(op: Operator, *names: str) -> None:
    """Publish an operator, and its in-place form if it has one, under other names too."""
    for name in names:
        for table in (functions, methods):
            for suffix in ("", "_"):
                if op.name + suffix in table:
                    table[name + suffix] = table[op.name + suffix]


def function(written_out: _Function) -> _Function:
    """Publish as ``rushlight.<name>`` a function whose signature no schema can express."""
    plain_functions[written_out.__name__] = written_out
    return written_out


def composite(
    schema: str, *, shape: Callable[..., Any] | None = None, in_place: bool = False, **options: Any
) -> Declare:
    """An operator written in other operators. Given a ``shape`` rule, it leaves the checks to that,
    and a device may replace it with a structured kernel.
    """

    def decorate(body: Callable[..., Any]) -> Operator:
        op = declare(schema, body.__doc__, **options)
        op.decomposition, op.shape_rule = body, shape
        if in_place:
            in_place_form(op)
        return op

    return decorate


def on_complex(op: Operator) -> Callable[[_Function], _Function]:
    """Give an operator a decomposition that takes the place of all else for complex operands."""

    def register(rule: _Function) -> _Function:
        op.complex = rule
        return rule

    return register


def staged(schema: str, **options: Any) -> Declare:
    """A composite in two stages, for those that are called most.

    The body runs once for each plan, and so may read only what a planner may. It makes the checks
    and choices, and returns a function of the same arguments that calls the operators.
    """

    def decorate(body: Callable[..., Plan]) -> Operator:
        op = declare(schema, body.__doc__, **options)
        op.staging, op.decomposition = body, lambda *args: body(*args)(*args)
        return op

    return decorate


def in_place_form(op: Operator, variants: str | None = None) -> Operator:
    """Declare ``op_``, which stores the result in ``self``, and shares the derivative."""
    doc = f"The in-place form of ``{op.name}``."
    numbers = tuple(op.numbers - {"self"})
    form = declare(
        op.schema.in_place(), doc, variants=variants, derivative=op.derivative, numbers=numbers
    )
    form.functional = op

    def store(self: Tensor, *rest: Any) -> Tensor:
        # What the functional form saves for its backward must outlive the write.
        result = op.apply((self.clone() if needs_gradient(self) else self, *rest))
        check_storable(form.name, result._impl, self._impl)
        return self.copy_(result)

    form.decomposition = store
    return form


def check_storable(name: str, result: TensorImpl, target: TensorImpl) -> None:
    if result.shape != target.shape:
        raise RuntimeError(
            f"{name}: a result of shape {result.shape} cannot be stored in place in a tensor of "
            f"shape {target.shape}"
        )
    if result.dtype._category > target.dtype._category:
        raise RuntimeError(
            f"{name}: result type {result.dtype} can't be cast to the desired output type "
            f"{target.dtype}"
        )


def planned(schema: str, **options: Any) -> Declare:
    """An operator that the core plans itself, from ``(backend, *args)``, for every device."""

    def decorate(planner: Callable[..., Plan | None]) -> Operator:
        op = declare(schema, planner.__doc__, **options)
        op.generic = lambda backend, args: planner(backend, *args)
        return op

    return decorate


def view_operator(schema: str, **options: Any) -> Declare:
    """A view, from a rule that gives its ``Layout``, or a list of them. No device is involved.

    The rule may read the description of ``self``, but not its offset or its storage.
    """

    def decorate(rule: Callable[..., Any]) -> Operator:
        op = declare(schema, rule.__doc__, **options)
        op.layout, op.generic = rule, lambda backend, args: _plan_view(op, rule, backend, args)
        return op

    return decorate


def _plan_view(
    op: Operator, rule: Callable[..., Any], backend: Backend, args: tuple[Any, ...]
) -> Plan:
    dtype, device, keys = args[0]._impl.dtype, args[0]._impl.device, backend.keys
    if op.schema.returns[0].is_list:
        layouts = rule(*args)
        parts = [(TensorImpl.of(n, step, dtype, device, keys), skip) for n, step, skip in layouts]
        return lambda self, *rest: tuple(
            [
                assemble(impl, self._storage, self._offset + skip, self._counter)
                for impl, skip in parts
            ]
        )
    return Placement(rule, keys, None if op.schema.is_dynamic else args).view
