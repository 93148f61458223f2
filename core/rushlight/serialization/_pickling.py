"""Pickling an object as PyTorch would, with the bytes of its storages left for later."""

from __future__ import annotations

import io
import os
import pickle
import types
from collections import OrderedDict
from typing import Any

from rushlight import _utils
from rushlight.autograd._node import attributes
from rushlight.nn.modules._members import Members
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.ops._sparse import is_sparse, package
from rushlight.ops.copying import is_wrapper, own_slots
from rushlight.serialization import _names
from rushlight.storage import _TYPES, TypedStorage
from rushlight.tensors import dtypes, quantizers, strides
from rushlight.tensors.storage import Storage
from rushlight.tensors.tensor import Tensor, settle

#: The storages in the order of their keys, each with its key and the dtype that it is saved as.
Records = dict[Storage, tuple[str, dtypes.dtype]]

_PLAIN = frozenset({int, float, str, bool, tuple, list, dict, type(None)})


def _no_hooks() -> OrderedDict[int, Any]:
    """The format has a place for a tensor's hooks, which is always empty."""
    return OrderedDict()


def _state_of(tensor: Tensor) -> Any:
    if type(tensor).__getstate__ is not object.__getstate__:
        return tensor.__getstate__()
    return (attributes(tensor), own) if (own := own_slots(tensor)) else attributes(tensor)


class _Saving:
    """What is added to the Pickler of any pickle module.

    A pickler imports each global that it writes, and must not import PyTorch. So it is given a
    random integer as the global's persistent id, whose bytes are replaced afterwards. They are as
    many as those that replace them, which keeps the lengths of frames right.
    """

    def begin(self, protocol: int, id_suffix: tuple[Any, ...]) -> None:
        self.records: Records = {}
        self.stand_ins: dict[_names.Name, int] = {}
        self._protocol, self._id_suffix = protocol, id_suffix

    def persistent_id(self, obj: Any) -> Any:
        if type(obj) in _PLAIN:
            return None
        if isinstance(obj, (Storage, TypedStorage)):
            return self._storage_id(obj)
        if (name := _names.in_file(obj)) is None:
            return None
        if name not in self.stand_ins:
            digits = b"\x01" + os.urandom(len("".join(name).encode()) - 1)
            self.stand_ins[name] = int.from_bytes(digits, "big")
        return self.stand_ins[name]

    def with_names(self, data: bytes) -> bytes:
        for (module, name), number in self.stand_ins.items():
            digits = pickle.encode_long(number)
            stand_in = pickle.LONG1 + bytes([len(digits)]) + digits + pickle.BINPERSID
            data = data.replace(stand_in, pickle.GLOBAL + f"{module}\n{name}\n".encode())
        return data

    def _record(self, storage: Storage, dtype: dtypes.dtype) -> tuple[str, dtypes.dtype]:
        """The first use of a storage decides its dtype in the file."""
        if dtype not in _TYPES or storage.nbytes() % dtype.itemsize:
            dtype = dtypes.uint8
        return self.records.setdefault(storage, (str(len(self.records)), dtype))

    def _storage_id(self, given: Storage | TypedStorage) -> tuple[Any, ...]:
        storage = given.untyped()
        key, dtype = self._record(storage, getattr(given, "dtype", dtypes.uint8))
        if isinstance(given, TypedStorage) and given.dtype is not dtype:
            raise RuntimeError(f"save: a storage of {given.dtype} would come back as {dtype}")
        count = storage.nbytes() // dtype.itemsize
        return "storage", _TYPES[dtype], key, str(storage.device), count, *self._id_suffix

    def reducer_override(self, obj: Any) -> Any:
        if issubclass(type(obj), Tensor):
            settle(obj)  # a deferred tensor is of a private class until then
        kind: Any = type(obj)
        if issubclass(kind, Tensor) and kind.__reduce_ex__ is vars(Tensor)["__reduce_ex__"]:
            return self._reduce_tensor(obj)
        if isinstance(obj, Module):
            return _reduce_module(obj, self._protocol)
        if kind is strides.Size:
            return strides.Size, (tuple(obj),)
        if kind is strides.layout:
            return _utils._get_layout, (str(obj),)
        if kind is types.FunctionType and getattr(Tensor, name := obj.__name__, None) is obj:
            return getattr, (Tensor, name)
        inherited = getattr(super(), "reducer_override", None)
        return NotImplemented if inherited is None else inherited(obj)

    def _reduce_tensor(self, tensor: Tensor) -> tuple[Any, ...]:
        state = _state_of(tensor)
        if issubclass(type(tensor), Parameter):
            common = tensor.data, tensor.requires_grad, _no_hooks()
            if state:
                return _utils._rebuild_parameter_with_state, (*common, state)
            return _utils._rebuild_parameter, common
        rebuild, args = self._reduce_values(tensor)
        if type(tensor) is Tensor and not state:
            return rebuild, args
        return _utils._rebuild_from_type_v2, (rebuild, type(tensor), args, state)

    def _reduce_values(self, tensor: Tensor) -> tuple[Any, tuple[Any, ...]]:
        impl, offset, wants_grad = tensor._impl, tensor._offset, tensor.requires_grad
        described = impl.dtype, impl.shape, impl.strides
        if is_sparse(tensor):
            return _utils._rebuild_sparse_tensor, (
                tensor.layout,
                package()._exchange.packed(tensor),
            )
        if is_wrapper(tensor):
            place = offset, tensor.layout, impl.device
            return _utils._rebuild_wrapper_subclass, (type(tensor), *described, *place, wants_grad)
        if tensor.is_quantized:
            return _utils._rebuild_qtensor, _quantized_parts(tensor)
        if tensor.is_meta:
            return _utils._rebuild_meta_tensor_no_storage, (*described, wants_grad)
        storage = tensor.untyped_storage()
        args = storage, offset, impl.shape, impl.strides, wants_grad, _no_hooks()
        if self._record(storage, impl.dtype)[1] is impl.dtype:
            return _utils._rebuild_tensor_v2, args
        return _utils._rebuild_tensor_v3, (*args, impl.dtype)


def _quantized_parts(tensor: Tensor) -> tuple[Any, ...]:
    scale, zero_point, axis = tensor._storage.quantizer
    described: tuple[Any, ...] = quantizers.per_channel_affine, scale, zero_point, axis
    if axis is None:
        described = quantizers.per_tensor_affine, scale, zero_point
    place = tensor._offset, tensor._impl.shape, tensor._impl.strides
    return tensor.storage(), *place, described, False, _no_hooks()


def _reduce_module(module: Module, protocol: int) -> Any:
    """With the plain dictionaries that PyTorch's modules have, and its safe loader accepts."""
    parts = module.__reduce_ex__(protocol)
    if isinstance(parts, str) or len(parts) < 3 or type(parts[2]) is not dict:
        return parts
    state = {k: dict(v) if isinstance(v, Members) else v for k, v in parts[2].items()}
    return *parts[:2], state, *parts[3:]


def dumps(
    obj: Any, pickle_module: Any, protocol: int, id_suffix: tuple[Any, ...] = ()
) -> tuple[bytes, Records]:
    """The pickle, and the storages that it refers to."""
    file = io.BytesIO()
    pickler = type("Pickler", (_Saving, pickle_module.Pickler), {})(file, protocol=protocol)
    pickler.begin(protocol, id_suffix)
    pickler.dump(obj)
    return pickler.with_names(file.getvalue()), pickler.records
