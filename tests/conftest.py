"""Fixtures for all tests, and the ``--no-plans`` option."""

import contextlib
import os
import subprocess
import sys
import textwrap

import pytest

import rushlight
from rushlight.cli.template import device as numpy_device
from rushlight.dispatch.operator import forget_plans, plans_disabled
from rushlight.dispatch.plugins import build_backend
from rushlight.tensors.runtime import device_types


def pytest_addoption(parser):
    parser.addoption("--no-plans", action="store_true", help="plan every call afresh")


@pytest.fixture(autouse=True)
def _plans_and_seed(request):
    rushlight.manual_seed(0)
    with plans_disabled() if request.config.getoption("--no-plans") else contextlib.nullcontext():
        yield


@pytest.fixture
def install_device():
    """Load a plugin object under a name, as if an entry point had named it, for one test."""
    names = []

    def install(name, plugin):
        device_types[name] = build_backend(name, plugin)
        names.append(name)
        return name

    yield install
    for name in names:
        del device_types[name]
    forget_plans()


@pytest.fixture(scope="session")
def reference_device():
    """The device that ``rushlight new-device`` writes: NumPy kernels, and nothing fused."""
    device_types["reference"] = build_backend("reference", numpy_device)
    return "reference"


@pytest.fixture(params=["cpu", "reference"])
def device(request, reference_device):
    return request.param


@pytest.fixture
def threads():
    """``set_num_threads``, undone after the test."""
    before = rushlight.get_num_threads()
    yield rushlight.set_num_threads
    rushlight.set_num_threads(before)


@pytest.fixture
def run_python():
    """Run code in a fresh interpreter, require success, and return what it printed."""

    def run(code, **environment):
        result = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(code)],
            env=os.environ | {name: str(value) for name, value in environment.items()},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    return run
