"""The CPU fallback: running on the host the primitives that a device has no kernel for."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from rushlight.dispatch.backend import Backend, device_of, structured
from rushlight.dispatch.keys import Plan
from rushlight.dispatch.operator import Operator, map_tensors, tensors_in
from rushlight.dispatch.state import below_layers
from rushlight.dispatch.warning import warn
from rushlight.tensors import host
from rushlight.tensors.devices import CPU, device
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.runtime import device_types
from rushlight.tensors.storage import Storage, borrow
from rushlight.tensors.tensor import Tensor, allocator, assemble


class FallbackWarning(UserWarning):
    """An operator ran on the CPU, at the cost of copying its tensors there and back."""


class _Mirror:
    """CPU copies of a call's memory. Tensors that share a storage share its copy."""

    def __init__(self, tensors: list[Tensor]) -> None:
        extents: dict[Storage, tuple[int, int]] = {}
        for tensor in tensors:
            if tensor.numel():
                start, stop = _extent(tensor)
                first, last = extents.get(tensor._storage, (start, stop))
                extents[tensor._storage] = min(first, start), max(last, stop)
        self._copies = {}
        for storage, (start, stop) in extents.items():
            start -= start % 16  # so that every dtype's offset stays whole
            data = np.empty(stop - start, np.uint8)
            device_types[storage.device.type].runtime.download(storage.buffer, start, data)
            self._copies[storage] = start, data, borrow(data.data)

    def of(self, tensor: Tensor) -> Tensor:
        impl = tensor._impl
        twin = TensorImpl.of(impl.shape, impl.strides, impl.dtype, CPU, device_types["cpu"].keys)
        if not impl.numel:
            return allocator(twin)()
        start, _, storage = self._copies[tensor._storage]
        return assemble(twin, storage, tensor._offset - start // impl.dtype.itemsize)

    def write_back(self, tensor: Tensor) -> None:
        if tensor.numel():
            (start, stop), (origin, data, _) = _extent(tensor), self._copies[tensor._storage]
            runtime = device_types[tensor.device.type].runtime
            runtime.upload(tensor._storage.buffer, start, data[start - origin : stop - origin])


def _extent(tensor: Tensor) -> tuple[int, int]:
    return tensor._offset * tensor.itemsize, (tensor._offset + tensor._impl.span) * tensor.itemsize


class CpuFallback:
    """A device's planner of last resort. ``counts`` has the calls that it ran, by operator."""

    def __init__(self, backend: Backend) -> None:
        self._name = backend.name
        self.counts: Counter[str] = Counter()
        self._warned: set[Operator] = set()

    def __call__(self, op: Operator, args: tuple[Any, ...]) -> Plan:
        arity, where = len(args), device_of(op, args)

        def run(*given: Any) -> Any:
            self._note(op)
            results, args = given[: len(given) - arity], given[len(given) - arity :]
            mirror = _Mirror(tensors_in(given))
            on_cpu = map_tensors(
                mirror.of, tuple([CPU if isinstance(x, device) else x for x in args])
            )
            returned = op.apply(on_cpu)
            for result, value in zip(results, tensors_in((returned,)), strict=False):
                mirror.of(result).copy_(value)
            for tensor in tensors_in([*results, *[args[at] for at in op.schema.written]]):
                mirror.write_back(tensor)
            if op.shape_rule is not None:
                return None
            same = {id(x): y for x, y in zip(tensors_in(on_cpu), tensors_in(args), strict=True)}
            return map_tensors(
                lambda x: same[id(x)] if id(x) in same else host.from_array(x.numpy(), where),
                returned,
            )

        return structured(op, args, below_layers(run))

    def _note(self, op: Operator) -> None:
        self.counts[op.qualified_name] += 1
        if op not in self._warned:
            self._warned.add(op)
            message = (
                f"{op.qualified_name} has no kernel on the {self._name} device, and runs on the CPU"
            )
            warn(message, FallbackWarning)


def fallback_counts(device_type: str) -> dict[str, int]:
    """How many calls of each operator the CPU fallback has run for a device, most first."""
    backend = device_types[device_type]
    fallback = backend.fallback if isinstance(backend, Backend) else None
    return dict(fallback.counts.most_common()) if isinstance(fallback, CpuFallback) else {}
