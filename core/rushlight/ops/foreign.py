"""Tensors over device memory that another library owns, and ``__cuda_array_interface__``."""

from __future__ import annotations

from typing import Any

import numpy as np

from rushlight.dispatch import plugins
from rushlight.tensors import devices, dtypes, host, strides
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.runtime import device_types
from rushlight.tensors.storage import BorrowedStorage
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor, allocator, assemble, extend

_CUDA = 2  # DLPack's number for the memory that the CUDA array interface describes


def type_with(dlpack_type: int) -> str:
    """The device type whose memory is of that kind."""
    causes = ""
    for name in dict.fromkeys([*device_types, *[point.name for point in plugins.entry_points()]]):
        try:
            if device_types[name].runtime.dlpack_type == dlpack_type:
                return name
        except plugins.DeviceUnavailableError as error:
            causes += f"; {error}"
    raise BufferError(f"no device can take memory of DLPack's device type {dlpack_type}{causes}")


def adopt(
    name: str, address: int, shape: Shape, steps: Shape, dtype: dtypes.dtype, owner: object
) -> Tensor:
    """A tensor over memory that lasts as long as ``owner``. The steps are in bytes."""
    loaded = device_types[name]
    if dtype not in loaded.dtypes:
        raise TypeError(f"the {name} device does not support {dtype}")
    if 0 in shape:
        return allocator(TensorImpl.dense(shape, dtype, devices.device(name, 0)))()
    if any(each < 0 or each % dtype.itemsize for each in (address, *steps)):
        raise BufferError(
            f"the address and the strides {steps} of an array must be non-negative multiples of "
            "its item size; pass a copy"
        )
    steps = tuple([step // dtype.itemsize for step in steps])
    storage = object.__new__(BorrowedStorage)
    storage._nbytes = strides.span(shape, steps) * dtype.itemsize
    storage.buffer, index = loaded.runtime.adopt(address, owner)
    storage.device = devices.device(name, index)
    loaded.runtime.synchronize(index)  # whichever stream the owner wrote it on
    return assemble(TensorImpl.of(shape, steps, dtype, storage.device, loaded.keys), storage)


def from_cuda_array(array: Any) -> Tensor:
    """A tensor over the memory of an object that has ``__cuda_array_interface__``."""
    described = array.__cuda_array_interface__
    (address, is_read_only), shape = described["data"], tuple(described["shape"])
    if is_read_only or described.get("mask") is not None:
        raise TypeError("a read-only or masked CUDA array cannot be a tensor; pass a copy")
    dtype = host.dtype_of(np.empty(0, described["typestr"]))
    dense = [stride * dtype.itemsize for stride in strides.dense_strides(shape)]
    steps = tuple(described.get("strides") or dense)
    return adopt(type_with(_CUDA), address, shape, steps, dtype, array)


def array_interface(tensor: Tensor, dtype: np.dtype[Any]) -> dict[str, Any]:
    """How both array interfaces describe a tensor's memory, once all work on it has run."""
    device_types[tensor.device.type].runtime.synchronize(tensor.device.index or 0)
    return {
        "version": 3,
        "shape": tensor._impl.shape,
        "strides": tuple([stride * tensor.itemsize for stride in tensor._impl.strides]),
        "typestr": dtype.str,
        "data": (tensor.data_ptr() if tensor.numel() else 0, False),
    }


def _cuda_array_interface(self: Tensor) -> dict[str, Any]:
    if device_types[self.device.type].runtime.dlpack_type != _CUDA:
        raise AttributeError(f"a tensor on {self.device} has no __cuda_array_interface__")
    if self.requires_grad:
        raise RuntimeError("a tensor that requires grad cannot be shared; detach() it")
    return array_interface(self, self.dtype._numpy)


extend("__cuda_array_interface__", property(_cuda_array_interface))
