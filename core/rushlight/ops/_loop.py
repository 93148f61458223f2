"""An operator whose body is tensor code over one iteration space: how it is run on each device.

On a device with a renderer, the body is traced once on symbols, and runs as one fused kernel for
all shapes. Anywhere else, and whenever it is differentiated through, it simply runs.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from rushlight.dispatch.backend import Backend, device_of
from rushlight.dispatch.keys import Plan
from rushlight.dispatch.operator import Operator, operators, tensors_in
from rushlight.dispatch.schema import DYNAMIC, Argument
from rushlight.dispatch.state import below_layers
from rushlight.graph.tracing import is_tracing
from rushlight.loops import binding, iteration, lowering, pairs, splitting
from rushlight.loops.renderer import Launch
from rushlight.ops import _promotion as rules
from rushlight.ops._declare import check_storable
from rushlight.tensors import dtypes, strides
from rushlight.tensors.devices import device
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor, allocator, assemble

# Lowering has instructions for these, though devices without a renderer use their decompositions.
_ALWAYS_LOWERED = frozenset({"check", "cummax", "cummin", "length", "position"})
_MAX_RANK = 64  # as in NumPy and PyTorch


class Call(NamedTuple):
    """What the arguments of one call come to."""

    common: dtypes.dtype
    device: device
    shape: Shape  # of all the operands, broadcast
    dims: Shape | None  # those that make up a row, unless the operator is pointwise


class Form(NamedTuple):
    """What calls share if they differ only in sizes and strides. It takes longest to work out."""

    common: dtypes.dtype
    device: device
    lowered: lowering.Lowered
    wiring: binding.Wiring
    explain: binding.Explain


#: For a body that holds for real numbers alone, the one to run on complex ones.
complex_bodies: dict[Callable[..., Any], Callable[..., Any]] = {}
_forms: dict[tuple[Any, ...], Form] = {}
_FORM_LIMIT = 4096


class _Operand(NamedTuple):
    """All that a trace may depend on of a tensor or a scalar."""

    dtype: dtypes.dtype
    shape: Shape  # a stand-in: () for a scalar


@dataclass(frozen=True, eq=False)
class Loop:
    """``op`` computes ``body``, which takes by name whichever of its arguments it needs."""

    op: Operator
    body: Callable[..., Any]
    promotion: rules.Promotion = rules.DEFAULT
    accepts: frozenset[dtypes.Category] = rules.ANY
    #: The tensors, among the arguments and the named results, that promotion leaves alone.
    keep: tuple[str, ...] = ()
    #: The argument with the dimensions of a row; and whether naming none of them means all.
    along: str | None = None
    reduces: bool = False
    #: Further checks of the arguments, made once for each plan.
    check: Callable[..., None] | None = None
    #: From example arguments to a check of their numbers that every call needs, or to None.
    guard: Callable[..., Callable[..., None] | None] | None = None

    def install(self) -> Loop:
        op = self.op
        op.shape_rule, op.decomposition, op.generic = self.describe, self.decompose, self.plan
        op.takes_host_scalars, op.loop = self.along is None, self
        return self

    def in_place(self, form: Operator) -> None:
        """Let ``form`` write the result straight into its first argument."""
        form.loop = replace(self, op=form)
        form.generic, form.takes_host_scalars = form.loop.plan, True

    def argument(self, args: Sequence[Any], name: str) -> Any:
        position = self.op.schema.positions.get(name)
        return None if position is None else args[position]

    def promotes(self, parameter: Argument) -> bool:
        return parameter.is_tensor and parameter.name not in self.keep

    def common_dtype(self, args: Sequence[Any]) -> dtypes.dtype:
        given = zip(self.op.schema.arguments, args, strict=True)
        common = rules.common_dtype([value for each, value in given if self.promotes(each)])
        common = rules.promoted(common, self.promotion)
        if self.promotion is not rules.NONE:
            common = self.argument(args, "dtype") or common
        if common._category not in self.accepts:
            raise NotImplementedError(f"{self.op.name}: not implemented for {common}")
        return common

    def analyse(self, args: Sequence[Any]) -> Call:
        space = self._space(args)
        return Call(self.common_dtype(args), device_of(self.op, tuple(args)), *space)

    def _space(self, args: Sequence[Any]) -> tuple[Shape, Shape | None]:
        name = self.op.name
        if self.check is not None:
            self.check(*args)
        shape = strides.broadcast(name, [tensor._impl.shape for tensor in tensors_in(args)])
        dims = None
        if self.along is not None:
            if len(shape) > _MAX_RANK:
                raise RuntimeError(f"{name}: at most {_MAX_RANK} dimensions, got {len(shape)}")
            given = self.argument(args, self.along)
            given = (given,) if isinstance(given, int) else given
            dims = tuple(sorted(strides.wrap_dims(name, given or (), len(shape))))
            if not shape or (self.reduces and not dims):
                dims = tuple(range(len(shape)))
        return shape, dims

    # Running the body

    def _scalar_dtype(self, parameter: Argument, value: Any, common: dtypes.dtype) -> Any:
        """The dtype in which a Python number enters the body as a tensor; None if it does not."""
        if value is None or isinstance(value, Tensor):
            return None
        if parameter.type == "SymInt":
            return dtypes.int64
        if not parameter.is_tensor and parameter.type not in DYNAMIC:
            return None
        if parameter.type == "Scalar" and value is parameter.default:
            return None
        if isinstance(value, complex) and not common.is_complex:
            raise RuntimeError(
                f"{self.op.name}: for {common} tensors, {parameter.name} must not be complex"
            )
        if isinstance(value, float) and not common._is_inexact:
            raise RuntimeError(
                f"{self.op.name}: for {common} tensors, {parameter.name} must not be a float"
            )
        if parameter.type == "float":
            common = common.to_real()
        return common if self.promotion is rules.COMPARE else dtypes.widened(common)

    def _unrounded(self, args: Sequence[Any], common: dtypes.dtype) -> frozenset[str]:
        """The numbers and 0-dim tensors, which keep their precision beside a half type."""
        if dtypes.widened(common) is common or self.promotion is rules.COMPARE:
            return frozenset()
        given = zip(self.op.schema.positions, args, strict=True)
        return frozenset(
            name
            for name, x in given
            if not isinstance(x, Tensor) or not (x._impl.shape or x._impl.dtype is common)
        )

    def _evaluate(
        self, values: dict[str, Any], common: dtypes.dtype, unrounded: frozenset[str]
    ) -> tuple[Tensor, ...]:
        """Convert the tensors to the dtype that is computed in, run the body, and convert back."""
        wide, schema = dtypes.widened(common), self.op.schema
        converts = self.promotion is not rules.NONE
        for parameter in schema.arguments:
            value = values[parameter.name]
            if converts and self.promotes(parameter) and value is not None:
                if parameter.name not in unrounded:
                    value = _convert(value, common)
                values[parameter.name] = _convert(value, wide)
        body = complex_bodies.get(self.body, self.body) if common.is_complex else self.body
        code = body.__code__
        returned = body(*[values[name] for name in code.co_varnames[: code.co_argcount]])
        results = list(returned) if isinstance(returned, tuple) else [returned]
        for slot, result in enumerate(results):
            kept = slot < len(schema.returns) and schema.returns[slot].name in self.keep
            if converts and result._impl.dtype is wide and not kept:
                results[slot] = _convert(result, common)
        return tuple(results)

    def _run(self, args: Sequence[Any], call: Call) -> tuple[Tensor, ...]:
        values = {}
        for parameter, value in zip(self.op.schema.arguments, args, strict=True):
            if dtype := self._scalar_dtype(parameter, value, call.common):
                value = operators["prims.full"]((), rules.wrap(value, dtype), dtype, call.device)
            values[parameter.name] = call.dims if parameter.name == self.along else value
        return self._evaluate(values, call.common, self._unrounded(args, call.common))

    def _drops_dims(self, args: Sequence[Any]) -> bool:
        return self.reduces and not self.argument(args, "keepdim")

    def decompose(self, *args: Any) -> Any:
        call = self.analyse(args)
        results = self._run(args, call)
        if call.dims is None and not is_tracing():  # the body may not have used every operand
            results = tuple(
                [
                    x if x._impl.shape == call.shape else x.expand(call.shape).clone()
                    for x in results
                ]
            )
        elif self._drops_dims(args):
            results = tuple([result.squeeze(call.dims) for result in results])
        return results[0] if len(results) == 1 else results

    # Tracing it

    def _lowered(self, args: Sequence[Any], call: Call, extras: frozenset[str]) -> lowering.Lowered:
        signature: list[Any] = []
        for parameter, value in zip(self.op.schema.arguments, args, strict=True):
            if isinstance(value, Tensor):
                shape = (2, 3) if varies_along_row(value._impl.shape, *call[2:]) else (2, 1)
                value = _Operand(value._impl.dtype, shape)
            elif parameter.name == self.along:
                value = (1,)
            elif dtype := self._scalar_dtype(parameter, value, call.common):
                value = _Operand(dtype, ())
            signature.append(value)
        unrounded, default = self._unrounded(args, call.common), dtypes.get_default_dtype()
        try:
            return _trace(
                self, tuple(signature), call.common, unrounded, call.device, extras, default
            )
        except NotImplementedError:
            if not call.common.is_complex:
                raise
        raise NotImplementedError(f"{self.op.name}: not implemented for {call.common}")

    def form(self, args: Sequence[Any], extras: frozenset[str]) -> tuple[Call, Form]:
        """``extras`` are the optional primitives that the kernel may use."""
        shape, dims = self._space(args)
        key: list[Any] = [self, extras, dtypes.get_default_dtype()]
        for parameter, value in zip(self.op.schema.arguments, args, strict=True):
            if isinstance(value, Tensor):
                impl = value._impl
                varies = dims is None or varies_along_row(impl.shape, shape, dims)
                key += impl.dtype, impl.device, not impl.shape, varies
            elif parameter.type == "Tensor" or parameter.type in DYNAMIC:
                key += value.__class__, value is parameter.default
            elif parameter.name != self.along:
                key.append(value)
        if (form := _forms.get(tuple(key))) is None:
            if len(_forms) >= _FORM_LIMIT:
                _forms.clear()
            form = _forms[tuple(key)] = self._new_form(args, extras)
        return Call(form.common, form.device, shape, dims), form

    def _new_form(self, args: Sequence[Any], extras: frozenset[str]) -> Form:
        call, schema = self.analyse(args), self.op.schema
        lowered = self._lowered(args, call, extras)
        inputs = tuple([schema.positions[each] for each in lowered.inputs])
        scalars = tuple([schema.positions.get(each) for each in lowered.scalars])
        results = schema.written or (None,) * len(lowered.results)
        wiring = binding.Wiring(len(args), results, inputs, scalars)

        def explain(status: int, *args: Any) -> Exception:
            kind, message = lowered.errors[(status & -status).bit_length() - 1]
            return kind(f"{schema.name}: {message}")

        return Form(call.common, call.device, lowered, wiring, explain)

    def results(
        self, args: Sequence[Any], call: Call, lowered: lowering.Lowered
    ) -> list[TensorImpl]:
        """The results' descriptions, with any reduced dimensions kept."""
        arrays = lowered.results
        if call.dims is None:
            order = iteration.result_order(call.shape, [x._impl for x in tensors_in(args)])
            return [TensorImpl.dense(call.shape, a.dtype, call.device, order) for a in arrays]
        row = tuple([1 if dim in call.dims else size for dim, size in enumerate(call.shape)])
        return [
            TensorImpl.dense(call.shape if a.swept else row, a.dtype, call.device) for a in arrays
        ]

    def returned(
        self, args: Sequence[Any], call: Call, results: list[TensorImpl]
    ) -> list[TensorImpl]:
        if not self._drops_dims(args):
            return results
        shape = tuple([size for dim, size in enumerate(call.shape) if dim not in (call.dims or ())])
        return [TensorImpl.dense(shape, result.dtype, call.device) for result in results]

    def describe(self, *args: Any) -> Any:
        call, form = self.form(args, frozenset())
        results = self.results(args, call, form.lowered)
        returned = self.returned(args, call, results)
        return returned[0] if len(returned) == 1 else tuple(returned)

    # Planning it

    def check_targets(self, args: Sequence[Any], call: Call) -> None:
        """Check that the arguments that are written can take the results."""
        natural = TensorImpl.dense(call.shape, self._natural(call), call.device)
        for position in self.op.schema.written:
            check_storable(self.op.name, natural, args[position]._impl)
            iteration.check_distinct_elements(self.op.name, args[position]._impl)

    def plan(self, backend: Backend, args: tuple[Any, ...]) -> Plan:
        compute = self._plan(backend, args)
        if self.guard is None or (check := self.guard(*args)) is None:
            return compute

        def run(*args: Any) -> Any:
            check(*args)
            return compute(*args)

        return run

    def _plan(self, backend: Backend, args: tuple[Any, ...]) -> Plan:
        call, form = self.form(args, getattr(backend.renderer, "extras", frozenset()))
        if written := self.op.schema.written:
            results = [args[position]._impl for position in written]
            self.check_targets(args, call)
        else:
            results = self.results(args, call, form.lowered)
        for result in results:  # before a renderer meets it
            backend.require(result.dtype)
        returned = [] if written else self.returned(args, call, results)
        if backend.renderer is None:
            return below_layers(self._unfused(call, results, returned))
        launch: Launch = binding.nothing
        if results[0].numel or any(result.numel for result in results):
            kernel = form.lowered.kernel
            operands = results + [args[position]._impl for position in form.wiring.inputs]
            arrays = form.lowered.arrays(operands)
            geometry = iteration.geometry_of(call.shape, call.dims, arrays, kernel.positions)
            launch = splitting.render(backend.renderer, kernel, geometry, call.device)
            launch = form.lowered.adapted(launch)
        length = math.prod([call.shape[dim] for dim in call.dims]) if call.dims else 1
        return binding.bind(self.op, launch, form.wiring, returned, (length,), form.explain)

    def _natural(self, call: Call) -> dtypes.dtype:
        """The dtype that an in-place form must be able to store."""
        return dtypes.bool_ if self.promotion in (rules.COMPARE, rules.NONE) else call.common

    def _unfused(self, call: Call, results: list[TensorImpl], returned: list[TensorImpl]) -> Plan:
        """Run the body, and give its results the layout that the kernel's would have."""
        name, written, copy = self.op.name, self.op.schema.written, operators["prims.copy_"]

        def run_in_place(*args: Any) -> Any:
            targets = [args[position] for position in written]
            for target in targets:
                for read in tensors_in(args):
                    iteration.separate(name, target, read)
            for target, value in zip(targets, self._run(args, call), strict=True):
                value = iteration.separate(name, target, _convert(value, target._impl.dtype))
                copy(target, value)
            return targets[0] if len(targets) == 1 else tuple(targets)

        def run(*args: Any) -> Any:
            taken, tensors = [tensor._storage for tensor in tensors_in(args)], []
            for value, want, final in zip(self._run(args, call), results, returned, strict=True):
                have = value._impl
                fits = have.shape == want.shape and have.strides == want.strides
                if not fits or any(value._storage is each for each in taken):
                    value = copy(allocator(want)(), value)
                taken.append(value._storage)
                tensors.append(assemble(final, value._storage, value._offset))
            return tensors[0] if len(tensors) == 1 else tuple(tensors)

        return run_in_place if written else run


