"""The last two steps of dispatch: choosing the device, and finding its kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from rushlight.dispatch.keys import BACKEND_SELECT, DEVICE, DispatchKey, DispatchKeySet, Plan
from rushlight.dispatch.operator import Operator, map_tensors, redispatch, tensors_in
from rushlight.dispatch.state import below_layers
from rushlight.tensors import dtypes
from rushlight.tensors.devices import CPU, device
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.runtime import DeviceType, device_types
from rushlight.tensors.tensor import Tensor, allocator

#: A device's planner for one operator: from example arguments to a plan, or to None to decline.
KernelPlanner = Callable[[Operator, tuple[Any, ...]], Plan | None]

#: In an operator's ``library_kernels``, the entries for every device with data, and without.
ANY_DEVICE, FAKE = "any device", "fake"
library_fallbacks: dict[str, KernelPlanner] = {}
_unambiguous: set[DispatchKeySet] = set()  # the keys of each type that is only one device


class OmittedOperatorError(NotImplementedError):
    """A call needs a library operator that the device does not have."""


@dataclass(eq=False)
class Backend(DeviceType):
    """A loaded plugin with all that it registered."""

    kernels: dict[str, KernelPlanner] = field(default_factory=dict)
    decompositions: dict[str, Plan] = field(default_factory=dict)
    renderer: Any = None
    fallback: KernelPlanner | None = None

    def __post_init__(self) -> None:
        self.key = DispatchKey(self.name, DEVICE)
        self.key.planner = self._plan
        self.keys = frozenset({self.key})
        self.dtypes |= {each for each in dtypes.COMPLEX if each.to_real() in self.dtypes}
        if not self.runtime.indexed:
            _unambiguous.add(self.keys)

    def sources(
        self, op: Operator, args: tuple[Any, ...] = ()
    ) -> Iterator[tuple[str, KernelPlanner]]:
        """The ways to run an operator here, with descriptions, in the order that they are tried."""
        if library := op.library_kernels:
            shared = library.get(ANY_DEVICE if self.runtime.holds_data else FAKE)
            if planner := library.get(self.name) or shared:
                yield "a library's kernel", planner
        planner, parts = (
            self.kernels.get(op.qualified_name),
            self.decompositions.get(op.qualified_name),
        )
        if (op.complex or planner or parts) and not op.is_library and complex_dtype_in(args):
            if op.complex:
                yield "the rule for complex numbers", _decompose_complex
            if op.decomposition or op.generic:  # a device gets them only if the core has no way
                planner = parts = None
        if planner:
            yield "its own kernel", self._guarded(op, planner)
        if parts:
            yield "its own decomposition", lambda op, args: _decompose(op, args, parts)
        if op.generic:
            yield "the core's plan", self._generic
        if op.decomposition:
            yield "the decomposition", _decompose
        if planner := library_fallbacks.get(self.name):
            yield "a library's fallback", self._guarded(op, planner)
        if self.fallback:
            yield "its fallback", self._guarded(op, self.fallback)

    def replaces(self, op: Operator) -> bool:
        """Whether a kernel or a decomposition from outside the core is tried first."""
        name = op.qualified_name
        return bool(op.library_kernels) or name in self.kernels or name in self.decompositions

    def _plan(self, op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
        if op.on_empty is not None and not all(x._impl.numel for x in tensors_in(args)):
            return below_layers(op.on_empty)
        for _, planner in self.sources(op, args):
            if (plan := planner(op, args)) is not None:
                return plan
        if op.is_library:
            assert op.shape_rule is not None
            op.shape_rule(*args)
            raise OmittedOperatorError(
                f"{op.qualified_name}: the {self.name} device has no kernel for this library "
                f"operator on {tensors_in(args)[0]._impl}. Move the tensors with .cpu(); or, in "
                "the device's plugin, register a kernel or call registry.cpu_fallback()"
            )
        others = [
            name for name, other in device_types.items() if op.qualified_name in _kernels(other)
        ]
        raise NotImplementedError(
            f"{op.qualified_name}: the {self.name} device has no kernel for this operator and "
            f"these arguments, and no fallback. It registered {len(self.kernels)} kernels and "
            f"{'a' if self.renderer else 'no'} renderer; the operator has kernels for: "
            f"{', '.join([*others, *op.library_kernels]) or 'no loaded device'}"
        )

    def _generic(self, op: Operator, args: tuple[Any, ...]) -> Plan | None:
        return None if op.generic is None else op.generic(self, args)

    def _guarded(self, op: Operator, planner: KernelPlanner) -> KernelPlanner:
        """The planner, with the operator's precondition checked before its kernel runs."""
        if op.precondition is None or not self.runtime.holds_data:
            return planner

        def guard(op: Operator, args: tuple[Any, ...]) -> Plan | None:
            plan = planner(op, args)
            if plan is None or op.precondition is None:
                return plan
            check = below_layers(op.precondition)

            def run(*args: Any) -> Any:
                check(*args)
                return plan(*args)

            return run

        return guard


