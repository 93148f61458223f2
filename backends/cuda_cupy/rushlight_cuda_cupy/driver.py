"""Every call into CuPy. Each acts on this thread's current device and current stream."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from typing import Any

_EXTRAS = "install rushlight-cuda-cupy with the extra cuda12 or cuda13"
try:
    import cupy
except ImportError as error:
    raise ImportError(f"CuPy is missing or broken ({str(error).strip()}): {_EXTRAS}") from error

_NO_DRIVER, _NO_DEVICE = 35, 100  # cudaError_t
_ANY_DIRECTION = 4  # cudaMemcpyDefault: unified addressing tells where each end is
_NO_HALF_SUMS = 16  # CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
_ANY_ALGORITHM = -1  # CUBLAS_GEMM_DEFAULT
_NCCL_BYTE = 1  # ncclUint8

# Devices


def device_count() -> int:
    """At least one; or else an error that says what is missing."""
    try:
        count = int(cupy.cuda.runtime.getDeviceCount())
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if error.status == _NO_DRIVER:
            raise RuntimeError("there is no NVIDIA driver, or it is too old for CuPy") from error
        if error.status != _NO_DEVICE:
            raise
        count = 0
    if not count:
        raise RuntimeError("the NVIDIA driver finds no GPU; see CUDA_VISIBLE_DEVICES too")
    return count


def get_device() -> int:
    return int(cupy.cuda.runtime.getDevice())


def set_device(index: int) -> None:
    cupy.cuda.runtime.setDevice(index)


def properties(index: int) -> dict[str, Any]:
    """The fields of ``cudaDeviceProp``."""
    return dict(cupy.cuda.runtime.getDeviceProperties(index))


def synchronize() -> None:
    cupy.cuda.runtime.deviceSynchronize()


# Memory


def allocate(nbytes: int) -> tuple[int, object]:
    """An address in the current stream's arena, and its owner; or ``MemoryError``."""
    memory = cupy.get_default_memory_pool().malloc(nbytes)
    return memory.ptr, memory


def allocate_pinned(nbytes: int) -> memoryview:
    """Host memory that every device can address too."""
    return memoryview(cupy.cuda.alloc_pinned_memory(max(nbytes, 1))).cast("B")[:nbytes]


def reserved_bytes() -> int:
    return int(cupy.get_default_memory_pool().total_bytes())


def release_unused() -> None:
    cupy.get_default_memory_pool().free_all_blocks()


def free_and_total_bytes() -> tuple[int, int]:
    free, total = cupy.cuda.runtime.memGetInfo()
    return free, total


def device_of(address: int) -> int:
    return int(cupy.cuda.runtime.pointerGetAttributes(address).device)


def copy(target: int, source: int, nbytes: int) -> None:
    """Queue a copy. A source in unpinned host memory has been read when this returns."""
    stream = cupy.cuda.get_current_stream().ptr
    cupy.cuda.runtime.memcpyAsync(target, source, nbytes, _ANY_DIRECTION, stream)


# Streams and events


def new_stream(priority: int | None) -> Any:
    """A stream that does not wait for the default one; or the default one, for None."""
    if priority is None:
        return cupy.cuda.Stream.null
    return cupy.cuda.Stream(non_blocking=True, priority=priority)


def current_stream() -> Any:
    return cupy.cuda.get_current_stream()


def use_stream(stream: Any) -> None:
    stream.use()


def stream_handle(stream: Any) -> int:
    return int(stream.ptr)


def finish_stream(stream: Any) -> None:
    stream.synchronize()


def record_event(stream: Any, timed: bool = False) -> Any:
    return stream.record(cupy.cuda.Event(disable_timing=not timed))


def wait_for_event(stream: Any, event: Any) -> None:
    stream.wait_event(event)


def is_complete(event: Any) -> bool:
    return bool(event.done)


def finish_event(event: Any) -> None:
    event.synchronize()


def milliseconds_between(start: Any, end: Any) -> float:
    return float(cupy.cuda.get_elapsed_time(start, end))


# Kernels


def compiler_version() -> str:
    try:
        return f"NVRTC {cupy.cuda.nvrtc.getVersion()}"
    except (OSError, RuntimeError) as error:  # the first call loads it
        raise RuntimeError(f"the NVRTC library is missing: {_EXTRAS}") from error


def compile_cubin(source: str, options: tuple[str, ...]) -> bytes:
    """By NVRTC itself, since CuPy's wrappers would add a flag that flushes subnormals to zero."""
    nvrtc = cupy.cuda.nvrtc
    program = nvrtc.createProgram(source, "kernel.cu", (), ())
    try:
        nvrtc.compileProgram(program, options)
        return bytes(nvrtc.getCUBIN(program)) + b"\0"  # CuPy cuts off the last byte
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(program)
        raise RuntimeError(f"NVRTC failed with {options}: {error}\n{log}") from None
    finally:
        nvrtc.destroyProgram(program)


