"""The CUDA device's tests run on the emulator, or on a real GPU with ``--gpu``.

They are a run of their own, since an accelerator changes what the rest of the library does.
"""

import sys

import pytest

import rushlight


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="use CuPy and a real GPU")


def pytest_configure(config):
    if not config.getoption("--gpu"):
        from .emulator import driver

        sys.modules["rushlight_cuda_cupy.driver"] = driver


def pytest_ignore_collect(collection_path, config):
    return (config.getoption("--gpu") and collection_path.name.startswith("test_emulat")) or None


@pytest.fixture(autouse=True)
def _no_failure_is_left_for_the_next_test():
    yield
    for index in range(rushlight.cuda.device_count()):
        rushlight.cuda.synchronize(index)


@pytest.fixture
def emulator():
    return sys.modules["rushlight_cuda_cupy.driver"]
