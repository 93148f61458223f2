"""The functions of the plugin's ``driver``. Work stays in its stream until it is waited for."""

import collections
import ctypes
import functools
import itertools
import threading
import time

import ml_dtypes
import numpy as np

from . import Fault, kernels, memory

#: Since a test cleared them: each launch's source, the last grids, the last products' arguments.
sources, grids, products = set(), collections.deque(maxlen=16), collections.deque(maxlen=16)
#: Whether each launch in turn takes its threads backwards.
orders = itertools.cycle([False, True, True])

_lock = threading.RLock()
_busy = set()  # a stream's work outlives it
_handles = itertools.count(1 << 20)


class Stream:
    def __init__(self, device, handle):
        self.device, self.handle, self.work = device, handle, collections.deque()

    def add(self, work):
        self.work.append(work)
        _busy.add(self)

    def run(self, until=lambda: False):
        with _lock:
            while self.work and not until():
                self.work.popleft()()


class Event:
    def __init__(self, stream, timed):
        self.stream, self.timed, self.time = stream, timed, None
        stream.add(lambda: setattr(self, "time", time.perf_counter()))


_DEFAULT = [Stream(0, 0), Stream(1, 0)]


class _Thread(threading.local):
    def __init__(self):
        self.device, self.streams = 0, list(_DEFAULT)


_thread = _Thread()


def _on_its_device(stream):
    if stream.device != _thread.device:
        raise Fault(f"a stream of device {stream.device} is used on device {_thread.device}")
    return stream


def _check_reachable(address, nbytes=0):
    if memory.place_of(address, nbytes) not in (None, memory.PINNED, _thread.device):
        raise Fault(f"device {_thread.device} is given another device's memory")


def device_count():
    return 2


def get_device():
    return _thread.device


def set_device(index):
    _thread.device = range(2)[index]


def properties(index):
    """A small GPU, so that small tensors reach the grid's limit and the second pass."""
    sizes = {"totalGlobalMem": memory.CAPACITY, "l2CacheSize": 1 << 20}
    threads = {"multiProcessorCount": 2, "maxThreadsPerMultiProcessor": 512}
    return {"name": b"Emulated GPU", "major": 8, "minor": 0, **sizes, **threads}


def synchronize():
    for stream in [each for each in list(_busy) if each.device == _thread.device]:
        stream.run()
        _busy.discard(stream)


def allocate(nbytes):
    with _lock:
        block, owner = memory.take(nbytes, _thread.device, current_stream())
    current_stream().add(block.spoil)
    return block.address, owner


def allocate_pinned(nbytes):
    with _lock:
        return memoryview(memory.take(nbytes, memory.PINNED, None)[1]).cast("B")[:nbytes]


def reserved_bytes():
    return memory.reserved[_thread.device]


def release_unused():
    synchronize()
    memory.release(_thread.device)


def free_and_total_bytes():
    return memory.CAPACITY - reserved_bytes(), memory.CAPACITY


def device_of(address):
    place = memory.place_of(address)
    return place if isinstance(place, int) else -2


def copy(target, source, nbytes):
    if memory.place_of(source, nbytes) is None:
        source = ctypes.string_at(source, nbytes)
    current_stream().add(lambda: ctypes.memmove(target, source, nbytes))
    if memory.place_of(target, nbytes) is None:
        current_stream().run()


def new_stream(priority):
    return _DEFAULT[_thread.device] if priority is None else Stream(_thread.device, next(_handles))


def current_stream():
    return _thread.streams[_thread.device]


def use_stream(stream):
    _thread.streams[_thread.device] = _on_its_device(stream)


def stream_handle(stream):
    return stream.handle


def finish_stream(stream):
    stream.run()


def record_event(stream, timed=False):
    return Event(_on_its_device(stream), timed)


def wait_for_event(stream, event):
    _on_its_device(stream).add(lambda: finish_event(event))


def is_complete(event):
    """Asking is what makes it so, the next time."""
    was_complete = event.time is not None
    finish_event(event)
    return was_complete


def finish_event(event):
    event.stream.run(until=lambda: event.time is not None)


def milliseconds_between(start, end):
    if not (start.timed and end.timed and start.time and end.time):
        raise Fault("the events are not timed, or not complete")
    return 1000 * (end.time - start.time)


def compiler_version():
    return "emulator"


def compile_cubin(source, options):
    return source.encode()


def load(cubin, name):
    source = cubin.decode()
    kernel, device = kernels.Kernel(source), _thread.device

    def launch(grid, block, arguments):
        sources.add(source)
        grids.append(*grid)
        if device != _thread.device:
            raise Fault(f"a kernel of device {device} is launched on device {_thread.device}")
        for argument in arguments:
            if type(argument) is int and argument > 1 << 40:
                _check_reachable(argument)
        current_stream().add(kernel.bind(*grid, *block, arguments, next(orders)))

    return launch


