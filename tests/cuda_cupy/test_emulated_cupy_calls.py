"""Each call that the driver makes has a name and arguments that the installed CuPy knows.

Nothing can run without a GPU, so the driver is given stand-ins. They look each name up in the real
CuPy, bind the arguments to the signature there, and check them against its C types.
"""

import ctypes
import inspect
import re
import types

import cupy
import numpy as np
import pytest
from cupy.cuda import nccl

from rushlight_cuda_cupy import collectives, matmul
from rushlight_cuda_cupy.renderer import schedule

from .emulator import driver as emulated

RANGES = {
    "int": range(-(1 << 31), 1 << 31),
    "size_t": range(1 << 64),
    "intptr_t": range(-(1 << 63), 1 << 63),
    "long long": range(-(1 << 63), 1 << 63),
}
ADDRESS = 0x7F00_0000_0000
#: What the calls return, unless that is None. A class stands for an instance of it.
RESULTS = {
    "getDeviceCount": 1,
    "getDevice": 0,
    "getDeviceProperties": {},
    "memGetInfo": (1, 2),
    "total_bytes": 0,
    "get_elapsed_time": 1.0,
    "create": ADDRESS,
    "getVersion": (13, 0),
    "createProgram": ADDRESS,
    "getCUBIN": b"",
    "alloc_pinned_memory": bytearray(512),
    "get_default_memory_pool": cupy.cuda.MemoryPool,
    "malloc": cupy.cuda.MemoryPointer,
    "pointerGetAttributes": cupy.cuda.runtime.PointerAttributes,
    "get_current_stream": cupy.cuda.Stream,
    "record": cupy.cuda.Event,
    "get_function": cupy.cuda.Function,
}


def signature_of(function):
    """The signature, and the parameters' C types. Cython writes both in the docstring."""
    found = re.match(r"[\w.]+\((.*)\)", function.__doc__ or "")
    if not found:
        return inspect.signature(function), {}
    parameters, kinds = [], {}
    for text in filter(None, found[1].split(", ")):
        *kind, name = text.partition("=")[0].split()
        default = None if "=" in text else inspect.Parameter.empty
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default)
        )
        kinds[name] = " ".join(kind)
    return inspect.Signature(parameters), kinds


class StandIn:
    def __init__(self, real, calls, is_instance=False, leading=()):
        vars(self).update(_real=real, _calls=calls, _is_instance=is_instance, _leading=leading)

    def __getattr__(self, name):
        # A stream's address is set on the instance, and the default stream is one.
        is_stream = self._real is cupy.cuda.Stream and name == "ptr"
        real = getattr(cupy.cuda.Stream.null if is_stream else self._real, name)
        if isinstance(real, cupy.cuda.Stream):
            return StandIn(type(real), self._calls, is_instance=True)
        if self._is_instance and not callable(real):
            return ADDRESS
        if isinstance(real, type) and issubclass(real, Exception):
            return real
        return StandIn(real, self._calls, leading=(self,) * self._is_instance)

    def __call__(self, *args, **kwargs):
        signature, kinds = signature_of(self._real)
        bound = signature.bind(*self._leading, *args, **kwargs).arguments
        for name, value in bound.items():
            if kinds.get(name) in RANGES:
                assert type(value) is int and value in RANGES[kinds[name]], (self._real, name)
            elif kinds.get(name):
                assert type(value).__name__ == kinds[name], (self._real, name)
        self._calls[name := self._real.__name__] = bound
        result = self._real if isinstance(self._real, type) else RESULTS.get(name)
        return StandIn(result, self._calls, True) if isinstance(result, type) else result


@pytest.fixture
def calls(real_driver):
    real_driver.cupy = StandIn(cupy, calls := {})
    real_driver._nccl = lambda: StandIn(nccl, calls)
    return calls


def functions(module):
    members = inspect.getmembers(module, inspect.isfunction)
    return {name: f for name, f in members if f.__module__ == module.__name__ and name[0] != "_"}


def multiply(driver, batch):
    one, zero = ctypes.c_float(1), ctypes.c_float(0)
    a, b, c = (ADDRESS + 1, 11, 101), (ADDRESS + 2, 12, 102), (ADDRESS + 3, 13, 1 << 33)
    driver.gemm((1, 0), (4, 5, 6), batch, (14, 68), one, a, b, zero, c)
    return ctypes.addressof(one), ctypes.addressof(zero)


def test_every_function_calls_cupy_as_it_is_declared(real_driver, calls):
    stream = real_driver.new_stream(None)
    event = real_driver.record_event(stream)
    arguments = {
        "index": 0,
        "nbytes": 1 << 33,
        "address": ADDRESS,
        "target": ADDRESS,
        "priority": -1,
        "stream": stream,
        "timed": True,
        "event": event,
        "start": event,
        "end": event,
        "source": ADDRESS + 1,
        "options": ("-O3",),
        "cubin": b"",
        "name": "kernel",
        "communicator": real_driver.join_clique(b"clique", 1, 4),
        "clique": b"clique",
        "rank": 1,
        "size": 4,
        "count": 1 << 32,
        "kind": 7,
        "op": 2,
        "root": 3,
    }
    for name, function in functions(real_driver).items():
        given = arguments | ({"source": ""} if name == "compile_cubin" else {})
        if name not in ("gemm", "array", "call_libraries"):
            function(*[given[each] for each in inspect.signature(function).parameters])
    copy = {"dst": ADDRESS, "src": ADDRESS + 1, "size": 1 << 33, "stream": ADDRESS}
    assert calls["memcpyAsync"] == copy | {"kind": cupy.cuda.runtime.memcpyDefault}
    assert calls["Stream"] == {"non_blocking": True, "priority": -1}
    assert calls["Event"] == {"disable_timing": False}
    assert calls["NcclCommunicator"] == {"ndev": 4, "commId": b"clique", "rank": 1}
    sent = {
        name: list(calls[name].values())[1:] for name in ("allReduce", "broadcast", "allGather")
    }
    assert sent == {
        "allReduce": [ADDRESS, ADDRESS, 1 << 32, 7, 2, ADDRESS],
        "broadcast": [ADDRESS, ADDRESS, 1 << 33, nccl.NCCL_UINT8, 3, ADDRESS],
        "allGather": [ADDRESS + 1, ADDRESS, 1 << 33, nccl.NCCL_UINT8, ADDRESS],
    }


