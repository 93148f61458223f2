"""The int8 kernels, against integer arithmetic in NumPy."""

import dataclasses
from unittest import mock

import numpy as np
import pytest

import rushlight as rl
from rushlight.dispatch.operator import plans_disabled
from rushlight_cpu_llvm import jit
from rushlight_cpu_llvm.int8 import planning
from rushlight_cpu_llvm.target import TARGETS, host_target

ROWS = (1, 2, 3, 7, 43)  # each kernel, and tiles that overhang


def product(*arrays):
    """The kernel's result. It must not have left the call to the decomposition."""
    with plans_disabled(), mock.patch.object(planning, "_launch", wraps=planning._launch) as launch:
        tensors = [None if each is None else rl.from_numpy(each) for each in arrays]
        result = rl.ops.aten.int8_linear(*tensors)
    assert launch.called
    return result.numpy()


@pytest.mark.parametrize("m", [*ROWS, 251])
@pytest.mark.parametrize(("n", "k"), [(1, 32), (35, 33), (70, 100), (203, 1111)])
def test_any_size_on_any_number_of_threads(m, n, k, threads):
    random = np.random.default_rng(0)
    integers = random.integers(-32767, 32768, (m + 1, k))
    integers[:, -1] = 32767  # so that the step is a power of two, and rounding changes nothing
    steps = 2.0 ** random.integers(-20, 0, (m + 1, 1))
    x = (integers * steps).astype("f")[1:]
    weight = random.integers(-128, 128, (n + 1, k), np.int8)[1:]
    scales, bias = random.random((2, n), "f")
    for count, zero_points in (1, None), (3, random.integers(-128, 128, n).astype("f")):
        threads(count)
        levels = weight.astype("d") - (0 if zero_points is None else zero_points[:, None])
        error = product(x, weight, scales, zero_points, bias) - (x @ levels.T * scales + bias)
        assert (abs(error) <= 1e-6 * (abs(x) @ (abs(levels.T) + 128) * scales + bias)).all()


@pytest.mark.parametrize("m", ROWS)
def test_the_greatest_sums_neither_saturate_nor_overflow(m):
    k = 3 * 8192
    weight = np.tile(np.array([[-128], [127]], np.int8), (16, k))
    found = product(np.full((m, k), -1, "f"), weight, np.ones(32, "f"), None, None)
    np.testing.assert_allclose(found, np.tile([128 * k, -127 * k], (m, 16)), rtol=2e-6)


@pytest.mark.parametrize("m", [5, 43])
def test_each_row_has_its_own_range(m):
    x = np.ones((m, 37), "f")
    x[0, 3], x[1, -1], x[2], x[3], x[4] = np.nan, np.inf, 0, 1e-30, 1e30
    found = product(x, np.ones((32, 37), np.int8), np.ones(32, "f"), None, None)
    assert not np.isfinite(found[:2]).any()
    np.testing.assert_allclose(found[2:], np.tile(37 * x[2:, :1], 32), rtol=1e-6)


@pytest.mark.parametrize("m", [3, 43])
def test_the_widest_vectors_and_the_portable_products(m, monkeypatch):
    """AVX-512's layout with NEON's arithmetic, which LLVM can fit to any processor."""
    random = np.random.default_rng(0)
    x, weight = random.normal(size=(m, 75)).astype("f"), random.integers(-128, 128, (45, 75), "b")
    expected = product(x, weight, np.ones(45, "f"), None, None)
    target = dataclasses.replace(host_target(), name="portable", vector_bytes=64)
    for module in jit, planning:
        monkeypatch.setattr(module, "host_target", lambda: target)
    monkeypatch.setattr(planning, "_load", lambda h: jit.load(f"wide {h}", planning.generator(h)))
    found = product(x, weight, np.ones(45, "f"), None, None)
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("name", TARGETS)
def test_compiles_for_every_target(name):
    for height in 2, 6:
        assert jit.compile_object(planning.generator(height), "kernel", TARGETS[name])