def _convert(tensor: Tensor, dtype: dtypes.dtype) -> Tensor:
    return tensor if tensor._impl.dtype is dtype else tensor._convert(dtype)


def varies_along_row(shape: Shape, whole: Shape, dims: Shape | None) -> bool:
    if dims is None or shape == whole or all(whole[dim] == 1 for dim in dims):
        return True
    added = len(whole) - len(shape)
    return any(dim >= added and shape[dim - added] != 1 for dim in dims)


@functools.lru_cache(maxsize=4096)
def _trace(
    loop: Loop,
    signature: tuple[Any, ...],
    common: dtypes.dtype,
    unrounded: frozenset[str],
    where: device,
    extras: frozenset[str],
    default_dtype: dtypes.dtype,  # the body may depend on it through promotion
) -> lowering.Lowered:
    schema = loop.op.schema
    values = dict(zip(schema.positions, signature, strict=True))
    operands = {name: value for name, value in values.items() if isinstance(value, _Operand)}

    def run(**symbols: Tensor) -> tuple[Tensor, ...]:
        results = list(loop._evaluate(values | symbols, common, unrounded))
        for slot, position in enumerate(schema.written):
            results[slot] = _convert(results[slot], signature[position].dtype)
        return tuple(results)

    def keeps(op: Operator) -> bool:
        return op.schema.namespace == "prims" and op.name in extras | _ALWAYS_LOWERED

    inputs = {name: TensorImpl.dense(x.shape, x.dtype, where) for name, x in operands.items()}
    scalars = [name for name, operand in operands.items() if not operand.shape]
    return pairs.lower(run, inputs, keeps, scalars, has_rows=loop.along is not None)
