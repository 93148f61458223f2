"""The CUDA device's tests run on the emulator, or on a real GPU with ``--gpu``.

They are a run of their own, since an accelerator changes what the rest of the library does. Files
named ``test_emulated_*`` need the emulator, and ``test_real_*`` a GPU.
"""

import importlib.util
import shutil
import sys
import warnings
from pathlib import Path

import pytest

import rushlight
import rushlight_cuda_cupy


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="use CuPy and a real GPU")
    parser.addoption("--share", default="0/1", help="I/N: run every Nth test, from the Ith on")


def pytest_configure(config):
    if config.getoption("--gpu"):
        with warnings.catch_warnings(action="ignore"):  # CuPy's, about how it is installed
            rushlight.cuda.is_available()
        return
    from .emulator import driver, kernels

    if not shutil.which(kernels.COMPILER):
        raise pytest.UsageError(f"the emulator needs {kernels.COMPILER}: install it, or set CXX")
    sys.modules["rushlight_cuda_cupy.driver"] = driver


def pytest_ignore_collect(collection_path, config):
    unsuitable = "test_emulated_" if config.getoption("--gpu") else "test_real_"
    return collection_path.name.startswith(unsuitable) or None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    number, count = map(int, config.getoption("--share").split("/"))
    items[:] = items[number::count]


@pytest.fixture(autouse=True)
def _no_failure_is_left_for_the_next_test():
    yield
    for index in range(min(rushlight.cuda.device_count(), 2)):
        rushlight.cuda.synchronize(index)


@pytest.fixture
def emulator():
    """The emulated driver, with nothing in its records."""
    driver = sys.modules["rushlight_cuda_cupy.driver"]
    for record in (driver.sources, driver.grids, driver.products):
        record.clear()
    return driver


@pytest.fixture
def real_driver():
    """A copy of the module that calls CuPy, which the device does not use."""
    path = Path(rushlight_cuda_cupy.__file__).with_name("driver.py")
    spec = importlib.util.spec_from_file_location("real_driver", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
