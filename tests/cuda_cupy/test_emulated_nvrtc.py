"""NVIDIA's compiler takes the sources that the emulator has run."""

import re

import pytest
from cupy.cuda import nvrtc

import rushlight as rl
from rushlight.testing import conformance
from rushlight_cuda_cupy import compiler

from . import test_kernels, training
from .test_conformance import OTHERS, USUAL

ARCHITECTURES = [(8, 0), (9, 0)]


@pytest.fixture
def compile_launched(emulator, real_driver):
    def compile_launched(least):
        assert len(emulator.sources) >= least
        for source in emulator.sources:
            for architecture in ARCHITECTURES:
                cubin = real_driver.compile_cubin(source, compiler.options(*architecture))
                assert cubin.startswith(b"\x7fELF") and b".text.kernel\0" in cubin

    return compile_launched


def ptx(source):
    program = nvrtc.createProgram(source, "kernel.cu", (), ())
    nvrtc.compileProgram(program, compiler.options(9, 0))
    text = nvrtc.getPTX(program).decode()
    nvrtc.destroyProgram(program)
    return text


@pytest.mark.parametrize("run", [training.gpt, training.convolutional])
def test_the_kernels_of_training(run, compile_launched):
    run("cuda")
    compile_launched(least=20)


@pytest.mark.parametrize("dtype", USUAL + OTHERS, ids=str)
def test_the_primitives(dtype, compile_launched):
    for check in conformance.checks("cuda:0", ["prims"], [dtype]):
        check()
    x = rl.ones(50_000, dtype=dtype, device="cuda")
    x.sum(), x.cumsum(0), x.max(0)  # in several passes
    if dtype.is_floating_point:
        x.softmax(0)
    compile_launched(least=20)


def test_wide_offsets(compile_launched, monkeypatch, request):
    test_kernels.test_every_kind_of_kernel_with_wide_offsets(monkeypatch, request)
    compile_launched(least=10)


@pytest.mark.parametrize("dtype", [rl.float16, rl.bfloat16, rl.float32, rl.float64], ids=str)
@pytest.mark.parametrize(
    ("operation", "is_stored"),
    [(lambda x: x + x, True), (lambda x: x.softmax(1), True), (lambda x: x.sum(1), False)],
    ids=["add", "softmax", "sum"],
)
def test_memory_moves_16_bytes_at_a_time(emulator, dtype, operation, is_stored):
    operation(rl.empty(64, 64, dtype=dtype, device="cuda"))
    (text,) = map(ptx, emulator.sources)
    wide = r"\.global(\.nc)?\.(v4\.[bfu]32|v2\.[bfu]64)"
    assert re.search(f"ld{wide}", text) and bool(re.search(f"st{wide}", text)) == is_stored
    assert ".local" not in text and ".ftz.f32" not in text.replace("ex2.approx.ftz.f32", "")


def test_an_error_shows_the_compilers_log(real_driver):
    with pytest.raises(RuntimeError, match=r"(?s)NVRTC failed.*undeclared_name"):
        real_driver.compile_cubin("int x = undeclared_name;", compiler.options(8, 0))
