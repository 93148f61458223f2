"""The way from Python into a kernel.

Every kernel is a task function, and all of them are entered through one generated
``METH_FASTCALL`` function, at about a tenth of the cost of a ctypes call. What is fixed for a plan
(the kernel, its sizes and strides, its number of tasks) is packed once into a descriptor.
"""

from __future__ import annotations

import array
import ctypes
import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rushlight_cpu_llvm import cores, jit, pool
from rushlight_cpu_llvm.builder import Builder, Module, Variable
from rushlight_cpu_llvm.values import F64, I32, I64, POINTER, U8, Pointer, Type, Value

# Takes a buffer and an offset in elements for each array, and a number for each scalar, in the
# order of the signature. Returns the tasks' statuses, or-ed together.
Launch = Callable[..., int]

MAX_ARGUMENTS = 256
INTEGER, FLOAT = 0, 1  # the codes of scalars in a signature

_FUNCTION, _TASKS, _SCRATCH_BYTES, _RELEASES_GIL, _COUNT, _SIGNATURE = range(6)
_RESET, _RESIZE, _REFUSAL, _ENTRY = range(4)
_METH_FASTCALL = 0x80


def array_code(itemsize: int, written: bool) -> int:
    """The code of an array in a signature."""
    return itemsize << 1 | written


@dataclass
class Task:
    """What the generator of a kernel is given: one task's view of a launch."""

    builder: Builder
    index: Value
    scratch: Pointer  # this thread's own bytes, 64-byte aligned
    parameters: Pointer  # the integers given to ``bind``
    arguments: Pointer

    def array(self, position: Value | int, element: Type) -> Pointer:
        return Pointer(self.arguments[position], element)

    def integer(self, position: int) -> Value:
        return self.arguments[position]

    def float(self, position: int) -> Value:
        return self.arguments.cast(F64)[position]


def task_function(emit: Callable[[Task], Value | None]) -> jit.Generator:
    """Wrap the emitter of a task's body. It may return a status, which is zero for success."""

    def generate(module: Module, name: str) -> None:
        with module.function(name, I64, POINTER, POINTER, I64, POINTER, exported=True) as b:
            arguments, parameters, index, scratch = b.arguments
            pointers = Pointer(scratch, U8), Pointer(parameters, I64), Pointer(arguments, I64)
            status = emit(Task(b, index, *pointers))
            b.give(0 if status is None else status)

    return generate


def bind(
    function: int,
    signature: Sequence[int],
    parameters: Sequence[int],
    tasks: int = 1,
    scratch_bytes: int = 0,
    long: bool = False,
) -> Launch:
    """A launch of the task function at an address. A long or parallel one releases the GIL."""
    if len(signature) > MAX_ARGUMENTS:
        raise RuntimeError(f"a kernel takes at most {MAX_ARGUMENTS} arguments")
    words = [function, tasks, scratch_bytes, long or tasks > 1, len(signature)]
    descriptor = array.array("q", [*words, *signature, *parameters]).tobytes()
    return functools.partial(_native().entry, descriptor)


def thread_count() -> int:
    return _threads


def set_thread_count(count: int) -> None:
    global _threads
    _threads = min(count, pool.MAX_THREADS)
    _native().control(_RESIZE, _threads)


_threads = min(cores.default_thread_count(), pool.MAX_THREADS)


class _Native:
    """The pool and the entry, loaded once."""

    def __init__(self) -> None:
        word = ctypes.c_int64
        self.control = ctypes.PYFUNCTYPE(word, word, word)(jit.load("launcher", generate_launcher))
        self.control(_RESET, 0)
        self.control(_RESIZE, _threads)
        os.register_at_fork(after_in_child=lambda: self.control(_RESET, 0))
        self._refusal = RuntimeError, "cannot write to a tensor whose memory is read-only; clone it"
        self.control(_REFUSAL, id(self._refusal))
        self._name = ctypes.create_string_buffer(b"launch")
        fields = ctypes.addressof(self._name), self.control(_ENTRY, 0), _METH_FASTCALL, 0
        self._definition = (word * 4)(*fields)  # a PyMethodDef
        prototype = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
        new_function = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
        self.entry: Launch = new_function(ctypes.addressof(self._definition), None, None)
        # The function points into this object, and may be freed after it when Python exits.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))