def _decompose(op: Operator, args: tuple[Any, ...], parts: Plan | None = None) -> Plan | None:
    if op.shape_rule is not None and (parts or not op.staging):
        op.shape_rule(*args)  # the decomposition leaves the checks to it
    return below_layers(parts or op.parts(args))


def _decompose_complex(op: Operator, args: tuple[Any, ...]) -> Plan | None:
    assert op.complex is not None
    return below_layers(op.complex) if op.loop else _decompose(op, args, op.complex)


def complex_dtype_in(args: tuple[Any, ...]) -> dtypes.dtype | None:
    """The first complex dtype that an argument has or names."""
    for value in args:
        if isinstance(value, Tensor):
            value = value._impl.dtype
        elif value.__class__ is tuple and value and value[0].__class__ is not int:
            value = complex_dtype_in(value)
        elif value.__class__ is complex:
            value = dtypes.of_python_type(complex)
        if value.__class__ is dtypes.dtype and value.is_complex:
            return value
    return None


def _kernels(loaded: DeviceType) -> dict[str, KernelPlanner]:
    return loaded.kernels if isinstance(loaded, Backend) else {}


def structured(
    op: Operator, args: tuple[Any, ...], fill: Callable[..., Any], described: Any = None
) -> Plan:
    """A plan in which the core allocates the results and ``fill(*results, *args)`` computes them.

    An operator that writes into an argument, or has no shape rule, is ``fill`` alone.
    ``described`` is what the shape rule gives, if that is known already.
    """
    if op.shape_rule is None:
        return fill
    described = described or op.shape_rule(*args)
    if op.schema.written:
        destination = op.schema.written[0]

        def run_in_place(*args: Any) -> Any:
            if args[destination]._impl.numel:
                fill(*args)
            return args[destination]

        return run_in_place
    if isinstance(described, TensorImpl):
        make = allocator(described)
        if not described.numel:
            return lambda *args: make()

        def run_single(*args: Any) -> Tensor:
            result = make()
            fill(result, *args)
            return result

        return run_single
    makers = [allocator(impl) for impl in described]

    def run(*args: Any) -> tuple[Tensor, ...]:
        results = tuple([make() for make in makers])
        fill(*results, *args)
        return results

    return run


def device_of(op: Operator, args: tuple[Any, ...]) -> device:
    """Where a call runs: on the device that it names, or else where its tensors are."""
    position = op.schema.positions.get("device")
    if position is not None and isinstance(named := args[position], device):
        return named
    impls = [tensor._impl for tensor in tensors_in(args)]
    if op.crosses_devices:
        return impls[0].device
    for impl in impls:
        if impl.device is not impls[0].device:
            return _device_of_mixed(op, args, impls)
    return impls[0].device if impls else CPU


def _device_of_mixed(op: Operator, args: tuple[Any, ...], impls: list[TensorImpl]) -> device:
    found = list(dict.fromkeys([impl.device for impl in impls]))
    if op.takes_host_scalars:
        fixed = [args[position]._impl for position in op.schema.written]
        fixed += [impl for impl in impls if impl.shape or impl.device is not CPU]
        found = list(dict.fromkeys([impl.device for impl in fixed]))
    if len(found) > 1:
        raise RuntimeError(
            f"{op.name}: expected all tensors to be on the same device, but got {found[0]} and "
            f"{found[1]}; move one with .to()"
        )
    return found[0]


def _moved(scalar: Tensor, target: device) -> Tensor:
    dtype = scalar.dtype
    if dtype not in device_types[target._type].dtypes:
        narrow = {dtypes.Category.FLOAT: dtypes.float32, dtypes.Category.COMPLEX: dtypes.complex64}
        dtype = narrow.get(dtype._category, dtypes.int64)
    return scalar.to(target, dtype)


BACKEND_SELECT.falls_through = lambda op, keys: (
    keys in _unambiguous and "device" not in op.schema.positions
)


@BACKEND_SELECT.handler
def _select_backend(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    chosen = device_of(op, args)
    below = device_types[chosen._type].keys
    takes_scalars = op.takes_host_scalars and chosen is not CPU
    if not takes_scalars or all(t._impl.device is chosen for t in tensors_in(args)):
        return redispatch(op, below, args)

    def moved(*args: Any) -> Any:
        return op.apply(map_tensors(lambda tensor: _moved(tensor, chosen), args))

    return below_layers(moved)
