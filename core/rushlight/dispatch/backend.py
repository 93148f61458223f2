"""The last two steps of dispatch: choosing the device, and finding its kernel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rushlight.dispatch.keys import BACKEND_SELECT, DEVICE, DispatchKey, DispatchKeySet, Plan
from rushlight.dispatch.operator import Operator, map_tensors, redispatch, tensors_in
from rushlight.dispatch.state import below_layers
from rushlight.tensors.devices import CPU, device
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.runtime import DeviceType, device_types
from rushlight.tensors.tensor import Tensor, allocator

#: A device's planner for one operator: from example arguments to a plan, or to None to decline.
KernelPlanner = Callable[[Operator, tuple[Any, ...]], Plan | None]


@dataclass(eq=False)
class Backend(DeviceType):
    """A loaded plugin with all that it registered."""

    kernels: dict[Operator, KernelPlanner] = field(default_factory=dict)
    renderer: Any = None
    fallback: KernelPlanner | None = None

    def __post_init__(self) -> None:
        self.key = DispatchKey(self.name, DEVICE)
        self.key.planner = self._plan
        self.keys = frozenset({self.key})

    def _plan(self, op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
        plan = None
        if op in self.kernels:
            plan = self._guarded(op, self.kernels[op](op, args))
        if plan is None and op.generic is not None:
            plan = op.generic(self, args)
        if plan is None and op.decomposition is not None:
            if op.shape_rule is not None:
                op.shape_rule(*args)  # the decomposition leaves the checks to it
            plan = below_layers(op.decomposition)
        if plan is None and self.fallback is not None:
            plan = self._guarded(op, self.fallback(op, args))
        if plan is None:
            others = [name for name, other in device_types.items() if op in _kernels(other)]
            raise NotImplementedError(
                f"{op}: the {self.name} device has no kernel for this operator and these "
                f"arguments, and no fallback. It registered {len(self.kernels)} kernels and "
                f"{'a' if self.renderer else 'no'} renderer; loaded devices with a kernel for "
                f"it: {', '.join(others) or 'none'}"
            )
        return plan

    def _guarded(self, op: Operator, plan: Plan | None) -> Plan | None:
        if plan is None or op.precondition is None or not self.runtime.holds_data:
            return plan
        check = below_layers(op.precondition)

        def run(*args: Any) -> Any:
            check(*args)
            return plan(*args)

        return run


def _kernels(loaded: DeviceType) -> dict[Operator, KernelPlanner]:
    return loaded.kernels if isinstance(loaded, Backend) else {}


def structured(op: Operator, args: tuple[Any, ...], fill: Callable[..., Any]) -> Plan:
    """A plan in which the core allocates the results and ``fill(*results, *args)`` computes them.

    An operator that writes into an argument, or has no shape rule, is ``fill`` alone.
    """
    if op.shape_rule is None:
        return fill
    described = op.shape_rule(*args)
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
    found = list(dict.fromkeys([impl.device for impl in impls]))
    if len(found) > 1 and op.takes_host_scalars:
        fixed = [args[position]._impl for position in op.schema.written]
        fixed += [impl for impl in impls if impl.shape or impl.device is not CPU]
        found = list(dict.fromkeys([impl.device for impl in fixed]))
    if len(found) > 1:
        raise RuntimeError(
            f"{op.name}: expected all tensors to be on the same device, but got {found[0]} and "
            f"{found[1]}; move one with .to()"
        )
    return found[0] if found else CPU


@BACKEND_SELECT.handler
def _select_backend(op: Operator, keys: DispatchKeySet, args: tuple[Any, ...]) -> Plan:
    chosen = device_of(op, args)
    below = device_types[chosen._type].keys
    if not op.takes_host_scalars or all(t._impl.device is chosen for t in tensors_in(args)):
        return redispatch(op, below, args)

    def moved(*args: Any) -> Any:
        return op.apply(map_tensors(lambda tensor: tensor.to(chosen), args))

    return below_layers(moved)
