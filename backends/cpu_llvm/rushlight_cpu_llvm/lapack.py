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
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

import rushlight
from rushlight import Tensor, plugin
from rushlight_cpu_llvm import jit, launcher
from rushlight_cpu_llvm.values import U8

_PREFIXES = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
_SPIN, _BRIEFLY = "OPENBLAS_THREAD_TIMEOUT", "18"  # 2 ** 18 cycles; by default, 2 ** 28
_TASK_COST = 1 << 15  # the least that is worth a task, in the units of ``call``'s cost
_CALL_COST = 1 << 9  # of a call, however small its matrix
_LARGE = 1 << 27  # the least cost at which a routine's own threads pay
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


@functools.cache
def _library() -> tuple[dict[str, Any], list[Any]]:
    """The routines, and what sets their threads. If it is loaded here, those soon stop spinning."""
    with _lock:
        is_unset = _SPIN not in os.environ
        os.environ.setdefault(_SPIN, _BRIEFLY)
        try:
            modules = [import_module(f"scipy.linalg.cython_{x}") for x in ("blas", "lapack")]
        finally:
            if is_unset:
                del os.environ[_SPIN]
    from threadpoolctl import ThreadpoolController

    capsules = {name: each for module in modules for name, each in module.__pyx_capi__.items()}
    found = ThreadpoolController().select(user_api="blas").lib_controllers
    # Each wheel brings its own copy; other builds share one.
    return capsules, [each for each in found if "scipy.libs" in each.filepath] or found


def _address(name: str) -> int:
    capsule, api = _library()[0][name], ctypes.pythonapi
    signature = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    if b" int *" not in (text := signature(capsule)):
        raise RuntimeError(f"{name}: this SciPy's LAPACK does not take 32-bit integers: {text}")
    return int(pointer(("PyCapsule_GetPointer", api))(capsule, text))


def _with_library_threads(count: int, launch: launcher.Launch, arguments: list[Any]) -> None:
    """The setting is the whole process's, so callers take turns, and each puts it back."""
    with _lock:
        changed = [(x, old) for x in _library()[1] if (old := x.get_num_threads()) != count]
        try:
            for each, _ in changed:
                each.set_num_threads(count)
            launch(*arguments)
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
                pointers.append(work + words[0] if kind == "w" else words)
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
        is_blank = isinstance(each, (rushlight.dtype, Work))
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


class _Routine:
    """One routine with its arguments, among which a dtype stands for a tensor."""

    def __init__(self, name: str, dtype: np.dtype[Any], cost: int, *arguments: Any) -> None:
        name = _PREFIXES[dtype.name] + name
        self._address, self._cost = _address(name), cost + _CALL_COST
        self._work_bytes, kinds, words = 0, "", b""
        for each in _sized(name, self._address, arguments):
            if isinstance(each, Work):
                kinds, words = kinds + "w", words + self._work_bytes.to_bytes(16, "little")
                self._work_bytes += -(-(each.size or 1) * each.dtype.itemsize // _LINE) * _LINE
            elif isinstance(each, rushlight.dtype):
                kinds, words = kinds + "o", words + bytes(16)
            else:
                kinds, words = kinds + "c", words + _constant(name, each)
        self._words = np.frombuffer(words, np.int64).tolist()
        emit = functools.partial(_emit, kinds)
        self._function = jit.load(f"lapack {kinds}", launcher.task_function(emit))

    def bound(
        self, batch: tuple[int, ...], threads: int, itemsizes: list[int]
    ) -> Callable[..., None]:
        """A function of the operands, through whose ``batch`` dimensions one stride must step."""
        count = math.prod(batch)
        innermost = max([dim for dim, size in enumerate(batch) if size > 1], default=None)
        is_large = self._cost >= _LARGE and count < threads
        most = 1 if is_large else min(threads, _MOST_TASKS, count * self._cost // _TASK_COST)
        per_task = -(-count // max(most, 1))
        tasks, signature = -(-count // per_task), [launcher.array_code(1, True)]
        for size in itemsizes:
            signature += launcher.array_code(size, False), launcher.INTEGER
        parameters = [self._address, count, per_task, self._work_bytes, *self._words]
        launch = launcher.bind(self._function, signature, parameters, tasks, long=True)

        def run(*operands: Tensor) -> None:
            given = [np.empty(tasks * self._work_bytes + _LINE, np.uint8), 0]
            for each, size in zip(operands, itemsizes, strict=True):
                step = 0 if innermost is None else each.stride(innermost) * size
                given += *plugin.memory(each), step
            _with_library_threads(threads if is_large else 1, launch, given)

        return run


@functools.lru_cache(maxsize=256)
def _bound(
    name: str,
    dtype: rushlight.dtype,
    batch: tuple[int, ...],
    threads: int,
    cost: int,
    *arguments: Any,
) -> Callable[..., None]:
    itemsizes = [each.itemsize for each in arguments if isinstance(each, rushlight.dtype)]
    return _Routine(name, plugin.numpy_dtype(dtype), cost, *arguments).bound(
        batch, threads, itemsizes
    )


def call(name: str, like: Tensor, cost: int, *arguments: Any) -> None:
    """Call a routine once for each matrix of ``like``, whose dtype gives the name its prefix.

    An argument is an int, a letter, a NumPy scalar, ``Work``, or a tensor with a part per call.
    ``cost`` is roughly the number of multiplications in one call.
    """
    fixed = [each.dtype if isinstance(each, Tensor) else each for each in arguments]
    run = _bound(name, like.dtype, like.shape[:-2], launcher.thread_count(), cost, *fixed)
    run(*[each for each in arguments if isinstance(each, Tensor)])
