"""Generated matrix multiplication, against NumPy in float64."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import itertools
import math
import mmap
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
import pytest
from numpy.typing import NDArray

import rushlight
from rushlight import plugin
from rushlight_cpu_llvm import elements, jit, launcher
from rushlight_cpu_llvm.gemm import Epilogue, dots, packing, plan_gemm, tile, tiled
from rushlight_cpu_llvm.gemm.matrix import panel_width, sum_vector
from rushlight_cpu_llvm.target import TARGETS

Array = NDArray[Any]

DTYPES = [dtype for dtype in elements.STORED if dtype != "bool"]
LAYOUTS = ["rows", "columns", "sliced"]
# Sizes that take each way through the planner, with ragged edges.
SIZES = [(1, 1, 333), (1, 37, 70), (37, 1, 70), (2, 21, 67), (5, 83, 150), (53, 83, 300)]


def numpy_type(dtype: str) -> np.dtype[Any]:
    return np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def fenced(size: int) -> Array:
    """Bytes that end at a page which cannot be touched. All ones is a NaN in every float type."""
    usable = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, usable + mmap.PAGESIZE), np.uint8)
    fence = ctypes.c_void_p(memory.ctypes.data + usable)
    assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    memory[:usable] = 0xFF
    return memory[usable - size : usable]


class Operand:
    """Values laid out with poison before and between them, and a fence straight after."""

    offset = 5

    def __init__(self, values: Array, layout: str = "rows") -> None:
        *batch, rows, columns = values.shape
        strides = {
            "dense": [columns, 1],
            "rows": [columns + 3, 1],
            "columns": [1, rows + 3],
            "sliced": [2 * columns + 1, 2],
        }[layout]
        step = max(rows * strides[0], columns * strides[1])
        for size in reversed(batch):
            strides.insert(0, step)
            step *= size
        last = sum((size - 1) * stride for size, stride in zip(values.shape, strides, strict=True))
        self.memory = fenced((self.offset + (last + 1 if values.size else 0)) * values.itemsize)
        self.values = np.lib.stride_tricks.as_strided(
            self.memory.view(f"u{values.itemsize}")[self.offset :],
            values.shape,
            [stride * values.itemsize for stride in strides],
        ).view(values.dtype)
        self.values[...] = values

    def strides(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        expanded = np.broadcast_to(self.values, shape)
        return tuple(stride // expanded.itemsize for stride in expanded.strides)


def multiply(a: Operand, b: Operand, bias: Operand | None = None, layout: str = "rows") -> Array:
    dtype = a.values.dtype
    batch = np.broadcast_shapes(a.values.shape[:-2], b.values.shape[:-2])
    (m, k), n = a.values.shape[-2:], b.values.shape[-1]
    out = Operand(np.full((*batch, m, n), -1).astype(f"i{dtype.itemsize}").view(dtype), layout)
    operands = [out, a, b] if bias is None else [out, a, b, bias]
    shapes = [(*batch, *sizes) for sizes in ((m, n), (m, k), (k, n), (m, n))]
    strides = [operand.strides(shape) for operand, shape in zip(operands, shapes, strict=False)]
    launch = plan_gemm(dtype.name, batch, m, n, k, *strides)
    assert launch(*(part for each in operands for part in (each.memory, each.offset))) == 0
    result = out.values.copy()
    out.values.view(f"i{dtype.itemsize}")[...] = -1
    assert (out.memory == 0xFF).all(), "wrote outside the output"
    return result


def random(shape: tuple[int, ...], dtype: str = "float32", seed: int = 0) -> Array:
    generator = np.random.default_rng([seed, *shape])
    if "float" in dtype:
        return generator.standard_normal(shape).astype(numpy_type(dtype))
    return generator.integers(-(2**63), 2**63, shape).astype(dtype)


def check(
    a_shape: tuple[int, ...],
    b_shape: tuple[int, ...],
    bias_shape: tuple[int, ...] | None = None,
    layouts: tuple[str, ...] = ("rows", "rows"),
    dtype: str = "float32",
    bias_layout: str = "rows",
    out_layout: str = "rows",
) -> None:
    a, b = random(a_shape, dtype, 1), random(b_shape, dtype, 2)
    bias = random(bias_shape, dtype, 3) if bias_shape else np.zeros((), a.dtype)
    added = Operand(bias, bias_layout) if bias_shape else None
    result = multiply(Operand(a, layouts[0]), Operand(b, layouts[1]), added, out_layout)
    case = f"{a_shape} @ {b_shape} + {bias_shape} in {layouts}"
    if "float" not in dtype:
        np.testing.assert_array_equal(result, a @ b + bias, case)
        return
    a, b, bias = (values.astype(np.float64) for values in (a, b, bias))
    expected = a @ b + bias
    summing = 8 * np.finfo(np.float64 if dtype == "float64" else np.float32).eps
    rounding = {"float16": 2**-11, "bfloat16": 2**-8}.get(dtype, 0)
    allowed = summing * (abs(a) @ abs(b) + abs(bias)) + rounding * abs(expected)
    assert (abs(result.astype(np.float64) - expected) <= allowed).all(), case


@pytest.fixture(params=[1, 2, 3, 11, 64])
def threads(request: pytest.FixtureRequest) -> Iterator[None]:
    before = launcher.thread_count()
    launcher.set_thread_count(request.param)
    yield
    launcher.set_thread_count(before)


@pytest.mark.parametrize("layouts", list(itertools.product(LAYOUTS, repeat=2)), ids="-".join)
def test_every_edge_of_a_tile(layouts: tuple[str, str]) -> None:
    for m, n in itertools.product(
        [*range(1, 10), 14, 51], [1, 2, 7, 8, 9, 16, 17, 31, 40, 64, 113]
    ):
        k = (1, 3, 8, 21, 150)[(m + n) % 5]
        check((m, k), (k, n), (1, n) if m % 2 else None, layouts)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_in_every_layout(dtype: str) -> None:
    for (m, n, k), layouts in itertools.product(SIZES, itertools.product(LAYOUTS, repeat=2)):
        check((m, k), (k, n), (m, n) if m % 2 else None, layouts, dtype, layouts[0])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("bias_layout", LAYOUTS)
def test_bias_broadcasts(dtype: str, bias_layout: str) -> None:
    for (m, n, k), b_layout in itertools.product(SIZES, ["rows", "columns"]):
        for shape in (m, n), (1, n), (m, 1), (1, 1):
            check((m, k), (k, n), shape, ("rows", b_layout), dtype, bias_layout)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64"])
def test_an_empty_sum_is_zero_or_the_bias(dtype: str) -> None:
    for (m, n, _), layout in itertools.product(SIZES, LAYOUTS):
        for bias in None, (1, n), (m, 1):
            check((2, m, 0), (0, n), bias, (layout, layout), dtype)


@pytest.mark.parametrize("out_layout", ["dense", "rows"])
@pytest.mark.parametrize("layouts", list(itertools.product(["dense", "columns"], repeat=2)))
def test_batches_broadcast(layouts: tuple[str, str], out_layout: str) -> None:
    batches = [((3,), (3,)), ((2, 3), ()), ((), (2, 3)), ((2, 1, 3), (4, 1)), ((1, 1), (1,))]
    for (m, n, k), (left, right) in itertools.product(SIZES[:-1], batches):
        for bias in None, (1, n), (*left, m, n):
            check((*left, m, k), (*right, k, n), bias, layouts, out_layout=out_layout)


@pytest.mark.parametrize("b_layout", ["rows", "columns"])
@pytest.mark.parametrize("bias", [None, (1, 21), (5, 21), (2, 3, 5, 21), (3, 5, 1)])
def test_a_batch_that_shares_b_is_more_rows(bias: tuple[int, ...] | None, b_layout: str) -> None:
    for b_batch in (), (2, 1):
        check((2, 3, 5, 300), (*b_batch, 300, 21), bias, ("dense", b_layout), out_layout="dense")


def test_interleaved_heads() -> None:
    packed = Operand(random((3, 20, 2 * 4 * 8)))
    queries, keys = packed.values.reshape(3, 20, 2, 4, 8).transpose(2, 0, 3, 1, 4)
    keys, out = keys.swapaxes(-1, -2), np.empty((3, 4, 20, 20), np.float32)
    strides = [tuple(stride // 4 for stride in each.strides) for each in (out, queries, keys)]
    launch = plan_gemm("float32", (3, 4), 20, 20, 8, *strides)
    launch(out, 0, packed.memory, packed.offset, packed.memory, packed.offset + 32)
    np.testing.assert_allclose(out, queries.astype(np.float64) @ keys, atol=1e-5)


@pytest.mark.parametrize("unused", [0, 1, 1 << 40])
def test_the_stride_of_a_single_row_or_column_is_ignored(unused: int) -> None:
    for m, n, k in itertools.product([1, 70], repeat=3):
        a, b, bias, out = random((m, k)), random((k, n), seed=1), random((m, n)), random((m, n))
        strides = [
            (columns if rows > 1 else unused, 1 if columns > 1 else unused)
            for rows, columns in (each.shape for each in (out, a, b, bias))
        ]
        plan_gemm("float32", (1,), m, n, k, *((unused, *each) for each in strides))(
            out, 0, a, 0, b, 0, bias, 0
        )
        np.testing.assert_allclose(out, a.astype(np.float64) @ b + bias, atol=1e-4)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_large_products_are_split_correctly(dtype: str) -> None:
    sizes = [(301, 603, 270), (3, 2100, 530), (2100, 3, 530), (1100, 1, 700), (600, 70, 9)]
    for (m, n, k), layouts in itertools.product(sizes, [("rows", "columns"), ("columns", "rows")]):
        check((m, k), (k, n), (1, n), layouts, dtype, out_layout="dense")
    check((5, 70, 90), (5, 90, 110), (70, 1), dtype=dtype)
    check((300, 9, 20), (300, 20, 11), dtype=dtype)


@pytest.mark.parametrize("threads", [2, 12], indirect=True)
@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_products_with_few_sums_are_cut_across_k(dtype: str) -> None:
    sizes = [(1, 1, 30_001), (3, 7, 9001), (35, 37, 4001), (1, 300, 1001), (5, 1030, 700)]
    for (m, n, k), layouts in itertools.product(sizes, [("rows", "columns"), ("columns", "rows")]):
        check((2, m, k), (k, n), (m, 1), layouts, dtype)
        check((m, k), (k, n), None, layouts, dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_few_rows_read_b_where_it_lies(dtype: str) -> None:
    for m, (n, k) in itertools.product([1, 5, 7, 20, 64], [(253, 70), (300, 0), (4200, 67)]):
        check((m, k), (k, n), (1, n), dtype=dtype)


@functools.cache
def scale_and_add() -> plugin.Kernel:
    """``result = product * scalar + other``, into float64, failing if that is over 1e6."""
    wide, arrays = rushlight.float64, [plugin.Array(rushlight.float32, False, False)] * 2
    loads = [plugin.Value("load", rushlight.float32, (), at) for at in (1, 2)]
    product, other = (plugin.Value("convert", wide, (each,)) for each in loads)
    scalar, limit = plugin.Value("scalar", wide, (), 0), plugin.Value("constant", wide, (), 1e6)
    scaled = plugin.Value("mul", wide, (product, scalar))
    total = plugin.Value("add", wide, (scaled, other))
    fits = plugin.Value("lt", rushlight.bool, (total, limit))
    checked = plugin.Value("check", wide, (total, fits), 0)
    store = plugin.Value("store", wide, (checked,), 0)
    body = *loads, product, other, scalar, limit, scaled, total, fits, checked, store
    return plugin.Kernel((plugin.Array(wide, True, False), *arrays), (wide,), 0, body)


@pytest.mark.parametrize("threads", [1, 12], indirect=True)
@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_an_epilogue_runs_on_every_finished_element(layout: str) -> None:
    sizes = [*SIZES, (130, 300, 600), (300, 3, 200), (2, 300, 1000), (9, 9, 9000)]
    for (m, n, k), other_shape in itertools.product(sizes, [(1, 1, 0), (2, 0, 0)]):
        shape = 2, m, n
        other = random(tuple(x or y for x, y in zip(other_shape, shape, strict=True)))
        a, b, out = random((2, m, k)), random((k, n), seed=1), np.zeros(shape, np.float32)
        operands = Operand(out, "dense"), Operand(a, "dense"), Operand(b, layout)
        arrays = Operand(np.zeros(shape), "dense"), operands[0], Operand(other, "dense")
        shapes = shape, a.shape, (2, k, n)
        strides = [each.strides(full) for each, full in zip(operands, shapes, strict=True)]
        epilogue = Epilogue(scale_and_add(), tuple(each.strides(shape) for each in arrays))
        launch = plan_gemm("float32", (2,), m, n, k, *strides, epilogue=epilogue)
        arguments = [part for each in (*operands, *arrays) for part in (each.memory, each.offset)]
        assert launch(*arguments, 0.5) == 0
        np.testing.assert_allclose(operands[0].values, a.astype(np.float64) @ b, atol=1e-3)
        expected = operands[0].values.astype(np.float64) * 0.5 + other
        np.testing.assert_array_equal(arrays[0].values, expected)
        arrays[2].values[-1, -1, -1] = 2e6
        assert launch(*arguments, 0.5) == 1


def test_an_epilogue_that_does_not_fit_is_refused() -> None:
    kernel, strides = scale_and_add(), [(2, 1)] * 3
    for epilogue in (
        Epilogue(kernel, tuple(strides[:2])),
        Epilogue(dataclasses.replace(kernel, positions=1), tuple(strides)),
    ):
        with pytest.raises(ValueError, match="an epilogue"):
            plan_gemm("float32", (), 2, 2, 2, *strides, epilogue=epilogue)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize(("m", "n", "k"), [(130, 270, 600), (9, 20, 20_000)])
def test_the_same_inputs_give_the_same_bits(m: int, n: int, k: int) -> None:
    a, b = Operand(random((m, k))), Operand(random((k, n)))
    assert len({multiply(a, b).tobytes() for _ in range(5)}) == 1


@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types_round_once(dtype: str, layout: str) -> None:
    # Any partial sum that was rounded to the half type would swallow the ones.
    a = np.ones((3, 1002), numpy_type(dtype))
    a[:, 0], a[:, -1] = 32768, -32768
    result = multiply(Operand(a), Operand(np.ones((1002, 20), a.dtype), layout))
    assert (result == 1000).all()


@pytest.mark.parametrize("layout", ["dense", "columns"])
@pytest.mark.parametrize("m", [1, 14])
def test_long_sums_stay_accurate(m: int, layout: str) -> None:
    k = 200_000
    a, b = np.full((m, k), 0.1, np.float32), np.ones((k, m + 1), np.float32)
    np.testing.assert_allclose(multiply(Operand(a), Operand(b, layout)), k / 10, rtol=3e-5)


@pytest.mark.parametrize("layouts", list(itertools.product(LAYOUTS, repeat=2)), ids="-".join)
def test_nan_and_infinity_reach_only_their_own_sums(layouts: tuple[str, str]) -> None:
    for m, n, k in SIZES[1:]:
        a, b = random((m, k)), random((k, n), seed=1)
        a[-1, -1], b[-1, 0] = math.inf, 0
        b[3, -1] = math.nan if n > 1 else 1
        b[0, n // 2] = -math.inf
        with np.errstate(invalid="ignore"):
            expected = (a[:, :, None].astype(np.float64) * b).sum(1)
        result = multiply(Operand(a, layouts[0]), Operand(b, layouts[1]))
        np.testing.assert_allclose(result, expected, atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64"])
@pytest.mark.parametrize("name", TARGETS)
def test_compiles_for_every_target(name: str, dtype: str) -> None:
    target = TARGETS[name]
    vector = sum_vector(dtype, target)
    vectors = panel_width(vector, target) // vector.lanes
    generators: list[jit.Generator] = [
        *(functools.partial(packing.generate_pack, dtype, layout) for layout in packing.Layout),
        launcher.task_function(
            functools.partial(tiled.emit, dtype, dtype == "float16", dtype == "int64")
        ),
    ]
    if dtype != "float16":  # which shares the tiles of float32
        generators.append(functools.partial(tile.generate_product, vector, vectors, False))
        generators.append(functools.partial(tile.generate_product, vector, 1, True))
    if dtype != "int64":
        generators.append(
            launcher.task_function(functools.partial(dots.emit, dtype, 1, 4, dtype == "float16"))
        )
    for generate in generators:
        assert jit.compile_object(generate, "kernel", target)