_DATA_TYPES = {0: np.float32, 1: np.float64, 2: np.float16, 14: ml_dtypes.bfloat16}
_COMPUTE_TYPES = {0: (68, 77), 1: (70,), 2: (68,), 14: (68,)}


def _column_major(matrix, rows, columns, batch, dtype):
    address, leading, stride = matrix
    if not rows <= leading < 1 << 31:
        raise Fault(f"cuBLAS refuses a leading dimension of {leading} for {rows} rows")
    nbytes = ((batch - 1) * stride + (columns - 1) * leading + rows) * dtype.itemsize
    if memory.place_of(address, nbytes) != _thread.device:
        raise Fault("a matrix is not in this device's memory")
    steps = [step * dtype.itemsize for step in (stride, 1, leading)]
    buffer = (ctypes.c_char * nbytes).from_address(address)
    return np.ndarray((batch, rows, columns), dtype, buffer, 0, steps)


def gemm(transposed, sizes, batch, types, alpha, a, b, beta, c):
    (m, n, k), (data, compute) = sizes, types
    number = ctypes.c_double if compute == 70 else ctypes.c_float
    if compute not in _COMPUTE_TYPES[data] or not type(alpha) is type(beta) is number:
        raise Fault(f"cuBLAS refuses the types {types}, or scalars of {type(alpha)}")
    if not all(0 < size < 1 << 31 for size in (*sizes, batch)):
        raise Fault(f"cuBLAS refuses {batch} products of sizes {sizes}")
    products.append({"transposed": transposed, "batch": batch, "compute": compute, "a": a, "b": b})
    dtype, wide = np.dtype(_DATA_TYPES[data]), np.dtype(number)
    left, right = [
        _column_major(x, *shape[::-1], batch, dtype).mT
        if flipped
        else _column_major(x, *shape, batch, dtype)
        for x, shape, flipped in zip((a, b), ((m, k), (k, n)), transposed, strict=True)
    ]
    result, scale, kept = _column_major(c, m, n, batch, dtype), alpha.value, beta.value

    def run():
        with np.errstate(all="ignore"):
            product = scale * (left.astype(wide) @ right.astype(wide))
            result[...] = product + kept * result.astype(wide) if kept else product

    current_stream().add(run)


def array(address, nbytes, shape, dtype, strides):
    if memory.place_of(address, nbytes) != _thread.device:
        raise Fault("an array is not in this device's memory")
    return np.ndarray(shape, dtype, (ctypes.c_char * nbytes).from_address(address), 0, strides)


def call_libraries(function, arguments):
    from .libraries import MODULES

    def run():
        with np.errstate(all="ignore"):
            function(*MODULES, *arguments)

    current_stream().add(run)


# NCCL. The ranks are threads.

_NCCL_TYPES = {0: "i1", 1: "u1", 2: "i4", 4: "i8", 6: "f2", 7: "f4", 8: "f8", 9: ml_dtypes.bfloat16}
_NCCL_OPERATORS = (np.add, np.multiply, np.fmax, np.fmin)
_cliques = {}


class _Communicator:
    def __init__(self, clique, rank, size):
        self.rank, self.size, self.device = rank, size, _thread.device
        self.meeting, self.arrays = _cliques.setdefault(
            clique, (threading.Barrier(size, timeout=60), [None] * size)
        )

    def array(self, address, count, dtype="u1"):
        nbytes = count * np.dtype(dtype).itemsize
        if not memory.place_of(address, nbytes) == self.device == _thread.device:
            raise Fault("NCCL is given memory that is not on its communicator's device")
        return np.frombuffer((ctypes.c_char * nbytes).from_address(address), dtype)

    def exchange(self, source, target, combine, stream):
        """It reads at once, so it sees nothing of what is still queued, and writes in its turn."""
        self.arrays[self.rank] = source.copy()
        self.meeting.wait()
        result = combine(self.arrays)
        self.meeting.wait()
        _on_its_device(stream).add(lambda: np.copyto(target, result))


def new_clique():
    return b"%d" % next(_handles)


def join_clique(clique, rank, size):
    return _Communicator(clique, rank, size)


def leave_clique(communicator):
    communicator.device = None


def all_reduce(communicator, address, count, kind, op, stream):
    array = communicator.array(address, count, _NCCL_TYPES[kind])
    communicator.exchange(array, array, lambda x: functools.reduce(_NCCL_OPERATORS[op], x), stream)


def broadcast(communicator, address, nbytes, root, stream):
    array = communicator.array(address, nbytes)
    communicator.exchange(array, array, lambda arrays: arrays[root], stream)


def all_gather(communicator, target, source, nbytes, stream):
    result = communicator.array(target, nbytes * communicator.size)
    communicator.exchange(communicator.array(source, nbytes), result, np.concatenate, stream)
