"""The tests notice faults that are planted in the device."""

import itertools

import numpy as np
import pytest

from rushlight.dispatch.operator import forget_plans
from rushlight_cuda_cupy import compiler, streams
from rushlight_cuda_cupy.renderer import schedule

from . import test_kernels as kernels
from . import test_runtime as runtime
from .emulator import Fault


@pytest.fixture(autouse=True)
def _nothing_is_kept(emulator):
    def forget():
        compiler.function.cache_clear()
        schedule._function.cache_clear()
        forget_plans()

    forget()
    yield
    emulator.current_stream().work.clear()
    forget()


def plant(monkeypatch, right, wrong):
    prelude = compiler.text("prelude.cuh")
    assert prelude.count(right) == 1
    monkeypatch.setattr(compiler, "text", lambda name: prelude.replace(right, wrong))


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("barrier", ["all have posted", "all have read"])
def test_a_missing_barrier(monkeypatch, emulator, barrier, backwards):
    monkeypatch.setattr(emulator, "orders", itertools.repeat(backwards))
    plant(monkeypatch, f"__syncthreads();  // {barrier}", "//")
    with pytest.raises(AssertionError):
        kernels.test_reductions((3, 50_001), (1,))


def test_a_misaligned_wide_load(monkeypatch):
    plant(monkeypatch, " && uint64(first) % alignof(Pack) == 0", "")
    with pytest.raises(Fault, match="misaligned"):
        kernels.test_pointwise_at_any_alignment_writes_its_own_elements_alone(np.float32, 1)


def test_an_argument_of_the_wrong_width(monkeypatch):
    monkeypatch.setattr(schedule, "_integer", np.int32)
    with pytest.raises(Fault, match="widths"):
        kernels.test_colliding_scatters_lose_nothing(np.float32)


@pytest.mark.parametrize("batches", [((), ()), ((2,), (2,))], ids=str)
def test_swapped_leading_dimensions(monkeypatch, emulator, batches):
    gemm = emulator.gemm

    def swapped(transposed, sizes, batch, types, alpha, a, b, beta, c):
        a, b = (a[0], b[1], a[2]), (b[0], a[1], b[2])
        gemm(transposed, sizes, batch, types, alpha, a, b, beta, c)

    monkeypatch.setattr(emulator, "gemm", swapped)
    with pytest.raises(Fault, match=r"leading dimension|past the end"):
        kernels.test_products_in_every_layout(batches, np.float32)


@pytest.mark.parametrize(
    ("method", "test"),
    [
        ("wait", runtime.test_streams_wait_for_each_other),
        ("hold", runtime.test_recorded_memory_is_not_reused_while_another_stream_needs_it),
    ],
)
def test_a_missing_wait(monkeypatch, method, test):
    monkeypatch.setattr(streams.Stream, method, lambda *args: None)
    with pytest.raises(AssertionError):
        test()
