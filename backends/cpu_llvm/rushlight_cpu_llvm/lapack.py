"""Calling a routine of SciPy's LAPACK on each matrix of a batch, with no Python in between.

SciPy publishes the routines' addresses for Cython, and every argument is a pointer. So one small
generated loop serves any routine, and the thread pool shares a batch out as it does any kernel.
"""

from __future__ import annotations

import ctypes
import functools
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

import rushlight
from rushlight import Tensor, plugin
from rushlight_cpu_llvm import jit, launcher
from rushlight_cpu_llvm.values import I64, U8

_PREFIXES = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
_SPIN, _BRIEFLY = "OPENBLAS_THREAD_TIMEOUT", "18"  # 2 ** 18 cycles; by default, 2 ** 28
_TASK_COST = 1 << 15  # the least that is worth a task, in the units of ``Routine``'s cost
_CALL_COST = 1 << 9  # of a call, however small its matrix
_LARGE = 1 << 23  # the least cost at which a routine's own threads pay
_MOST_TASKS = 64  # OpenBLAS has buffers for a fixed number of callers
_LINE = 64  # bytes, to which workspaces are aligned, since alignment can change the rounding

_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class Work(NamedTuple):
    """A workspace. With no size, the routine is asked for it, and gets it as the next argument."""

    dtype: np.dtype[Any]
    size: int | None = None


#: Stands for the next tensor of a call, which has one matrix, vector or number for each call.
OPERAND = object()


@functools.cache
def _library() -> tuple[dict[str, Any], list[Any]]:
    """The routines, and what sets their threads. If it is loaded here, those soon stop spinning."""
    with _lock:
        is_unset = _SPIN not in os.environ
        os.environ.setdefault(_SPIN, _BRIEFLY)
        try:
            from scipy.linalg import cython_blas, cython_lapack
        finally:
            if is_unset:
                del os.environ[_SPIN]
    from threadpoolctl import ThreadpoolController

    modules: list[Any] = [cython_blas, cython_lapack]
    capsules = {name: each for module in modules for name, each in module.__pyx_capi__.items()}
    return capsules, ThreadpoolController().select(user_api="blas").lib_controllers


def _address(name: str) -> int:
    capsule, api = _library()[0][name], ctypes.pythonapi
    signature = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    if b" int *" not in (text := signature(capsule)):
        raise RuntimeError(f"{name}: this SciPy's LAPACK does not take 32-bit integers: {text}")
    return int(pointer(("PyCapsule_GetPointer", api))(capsule, text))


@contextmanager
def _library_threads(count: int) -> Iterator[None]:
    """The setting is the whole process's, so callers take turns, and each puts it back."""
    with _lock:
        before = [(each, each.get_num_threads()) for each in _library()[1]]
        changed = [(each, old) for each, old in before if old != count]
        try:
            for each, _ in changed:
                each.set_num_threads(count)
            yield
        finally:
            for each, old in changed:
                each.set_num_threads(old)


def _emit(kinds: str, task: launcher.Task) -> None:
    """An argument is a constant among the parameters, a workspace, or an operand with its step."""
    b, (routine, count, per_task, work_bytes) = task.builder, [task.parameters[i] for i in range(4)]
    first, work = task.index * per_task, task.array(0, U8) + task.index * work_bytes
    work += -work.to_integer() & _LINE - 1
    with b.loop(first, b.minimum(first + per_task, count)) as at:
        pointers, slots = [], iter(range(1, launcher.MAX_ARGUMENTS, 2))
        for position, kind in enumerate(kinds):
            words = task.parameters + 4 + 2 * position
            if kind == "o":
                slot = next(slots)
                pointers.append(task.array(slot, U8) + at * task.integer(slot + 1))
            else:
                pointers.append(work + words.cast(I64)[0] if kind == "w" else words)
        b.call(routine, None, *pointers)


def _constant(name: str, value: Any) -> bytes:
    if isinstance(value, int):
        if value >= 1 << 31:
            raise RuntimeError(f"{name}: the matrix is too large for LAPACK's 32-bit sizes")
        value = np.int32(value)
    return (value.encode() if isinstance(value, str) else bytes(value.tobytes())).ljust(16, b"\0")


def _sized(name: str, address: int, arguments: tuple[Any, ...]) -> Iterator[Any]:
    """The arguments, with the sizes of the workspaces as the routine asks for them."""
    buffers: list[Any] = []
    answers = {}
    for at, each in enumerate(arguments):
        is_blank = each is OPERAND or isinstance(each, Work)
        buffers.append(ctypes.create_string_buffer(64 if is_blank else _constant(name, each)))
        if isinstance(each, Work) and each.size is None:
            answers[at] = np.frombuffer(buffers[-1], each.dtype)
            buffers.append(ctypes.create_string_buffer(_constant(name, -1)))
    if answers:
        ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(buffers))(address)(*buffers)
    for at, each in enumerate(arguments):
        if at in answers:  # as a float32, a large answer may have been rounded down
            size = math.ceil(float(answers[at][0].real) * (1 + 2**-20))
            yield from (Work(each.dtype, size), size)
        else:
            yield each


class Routine:
    """One routine, with all of its arguments but the tensors.

    An argument is an int, a letter, a NumPy scalar, ``Work`` or ``OPERAND``. ``cost`` is roughly
    the number of multiplications for one matrix.
    """

    def __init__(self, name: str, dtype: np.dtype[Any], cost: int, *arguments: Any) -> None:
        name = _PREFIXES[dtype.name] + name
        self._address, self._cost = _address(name), cost + _CALL_COST
        self._work_bytes, kinds, words = 0, "", b""
        for each in _sized(name, self._address, arguments):
            if isinstance(each, Work):
                kinds, words = kinds + "w", words + self._work_bytes.to_bytes(16, "little")
                self._work_bytes += -(-(each.size or 1) * each.dtype.itemsize // _LINE) * _LINE
            else:
                kinds += "o" if each is OPERAND else "c"
                words += _constant(name, 0 if each is OPERAND else each)
        self._words = np.frombuffer(words, np.int64).tolist()
        emit = functools.partial(_emit, kinds)
        self._function = jit.load(f"lapack {kinds}", launcher.task_function(emit))

    def __call__(self, batch: tuple[int, ...], *operands: Tensor) -> None:
        """One stride must step through each operand's leading ``batch`` dimensions."""
        count, threads = math.prod(batch), launcher.thread_count()
        innermost = max([dim for dim, size in enumerate(batch) if size > 1], default=None)
        is_large = self._cost >= _LARGE and count < threads
        tasks = (
            1 if is_large else min(count, threads, _MOST_TASKS, count * self._cost // _TASK_COST)
        )
        per_task = -(-count // max(tasks, 1))
        tasks = -(-count // per_task)
        work = rushlight.empty(
            tasks * self._work_bytes + _LINE, dtype=rushlight.uint8, device="cpu"
        )
        signature, given = [launcher.array_code(1, True)], [*plugin.memory(work)]
        for each in operands:
            size = each.element_size()
            signature += launcher.array_code(size, False), launcher.INTEGER
            given += *plugin.memory(each), 0 if innermost is None else each.stride(innermost) * size
        parameters = [self._address, count, per_task, self._work_bytes, *self._words]
        launch = launcher.bind(self._function, signature, parameters, tasks, long=True)
        with _library_threads(threads if is_large else 1):
            launch(*given)