def load(cubin: bytes, name: str) -> Callable[[tuple[int], tuple[int], list[Any]], None]:
    """A function of the grid, the block and the arguments. Python numbers pass as 64 bits."""
    module = cupy.cuda.Module()
    module.load(cubin)
    return module.get_function(name)  # type: ignore[no-any-return]


# cuBLAS


class _Handles(dict[int, int]):
    """One thread's, by device. CuPy's own are not used, since we change the math mode."""

    def __missing__(self, index: int) -> int:
        try:
            cublas = cupy.cuda.cublas
        except ImportError as error:
            raise RuntimeError(f"the cuBLAS library is missing: {_EXTRAS}") from error
        self[index], self._destroy, self._process = cublas.create(), cublas.destroy, os.getpid()
        cublas.setMathMode(self[index], _NO_HALF_SUMS)
        return self[index]

    def __del__(self, process: Callable[[], int] = os.getpid) -> None:
        if self and self._process == process():  # a forked child must not call CUDA
            for handle in self.values():
                self._destroy(handle)


class _Local(threading.local):
    def __init__(self) -> None:
        self.handles = _Handles()


_local = _Local()
#: A column-major matrix: its address, its leading dimension, and the step from batch to batch.
Matrix = tuple[int, int, int]


def gemm(
    transposed: tuple[int, int],
    sizes: tuple[int, int, int],
    batch: int,
    types: tuple[int, int],
    alpha: ctypes.c_float | ctypes.c_double,
    a: Matrix,
    b: Matrix,
    beta: ctypes.c_float | ctypes.c_double,
    c: Matrix,
) -> None:
    """``c = alpha * a @ b + beta * c``, with sizes m, n and k, and the data and compute types."""
    handle, cublas, (data, compute) = _local.handles[get_device()], cupy.cuda.cublas, types
    fields = 2 if batch == 1 else 3
    first, second, result = [(address, data, *steps[: fields - 1]) for address, *steps in (a, b, c)]
    common = (handle, *transposed, *sizes, ctypes.addressof(alpha), *first, *second)
    if batch == 1:
        cublas.gemmEx(*common, ctypes.addressof(beta), *result, compute, _ANY_ALGORITHM)
    else:
        cublas.gemmStridedBatchedEx(
            *common, ctypes.addressof(beta), *result, batch, compute, _ANY_ALGORITHM
        )


# cuSOLVER and cuFFT


def array(
    address: int, nbytes: int, shape: tuple[int, ...], dtype: Any, strides: tuple[int, ...]
) -> Any:
    """CuPy's view of memory that the caller keeps alive. The strides count bytes."""
    memory = cupy.cuda.UnownedMemory(address, nbytes, None, get_device())
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0), strides)


def call_libraries(function: Callable[..., None], arguments: list[Any]) -> None:
    """Call it with ``cupy`` and ``cupyx.scipy.linalg`` first. A failed routine raises in it."""
    try:
        import cupyx.scipy.linalg

        with cupyx.errstate(linalg="raise"):
            function(cupy, cupyx.scipy.linalg, *arguments)
    except ImportError as error:  # each library loads at its first call
        raise RuntimeError(
            "the cuSOLVER or cuFFT library is missing: install rushlight-cuda-cupy with the extra "
            "math12 or math13"
        ) from error


# NCCL


def _nccl() -> Any:
    from cupy.cuda import nccl  # it loads the library

    if not nccl.available:
        raise RuntimeError(
            "the NCCL library is missing: install rushlight-cuda-cupy with the extra nccl12 or "
            'nccl13, or ask for the backend "mpi", which goes through host memory'
        )
    return nccl


def new_clique() -> bytes:
    """The name under which some ranks find each other."""
    return _nccl().get_unique_id()  # type: ignore[no-any-return]


def join_clique(clique: bytes, rank: int, size: int) -> Any:
    """A communicator, once all the ranks have joined."""
    return _nccl().NcclCommunicator(size, clique, rank)


def leave_clique(communicator: Any) -> None:
    communicator.destroy()


def all_reduce(
    communicator: Any, address: int, count: int, kind: int, op: int, stream: Any
) -> None:
    communicator.allReduce(address, address, count, kind, op, stream.ptr)


def broadcast(communicator: Any, address: int, nbytes: int, root: int, stream: Any) -> None:
    communicator.broadcast(address, address, nbytes, _NCCL_BYTE, root, stream.ptr)


def all_gather(communicator: Any, target: int, source: int, nbytes: int, stream: Any) -> None:
    """``nbytes`` is the size of one rank's part."""
    communicator.allGather(source, target, nbytes, _NCCL_BYTE, stream.ptr)
