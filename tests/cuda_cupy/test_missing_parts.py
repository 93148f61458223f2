"""Without CuPy, a driver, a GPU or a library, the device says which it lacks."""

import ctypes.util
import types

import pytest

USE = """
import rushlight
assert not rushlight.cuda.is_available() and rushlight.cuda.device_count() == 0
assert rushlight.ones(2).sum() == 2
try:
    rushlight.ones(2).cuda()
except RuntimeError as error:
    print(error)
"""


def failing_with(status):
    return f"""
import cupy
def fail():
    raise cupy.cuda.runtime.CUDARuntimeError({status})
cupy.cuda.runtime.getDeviceCount = fail
"""


@pytest.mark.parametrize(
    ("preparation", "message"),
    [
        ("import sys; sys.modules['cupy'] = None", "CuPy is missing"),
        (failing_with(35), "there is no NVIDIA driver"),
        (failing_with(100), "finds no GPU"),
        (failing_with(803), "cudaErrorSystemDriverMismatch"),
    ],
    ids=["cupy", "driver", "gpu", "other"],
)
def test_using_the_device_names_the_cause(run_python, preparation, message):
    assert message in run_python(preparation + USE)


def test_cupy_itself_reports_what_this_computer_lacks(run_python):
    message = "finds no GPU" if ctypes.util.find_library("cuda") else "there is no NVIDIA driver"
    assert message in run_python(USE, CUDA_VISIBLE_DEVICES="-1")


def test_a_missing_library_is_named(real_driver):
    class Libraries:
        def __getattr__(self, name):
            raise {"cublas": ImportError, "nvrtc": RuntimeError}[name](name)

    real_driver.cupy = types.SimpleNamespace(cuda=Libraries())
    with pytest.raises(RuntimeError, match=r"NVRTC library is missing.*cuda13"):
        real_driver.compiler_version()
    with pytest.raises(RuntimeError, match=r"cuBLAS library is missing.*cuda13"):
        real_driver._local.handles[0]