_loaded: list[_Native] = []


def _native() -> _Native:
    if not _loaded:
        with jit.lock:
            if not _loaded:
                _loaded.append(_Native())
    return _loaded[0]


def generate_launcher(module: Module, name: str) -> None:
    pool.define(module)
    module.data("refusal", 8)  # a tuple of an exception type and its message
    _entry(module)
    with module.function(name, I64, I64, I64, exported=True) as b:
        request, argument = b.arguments
        with b.when(request.eq(_RESET)):
            b.call("reset", None)
        with b.when(request.eq(_RESIZE)):
            b.call("resize", None, argument)
        with b.when(request.eq(_REFUSAL)):
            b.symbol("refusal", I64)[0] = argument
        b.give(b.symbol("entry", I64).to_integer())


def _fail_if(b: Builder, suspect: Value) -> None:
    with b.when(suspect, likely=False), b.when(b.call("PyErr_Occurred", I64).ne(0)):
        b.give(0)


def _unpack(b: Builder, descriptor: Pointer, objects: Pointer) -> Pointer:
    """Turn the Python arguments into an array of addresses and numbers."""
    arguments, view = b.array(I64, MAX_ARGUMENTS), b.array(I64, 16)  # the latter a Py_buffer
    position = Variable(b.constant(0, I64))

    def take() -> Value:
        position.set(position.get() + 1)
        return objects[position.get()]

    def take_integer() -> Value:
        number = b.call("PyLong_AsLongLong", I64, take())
        _fail_if(b, number.eq(-1))
        return number

    with b.loop(0, descriptor[_COUNT]) as slot:
        code = descriptor[slot + _SIGNATURE]
        with b.when(code > FLOAT):
            # The caller's reference keeps the memory alive, so the view can go at once.
            refused = b.call("PyObject_GetBuffer", I32, take(), view, (code & 1).to(I32))
            with b.when(refused.ne(0), likely=False):
                refusal = b.symbol("refusal", I64)[0]
                parts = [b.call("PyTuple_GetItem", I64, refusal, index) for index in (0, 1)]
                b.call("PyErr_SetObject", None, *parts)
                b.give(0)
            start = view[0]
            b.call("PyBuffer_Release", None, view)
            arguments[slot] = start + take_integer() * (code >> 1)
        with b.when(code.eq(INTEGER)):
            arguments[slot] = take_integer()
        with b.when(code.eq(FLOAT)):
            number = b.call("PyFloat_AsDouble", F64, take())
            _fail_if(b, number.eq(-1.0))
            arguments.cast(F64)[slot] = number
    return arguments


def _entry(module: Module) -> None:
    with module.function("entry", I64, POINTER, POINTER, I64) as b:
        objects = Pointer(b.arguments[1], I64)
        descriptor = Pointer(b.call("PyBytes_AsString", I64, objects[0]), I64)
        job = b.array(I64, pool.JOB_WORDS)
        job[pool.ARGUMENTS] = _unpack(b, descriptor, objects).to_integer()
        job[pool.PARAMETERS] = (descriptor + _SIGNATURE + descriptor[_COUNT]).to_integer()
        job[pool.FUNCTION], job[pool.TASKS] = descriptor[_FUNCTION], descriptor[_TASKS]
        job[pool.SCRATCH_BYTES] = descriptor[_SCRATCH_BYTES]
        thread_state = Variable(b.constant(0, I64))
        with b.when(descriptor[_RELEASES_GIL].ne(0)):
            thread_state.set(b.call("PyEval_SaveThread", I64))
        status = b.call("run", I64, job)
        with b.when(thread_state.get().ne(0)):
            b.call("PyEval_RestoreThread", None, thread_state.get())
        with b.when(status >= pool.OUT_OF_MEMORY, likely=False):
            b.give(b.call("PyErr_NoMemory", I64))
        b.give(b.call("PyLong_FromLongLong", I64, status))