@pytest.mark.parametrize(("batch", "name"), [(1, "gemmEx"), (7, "gemmStridedBatchedEx")])
def test_each_argument_of_a_product_reaches_its_parameter(real_driver, calls, batch, name):
    alpha, beta = multiply(real_driver, batch)
    expected = {"handle": ADDRESS, "m": 4, "n": 5, "k": 6, "alpha": alpha, "beta": beta}
    expected |= {"transa": cupy.cuda.cublas.CUBLAS_OP_T, "transb": cupy.cuda.cublas.CUBLAS_OP_N}
    expected |= {"A": ADDRESS + 1, "B": ADDRESS + 2, "C": ADDRESS + 3, "lda": 11, "ldb": 12}
    expected |= {"ldc": 13, "Atype": 14, "Btype": 14, "Ctype": 14, "computeType": 68}
    if batch > 1:
        expected |= {"strideA": 101, "strideB": 102, "strideC": 1 << 33, "batchCount": 7}
    assert calls[name] == expected | {"algo": cupy.cuda.cublas.CUBLAS_GEMM_DEFAULT}
    del real_driver._local.handles
    assert calls["destroy"] == {"handle": ADDRESS}


def test_an_array_is_a_strided_view_and_a_missing_library_is_named(real_driver):
    """Neither takes a GPU."""
    real_driver.get_device = lambda: 0
    x = real_driver.array(ADDRESS, 48, (2, 3), np.dtype("complex64"), (8, 16))
    assert (x.data.ptr, x.shape, x.strides, x.dtype) == (ADDRESS, (2, 3), (8, 16), "complex64")

    def load(xp, dense, name):
        assert (xp, dense.__name__) == (cupy, "cupyx.scipy.linalg")
        raise ImportError(name)

    with pytest.raises(RuntimeError, match="extra math12 or math13"):
        real_driver.call_libraries(load, ["libcusolver"])


def test_the_numbers_of_the_types_are_cupys():
    runtime, cublas = cupy.cuda.runtime, cupy.cuda.cublas
    data = {str(dtype)[6:]: number for dtype, number in matmul._DATA_TYPES.items()}
    names = {"float32": "32F", "float64": "64F", "float16": "16F", "bfloat16": "16BF"}
    assert data == {dtype: getattr(runtime, f"CUDA_R_{name}") for dtype, name in names.items()}
    compute = [getattr(cublas, f"CUBLAS_COMPUTE_{x}") for x in ("32F", "64F", "32F_FAST_TF32")]
    assert compute == [matmul._IN_FLOAT32, matmul._IN_FLOAT64, matmul._IN_TF32]


def test_the_numbers_of_nccls_types_and_operators_are_cupys():
    ours = {str(x).removeprefix("torch."): number for x, number in collectives._DATA_TYPES.items()}
    ours |= collectives._OPERATORS
    assert ours == {name: getattr(nccl, f"NCCL_{name.upper()}") for name in ours}


def test_a_missing_nccl_says_what_to_install(real_driver, monkeypatch):
    monkeypatch.setattr(nccl, "available", False)
    with pytest.raises(RuntimeError, match="extra nccl12 or nccl13"):
        real_driver.new_clique()


def test_python_numbers_pass_as_64_bits():
    passed = [cupy._core._scalar.CScalar(x).dtype for x in (1, ADDRESS, -(1 << 63), 0.5)]
    assert passed == ["int64"] * 3 + ["float64"]


def test_a_function_takes_the_arguments_of_a_launch():
    """It converts them all before it needs a GPU, and only then fails."""
    function, cuda = cupy.cuda.Function.__new__(cupy.cuda.Function), cupy.cuda
    arguments = [ADDRESS, 0.5, schedule._by_value(range(40), "uint32")]
    with pytest.raises((cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError)):
        function((1,), (256,), arguments, stream=cuda.Stream.null)
    with pytest.raises(TypeError):
        function((1,), (256,), [*arguments, "text"], stream=cuda.Stream.null)


def test_cupys_pinned_pointer_becomes_writable_bytes(real_driver, monkeypatch):
    block = ctypes.create_string_buffer(512)
    memory = types.SimpleNamespace(ptr=ctypes.addressof(block), size=512)
    pointer = cupy.cuda.PinnedMemoryPointer(memory, 0)
    monkeypatch.setattr(cupy.cuda, "alloc_pinned_memory", lambda size: pointer)
    real_driver.allocate_pinned(3)[:] = b"abc"
    assert block.value == b"abc"


def test_the_emulator_has_the_drivers_functions(real_driver):
    def parameters(module):
        return {
            name: list(inspect.signature(f).parameters) for name, f in functions(module).items()
        }

    assert parameters(emulated) == parameters(real_driver)


def test_a_wrong_call_is_noticed():
    runtime = StandIn(cupy, {}).cuda.runtime
    with pytest.raises(AttributeError):
        runtime.memcpyLater(0, 0)
    with pytest.raises(TypeError):
        runtime.memcpyAsync(0, 0, 0, 0)
    with pytest.raises(AssertionError):
        runtime.setDevice(ADDRESS)
