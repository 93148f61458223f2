"""Messages between a loader and a worker, over a socket that only the two of them hold.

A message is a pickle and the large buffers that it refers to. Those are written from the tensors'
own memory, and read into the memory of the new ones.
"""

from __future__ import annotations

import contextlib
import copy
import io
import os
import pickle
import socket
import struct
import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

from rushlight import Tensor
from rushlight.tensors.devices import CPU
from rushlight.tensors.runtime import device_types
from rushlight.tensors.storage import Storage

Message = list[memoryview]

_LARGE = 1 << 15  # a smaller buffer is copied into the pickle, which saves two system calls
_SOCKET_BYTES = 1 << 22


def _storage_over(data: memoryview) -> Storage:
    """Adopt a block from ``_allocate``."""
    storage = Storage()
    storage.buffer, storage._nbytes = data.obj, data.nbytes
    return storage


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Storage):
            if obj.device is not CPU or obj.nbytes() < _LARGE:
                return obj.__reduce__()
            return _storage_over, (pickle.PickleBuffer(obj._read(0, obj.nbytes()).data),)
        if not isinstance(obj, Tensor):
            return NotImplemented
        if obj.grad_fn is not None:
            raise RuntimeError("a tensor's history cannot leave its process; detach() it first")
        storage = obj._storage
        if isinstance(storage, Storage) and storage.nbytes() > obj.numel() * obj.element_size():
            obj = copy.copy(obj)  # a tensor pickles its whole storage, so give it a smaller one
            obj.data = obj.detach().clone()
        return obj.__reduce_ex__(5)


def encode(value: Any) -> Message:
    """A message for the value. It shares the memory of the value's large tensors and arrays."""
    file, buffers = io.BytesIO(), []

    def is_inline(buffer: pickle.PickleBuffer) -> bool:
        if large := buffer.raw().nbytes >= _LARGE:
            buffers.append(buffer.raw())
        return not large

    pickler = _Pickler(file, 5, buffer_callback=is_inline)
    pickler.dispatch_table = ForkingPickler(file).dispatch_table
    pickler.dump(value)
    return [memoryview(file.getvalue()), *buffers]


def decode(message: Message) -> Any:
    return pickle.loads(message[0], buffers=message[1:])


def _allocate(nbytes: int) -> memoryview:
    return memoryview(device_types["cpu"].runtime.allocate(nbytes, 0)).cast("B")[:nbytes]


def snapshot(message: Message) -> Message:
    """A message that later writes to the value do not change."""
    copies = [_allocate(part.nbytes) for part in message[1:]]
    for target, part in zip(copies, message[1:], strict=True):
        target[:] = part
    return [message[0], *copies]


class Channel:
    """One end of a connection. It raises EOFError once the other end is closed, or dead.

    If the socket has a timeout, ``on_stall`` is called whenever that passes, and may raise.
    """

    def __init__(self, end: socket.socket, timeout: float | None) -> None:
        self.socket = end
        end.settimeout(timeout)
        end.set_inheritable(False)
        with contextlib.suppress(OSError):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
        _channels.add(self)

    def _move(self, step: Callable[[Any], int], data: Any, on_stall: Callable[[], Any]) -> Any:
        left = memoryview(data)
        while left.nbytes:
            try:
                count = step(left)
            except TimeoutError as error:
                if str(error) != "timed out":  # not the socket's: a signal handler raised it
                    raise
                on_stall()
                continue
            except ConnectionError:
                count = 0
            if not count:
                raise EOFError
            left = left[count:]
        return data

    def _write(self, data: memoryview) -> int:
        return self.socket.send(data, getattr(socket, "MSG_NOSIGNAL", 0))

    def send(self, message: Message, on_stall: Callable[[], Any] = bool) -> None:
        sizes = [part.nbytes for part in message]
        header = struct.pack(f"{1 + len(sizes)}Q", len(sizes), *sizes)
        for part in (header + message[0], *message[1:]):
            self._move(self._write, part, on_stall)

    def receive(self, on_stall: Callable[[], Any] = bool) -> Message:
        def read(into: Any) -> Any:
            return self._move(self.socket.recv_into, into, on_stall)

        (count,) = struct.unpack("Q", read(bytearray(8)))
        sizes = struct.unpack(f"{count}Q", read(bytearray(8 * count)))
        return [read(_allocate(size)) for size in sizes]

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()


_channels: weakref.WeakSet[Channel] = weakref.WeakSet()


def _close_inherited() -> None:
    """A copy of a socket in a third process would hide the death of its owner."""
    for channel in list(_channels):
        channel.socket.close()


os.register_at_fork(after_in_child=_close_inherited)
