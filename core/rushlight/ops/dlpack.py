"""Sharing memory with other libraries by DLPack. NumPy makes and takes the capsules.

NumPy knows neither bfloat16 nor devices. So it is shown uint16, or a device's address as if it were
the host's, and those fields of the capsule are rewritten. Such an array's elements are never read.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from rushlight.ops import foreign
from rushlight.ops._declare import function
from rushlight.tensors import dtypes, host
from rushlight.tensors.runtime import device_types
from rushlight.tensors.tensor import Tensor, method

_CPU, _PINNED = 1, 3  # DLPack's device types for host memory
_UINT, _BFLOAT = 1, 4  # its type codes
_HEADER_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
_READ_ONLY = 1  # among the flags, which come just before a versioned capsule's header

_is_valid = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Header(ctypes.Structure):
    """How a ``DLTensor`` begins."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_index", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


def _header(capsule: Any) -> _Header:
    for name, offset in _HEADER_OFFSETS.items():
        if _is_valid(capsule, name):
            return _Header.from_address(_pointer(capsule, name) + offset)
    raise RuntimeError(
        "from_dlpack: expected an object with __dlpack__, or a capsule that is unused"
    )


class _Described:
    """Offers NumPy some memory, and keeps its owner."""

    def __init__(self, interface: dict[str, Any], owner: Any) -> None:
        self.__array_interface__, self.owner = interface, owner


class _Exported:
    """Offers NumPy a capsule that exists already."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU, 0


@method
def __dlpack_device__(self: Tensor) -> tuple[int, int]:
    kind = _CPU if self.is_cpu else device_types[self.device.type].runtime.dlpack_type
    if kind is None:
        raise BufferError(f"a tensor on {self.device} cannot be shared by DLPack; call cpu() first")
    return kind, self.device.index or 0


@method
def __dlpack__(
    self: Tensor,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """A capsule over this tensor's memory, which is ready for use on any stream."""
    place = __dlpack_device__(self)
    if self.requires_grad:
        raise BufferError("a tensor that requires grad cannot be shared by DLPack; detach() it")
    if self.is_cpu and stream not in (None, -1):
        raise BufferError(f"a CPU tensor has no stream, but {stream} was given")
    if dl_device is not None and tuple(dl_device) != place:
        if copy is False or dl_device[0] != _CPU:
            raise BufferError(f"a tensor on {self.device} cannot be shared with {dl_device}")
        return __dlpack__(self.cpu(), max_version=max_version)
    source = self.clone() if copy else self
    shown = np.dtype(np.uint16) if self.dtype is dtypes.bfloat16 else self.dtype._numpy
    if self.is_cpu or not self.numel():
        capsule = host.to_array(source).view(shown).__dlpack__(max_version=max_version)
    else:
        described = _Described(foreign.array_interface(source, shown), source._storage.buffer)
        capsule = np.asarray(described).__dlpack__(max_version=max_version)
    header = _header(capsule)
    header.device_type, header.device_index = place
    if self.dtype is dtypes.bfloat16:
        header.type_code = _BFLOAT
    return capsule


def _consume(capsule: Any) -> Tensor:
    header, is_versioned = _header(capsule), _is_valid(capsule, b"dltensor_versioned")
    name = None if header.device_type in (_CPU, _PINNED) else foreign.type_with(header.device_type)
    flags = ctypes.c_uint64.from_address(ctypes.addressof(header) - 8).value if is_versioned else 0
    if is_bfloat := header.type_code == _BFLOAT:
        header.type_code = _UINT
    header.device_type, header.device_index = _CPU, 0
    # Wrapped at once, out of the sight of debuggers and tracebacks, which would print its elements.
    held = _Described({}, np.from_dlpack(_Exported(capsule)))
    interface = held.__array_interface__ = held.owner.__array_interface__
    # NumPy takes a capsule of the first DLPack for read-only, and before 2.2.5 every capsule.
    address, is_read_only = interface["data"][0], bool(flags & _READ_ONLY)
    interface["data"] = address, is_read_only
    dtype = dtypes.bfloat16 if is_bfloat else host.dtype_of(np.empty(0, held.owner.dtype))
    if name is None:
        return host.from_numpy(np.asarray(held).view(dtype._numpy))
    if is_read_only:
        raise BufferError("from_dlpack: read-only device memory cannot be a tensor; pass a copy")
    return foreign.adopt(name, address, held.owner.shape, held.owner.strides, dtype, held)


@function
def from_dlpack(ext_tensor: Any, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor over the memory of a DLPack capsule, or of an object that gives one.

    It is copied if ``copy`` is true, or if ``device`` is another and ``copy`` allows it.
    """
    capsule = ext_tensor
    if hasattr(ext_tensor, "__dlpack__"):
        try:
            capsule = ext_tensor.__dlpack__(max_version=(1, 0))
        except TypeError:  # it knows only the first DLPack
            capsule = ext_tensor.__dlpack__()
    shared = _consume(capsule)
    result = shared.to(device, copy=bool(copy))
    if copy is False and result is not shared:
        raise ValueError(f"from_dlpack: moving to {device} needs a copy, but copy is False")
    return result
