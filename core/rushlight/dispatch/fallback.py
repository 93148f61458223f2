"""The CPU fallback: running on the host the primitives that a device has no kernel for."""

from __future__ import annotations

import warnings
from collections import Counter
from typing import Any

import numpy as np

from rushlight.dispatch.backend import Backend, structured
from rushlight.dispatch.keys import Plan
from rushlight.dispatch.operator import Operator, map_tensors
from rushlight.dispatch.state import below_layers
from rushlight.tensors import host
from rushlight.tensors.devices import CPU, device
from rushlight.tensors.runtime import device_types
from rushlight.tensors.tensor import Tensor


class FallbackWarning(UserWarning):
    """An operator ran on the CPU, at the cost of copying its tensors there and back."""


def _mirror(tensor: Tensor) -> Tensor:
    """A CPU copy of all the memory that the tensor spans, seen with the same strides."""
    return host.from_numpy(host.to_array(tensor))


def _write_back(tensor: Tensor, mirror: Tensor) -> None:
    data = np.frombuffer(mirror._storage.buffer, np.uint8)
    runtime = device_types[tensor.device.type].runtime
    runtime.upload(tensor._storage.buffer, tensor._offset * tensor.itemsize, data)


class CpuFallback:
    """A device's planner of last resort. ``counts`` has the calls that it ran, by operator."""

    def __init__(self, backend: Backend) -> None:
        self._name = backend.name
        self.counts: Counter[str] = Counter()
        self._warned: set[Operator] = set()

    def __call__(self, op: Operator, args: tuple[Any, ...]) -> Plan:
        arity = len(args)

        def run(*given: Any) -> Any:
            self._note(op)
            results, args = given[: len(given) - arity], given[len(given) - arity :]
            mirrors = map_tensors(
                _mirror, tuple([CPU if isinstance(x, device) else x for x in args])
            )
            returned = op.apply(mirrors)
            for position in op.schema.written:
                _write_back(args[position], mirrors[position])
            if op.shape_rule is None:
                where = next(x.device for x in args if isinstance(x, Tensor))
                return map_tensors(lambda x: host.from_array(x.numpy(), where), returned)
            values = returned if isinstance(returned, tuple) else (returned,)
            for result, value in zip(results, values, strict=False):
                laid_out = value.new_empty_strided(result.shape, result.stride())
                _write_back(result, laid_out.copy_(value))
            return None

        return structured(op, args, below_layers(run))

    def _note(self, op: Operator) -> None:
        self.counts[op.qualified_name] += 1
        if op not in self._warned:
            self._warned.add(op)
            message = (
                f"{op.qualified_name} has no kernel on the {self._name} device, and runs on the CPU"
            )
            warnings.warn(message, FallbackWarning, stacklevel=2)


def fallback_counts(device_type: str) -> dict[str, int]:
    """How many calls of each operator the CPU fallback has run for a device, most first."""
    backend = device_types[device_type]
    fallback = backend.fallback if isinstance(backend, Backend) else None
    return dict(fallback.counts.most_common()) if isinstance(fallback, CpuFallback) else {}
