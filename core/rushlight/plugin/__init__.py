"""All that the author of a device imports.

A plugin implements the two hooks of ``plugins_spec``: it describes itself with a ``DeviceInfo``,
and registers with a ``Registry`` a ``Renderer`` of the loop IR, kernels, a fallback, or any mix.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from plugins_spec import API_VERSION, hookimpl
from rushlight.dispatch.fallback import FallbackWarning, fallback_counts
from rushlight.dispatch.observing import describe_operator, trace_dispatch
from rushlight.dispatch.operator import find
from rushlight.dispatch.plugins import DeviceInfo, DeviceUnavailableError, Registry
from rushlight.loops.ir import EFFECTS, Array, Geometry, Kernel, Sweep, Value
from rushlight.loops.renderer import Launch, Pending, Renderer
from rushlight.plugin._cache import DiskCache
from rushlight.tensors import dtypes
from rushlight.tensors.collectives import Collectives
from rushlight.tensors.runtime import Runtime
from rushlight.tensors.streams import Event, Stream
from rushlight.tensors.strides import Shape, broadcast_strides, dense_strides
from rushlight.tensors.tensor import Tensor

__all__ = [
    "API_VERSION",
    "EFFECTS",
    "Array",
    "Collectives",
    "DeviceInfo",
    "DeviceUnavailableError",
    "DiskCache",
    "Event",
    "FallbackWarning",
    "Geometry",
    "Kernel",
    "Launch",
    "Pending",
    "Registry",
    "Renderer",
    "Runtime",
    "Stream",
    "Sweep",
    "Value",
    "broadcast_strides",
    "dense_strides",
    "describe_operator",
    "fallback_counts",
    "hookimpl",
    "memory",
    "numpy_dtype",
    "result_layout",
    "trace_dispatch",
]


def memory(tensor: Tensor) -> tuple[Any, int]:
    """The runtime's buffer behind a tensor, and the tensor's offset in it, in elements."""
    return tensor._storage.buffer, tensor._offset


def result_layout(name: str, *args: Any) -> tuple[Shape, Shape]:
    """The shape and strides of the first result that a planner's kernel will be given to fill."""
    rule = find(name).shape_rule
    if rule is None:
        raise TypeError(f"result_layout: {name} has no shape rule")
    described = rule(*args)
    first = described[0] if isinstance(described, tuple) else described
    return first.shape, first.strides


def numpy_dtype(dtype: dtypes.dtype) -> np.dtype[Any]:
    """NumPy's dtype with the same bits. That of bfloat16 comes from ``ml_dtypes``."""
    return dtype._numpy
