"""Sharing CPU memory with other libraries by DLPack. NumPy makes and takes the capsules."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from rushlight.ops._declare import function
from rushlight.tensors import dtypes, host
from rushlight.tensors.tensor import Tensor, method

_CPU = (1, 0)  # DLPack's device type and index
_UINT, _BFLOAT = 1, 4  # its type codes
# Where the type code lies in each kind of capsule.
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}

_is_valid = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _type_code(capsule: Any) -> ctypes.c_uint8:
    """NumPy has no bfloat16, so it passes through as uint16, and the code is rewritten."""
    for name, offset in _CODE_OFFSETS.items():
        if _is_valid(capsule, name):
            return ctypes.c_uint8.from_address(_pointer(capsule, name) + offset)
    raise RuntimeError(
        "from_dlpack: expected an object with __dlpack__, or a capsule that is unused"
    )


@method
def __dlpack_device__(self: Tensor) -> tuple[int, int]:
    if not self.is_cpu:
        raise BufferError(f"a tensor on {self.device} cannot be shared by DLPack; call cpu() first")
    return _CPU


@method
def __dlpack__(self: Tensor, *, stream: Any = None, **options: Any) -> Any:
    """A capsule over this tensor's memory. The options are those of the array API standard."""
    __dlpack_device__(self)
    if self.requires_grad:
        raise BufferError("a tensor that requires grad cannot be shared by DLPack; detach() it")
    if stream not in (None, -1):
        raise BufferError(f"a CPU tensor has no stream, but {stream} was given")
    array = host.to_array(self)
    if self.dtype is not dtypes.bfloat16:
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _type_code(capsule).value = _BFLOAT
    return capsule


class _Exported:
    """Offers NumPy a capsule that exists already."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU


class _Writable:
    """NumPy takes a capsule of the first DLPack for read-only, since that could not say."""

    def __init__(self, array: Any) -> None:
        self._array = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, False)}


@function
def from_dlpack(ext_tensor: Any, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor over the CPU memory of a DLPack capsule, or of an object that gives one.

    It is copied if ``copy`` is true, or if ``device`` is another and ``copy`` allows it.
    """
    capsule = ext_tensor
    if hasattr(ext_tensor, "__dlpack__"):
        try:
            capsule = ext_tensor.__dlpack__(max_version=(1, 0))
        except TypeError:  # it knows only the first DLPack
            capsule = ext_tensor.__dlpack__()
    code, is_versioned = _type_code(capsule), _is_valid(capsule, b"dltensor_versioned")
    if is_bfloat := code.value == _BFLOAT:
        code.value = _UINT
    array = np.from_dlpack(_Exported(capsule))
    if not is_versioned:
        array = np.asarray(_Writable(array))
    shared = host.from_numpy(array.view(dtypes.bfloat16._numpy) if is_bfloat else array)
    result = shared.to(device, copy=bool(copy))
    if copy is False and result is not shared:
        raise ValueError(f"from_dlpack: moving to {device} needs a copy, but copy is False")
    return result
