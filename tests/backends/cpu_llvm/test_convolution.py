"""The generated convolutions and pools, against NumPy in float64."""

import dataclasses
import functools
import itertools
import math
import multiprocessing
from typing import NamedTuple

import numpy as np
import pytest

import rushlight
from rushlight.nn import functional as F
from rushlight_cpu_llvm import jit, launcher
from rushlight_cpu_llvm.convolution import correlation, maxima, staging, tile, weight_gradient
from rushlight_cpu_llvm.gemm.matrix import sum_vector
from rushlight_cpu_llvm.target import TARGETS, host_target

LAYOUTS = ["dense", "channels last", "sliced"]
TOLERANCES = {"float32": 1e-5, "float64": 1e-13, "bfloat16": 2e-2}


class Case(NamedTuple):
    input: tuple
    weight: tuple
    stride: tuple
    padding: tuple
    dilation: tuple
    groups: int = 1


CASES = {
    "ragged channels": Case((2, 19, 9, 21), (37, 19, 3, 3), (1, 1), (1, 1), (1, 1)),
    "one channel": Case((3, 1, 6, 7), (1, 1, 2, 3), (1, 1), (0, 0), (1, 1)),
    "phases": Case((2, 5, 11, 14), (9, 5, 3, 5), (2, 3), (1, 2), (1, 1)),
    "empty phases": Case((2, 3, 13, 9), (4, 3, 3, 2), (4, 5), (0, 3), (2, 1)),
    "dilation": Case((1, 8, 12, 12), (16, 8, 3, 3), (1, 2), (5, 0), (4, 3)),
    "groups": Case((2, 12, 7, 7), (60, 4, 3, 3), (1, 1), (1, 1), (1, 1), 3),
    "depthwise": Case((2, 21, 40, 39), (21, 1, 3, 3), (2, 1), (1, 1), (1, 1), 21),
    "multiplier": Case((1, 3, 8, 8), (6, 1, 5, 5), (1, 1), (2, 2), (1, 1), 3),
    "1x1": Case((2, 10, 6, 7), (18, 5, 1, 1), (1, 1), (0, 0), (1, 1), 2),
    "1x1 of one position": Case((5, 7, 1, 1), (9, 7, 1, 1), (1, 1), (0, 0), (1, 1)),
    "1x1 strided": Case((2, 9, 7, 10), (8, 9, 1, 1), (2, 3), (0, 1), (1, 1)),
    "long sums": Case((1, 150, 5, 6), (40, 150, 3, 3), (1, 1), (1, 1), (1, 1)),
    "many boxes": Case((5, 17, 35, 37), (20, 17, 3, 3), (1, 1), (1, 1), (1, 1)),
    "few from many": Case((2, 2, 33, 32), (32, 2, 4, 4), (1, 1), (1, 1), (1, 1)),
    "1d": Case((2, 4, 2501), (5, 4, 4), (1,), (9,), (7,)),
    "3d": Case((2, 3, 5, 34, 35), (4, 3, 3, 2, 3), (2, 1, 1), (1, 0, 1), (1, 2, 1)),
}


def laid_out(values, layout, dtype="float32"):
    x = rushlight.from_numpy(values).to(getattr(rushlight, dtype))
    if layout == "sliced":
        return rushlight.stack([x, x * math.nan], -1)[..., 0]
    if layout == "channels last" and x.ndim > 1:
        return x.movedim(1, -1).contiguous().movedim(-1, 1)
    return x


def exact(x):
    return x.detach().double().numpy()


def taps(padded, size, stride, dilation, counts):
    """Each element of a window, with the view of what it meets in all the windows."""
    for tap in np.ndindex(*size):
        parts = zip(tap, stride, dilation, counts, strict=True)
        yield tap, padded[(..., *[slice(j * d, j * d + n * s, s) for j, s, d, n in parts])]


def padded(x, padding, fill=0):
    """With room at the far ends for windows that overhang."""
    return np.pad(x, [(0, 0), (0, 0), *[(p, p + 4) for p in padding]], constant_values=fill)


def unpadded(x, padding):
    return x[(..., *[slice(p, -p - 4) for p in padding])]


def reference(case, x, w, grad):
    """The convolution, and its gradients."""
    x, (n, _, *counts) = padded(x, case.padding), grad.shape
    y, dx, dw = np.zeros_like(grad), np.zeros_like(x), np.zeros_like(w)
    geometry = w.shape[2:], case.stride, case.dilation, counts
    grads = grad.reshape(n, case.groups, -1, math.prod(counts))
    for (tap, read), (_, written) in zip(taps(x, *geometry), taps(dx, *geometry), strict=True):
        filters = w[(..., *tap)].reshape(case.groups, -1, w.shape[1])
        columns = read.reshape(n, case.groups, -1, math.prod(counts))
        y += (filters @ columns).reshape(y.shape)
        written += (filters.swapaxes(1, 2) @ grads).reshape(written.shape)
        dw[(..., *tap)] = (grads @ columns.swapaxes(2, 3)).sum(0).reshape(w.shape[:2])
    return y, unpadded(dx, case.padding), dw


def assert_near(got, expected, dtype="float32"):
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(exact(got), expected, rtol=0, atol=TOLERANCES[dtype] * scale)


def convolve(case, x, w, bias=None):
    return rushlight.convolution(x, w, bias, *case[2:5], False, (0,), case.groups)


def check_convolution(case, layout, dtype="float32", poisoned=False):
    random = np.random.default_rng(0).standard_normal
    values = [random(shape) for shape in (case.input, case.weight, case.weight[:1])]
    if poisoned:
        values[0].flat[[0, -1]] = math.inf, math.nan
    x, w, bias = (laid_out(each, layout, dtype).requires_grad_() for each in values)
    y = convolve(case, x, w, bias)
    grad = laid_out(random(y.shape), layout, dtype)
    with np.errstate(invalid="ignore"):
        expected, *gradients = reference(case, exact(x), exact(w), exact(grad))
    assert_near(y, expected + exact(bias).reshape(-1, *[1] * (y.ndim - 2)), dtype)
    for got, each in zip(rushlight.autograd.grad(y, (x, w), grad), gradients, strict=True):
        assert_near(got, each, dtype)


@pytest.fixture(params=[1, 3, 64])
def threads(request):
    before = rushlight.get_num_threads()
    rushlight.set_num_threads(request.param)
    yield
    rushlight.set_num_threads(before)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", CASES)
def test_convolution_and_its_gradients(name, layout):
    check_convolution(CASES[name], layout)


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_other_dtypes(dtype):
    for name, layout in itertools.product(["ragged channels", "depthwise"], LAYOUTS):
        check_convolution(CASES[name], layout, dtype)


@pytest.mark.parametrize("name", ["ragged channels", "empty phases", "depthwise", "groups"])
def test_nan_and_infinity_reach_only_their_own_sums(name):
    check_convolution(CASES[name], "dense", poisoned=True)


@pytest.mark.usefixtures("threads")
def test_work_is_divided_correctly_and_gives_the_same_bits():
    for name in "long sums", "many boxes", "depthwise":
        check_convolution(CASES[name], "dense")
    case = CASES["many boxes"]
    x, w = (rushlight.randn(shape, requires_grad=True) for shape in case[:2])
    runs = [rushlight.autograd.grad(convolve(case, x, w).square().sum(), (x, w)) for _ in range(3)]
    assert len({b"".join(each.numpy().tobytes() for each in run) for run in runs}) == 1


def test_a_transposed_convolution_adds_its_bias_where_no_window_reaches():
    case = CASES["empty phases"]
    x, w, bias = rushlight.zeros(case.input), rushlight.randn(case.weight), rushlight.randn(3)
    grad = rushlight.randn_like(convolve(case, x, w))
    result = F.conv_transpose2d(grad, w, bias, case.stride, case.padding, (0, 3), 1, case.dilation)
    expected = reference(case, exact(x), exact(w), exact(grad))[1]
    assert_near(result, expected + exact(bias)[:, None, None])


def test_an_empty_batch_gives_a_weight_gradient_of_zero():
    w = rushlight.randn(4, 3, 3, 3, requires_grad=True)
    F.conv2d(rushlight.ones(0, 3, 5, 5), w).sum().backward()
    assert w.grad.shape == w.shape and not w.grad.any()


def test_windows_too_wide_to_stage_are_left_to_the_decomposition():
    x, w = rushlight.full((1, 1, 1), 3.0), rushlight.tensor([[[5.0, 7.0, 11.0]]])
    assert F.conv1d(x, w, padding=1 << 20, dilation=1 << 20).tolist() == [[[21.0]]]


def test_a_stride_far_beyond_the_input_gives_one_window():
    x, w = (
        rushlight.ones(2, 1, 3, 3, requires_grad=True),
        rushlight.ones(1, 1, 3, 3).requires_grad_(),
    )
    y = F.conv2d(x, w, stride=(1 << 40, 1)) + F.max_pool2d(x, 3, (1 << 40, 1))
    y.sum().backward()
    assert (y.flatten().tolist(), x.grad.sum().item(), w.grad.sum().item()) == ([10, 10], 20, 18)


def test_a_long_weight_gradient_stays_accurate():
    x, w = rushlight.full((8, 2, 50_000), 0.1), rushlight.ones(2, 2, 1, requires_grad=True)
    F.conv1d(x, w).sum().backward()
    np.testing.assert_allclose(w.grad.numpy(), 40_000, rtol=3e-5)


# The input's shape, and the windows' size, stride, padding and dilation.
POOLS = [
    ((2, 19, 8, 22), (2, 2), (2, 2), (0, 0), (1, 1)),
    ((1, 9, 75, 70), (3, 3), (2, 1), (1, 1), (1, 2)),
    ((3, 1, 31), (5,), (3,), (2,), (1,)),
    ((1, 8, 4, 5, 6), (2, 3, 2), (1, 2, 3), (1, 1, 0), (1, 1, 1)),
]


def check_max_pool(pool, layout, dtype="float32"):
    shape, size, stride, padding, dilation = pool
    choices = [-math.inf, math.nan, 0, 1, 2]
    values = np.random.default_rng(0).choice(choices, shape, p=[0.6, 0.04, 0.12, 0.12, 0.12])
    x, function = laid_out(values, layout, dtype), getattr(F, f"max_pool{len(size)}d")
    y, indices = function(x.requires_grad_(), *pool[1:], ceil_mode=True, return_indices=True)
    numbers = np.arange(math.prod(shape[2:])).reshape(1, 1, *shape[2:])
    best, where, geometry = np.full(y.shape, -math.inf), -1, (size, stride, dilation, y.shape[2:])
    for (_, value), (_, place) in zip(
        taps(padded(values, padding, -math.inf), *geometry),
        taps(padded(numbers, padding, -1), *geometry),
        strict=True,
    ):
        wins = (value > best) | np.isnan(value) | (where == -1)
        best, where = np.where(wins, value, best), np.where(wins, place, where)
    np.testing.assert_array_equal(exact(y), best)
    np.testing.assert_array_equal(exact(function(x.detach(), *pool[1:], ceil_mode=True)), best)
    np.testing.assert_array_equal(indices.numpy(), where)
    grad = laid_out(np.random.default_rng(1).standard_normal(y.shape), layout, dtype)
    expected = np.zeros((*shape[:2], numbers.size))
    np.add.at(expected, (*np.indices(y.shape)[:2], where), exact(grad))
    assert_near(rushlight.autograd.grad(y, x, grad)[0], expected.reshape(shape), dtype)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("pool", POOLS)
def test_max_pool_takes_the_last_nan_or_the_first_maximum(pool, layout):
    check_max_pool(pool, layout)


def test_a_window_that_meets_only_padding_has_no_gradient():
    x = rushlight.ones(1, 1, 2, requires_grad=True)
    y, indices = F.max_pool1d(x, 2, 1, 1, 3, return_indices=True)
    y.backward(rushlight.ones_like(y))
    assert (y.item(), indices.item(), x.grad.tolist()) == (-math.inf, -1, [[[0, 0]]])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("pool", POOLS)
def test_average_pool_and_its_gradient(pool, layout):
    (shape, size, stride, padding, _), random = pool, np.random.default_rng(0).standard_normal
    x = laid_out(random(shape), layout).requires_grad_()
    y = getattr(F, f"avg_pool{len(size)}d")(x, size, stride, padding)
    grad, weight = laid_out(random(y.shape), layout), (shape[1], 1, *size)
    case = Case(shape, weight, stride, padding, (1,) * len(size), shape[1])
    expected = reference(case, exact(x), np.full(weight, 1 / math.prod(size)), exact(grad))
    assert_near(y, expected[0])
    assert_near(rushlight.autograd.grad(y, x, grad)[0], expected[1])


def check_with_vectors_of(size):
    """LLVM splits or widens vectors, so any processor can run the shapes of another's code."""
    host = host_target()
    TARGETS[host.name] = dataclasses.replace(host, vector_bytes=size, registers=32)
    host_target.cache_clear()
    for layout in LAYOUTS:
        for name in "ragged channels", "depthwise":
            check_convolution(CASES[name], layout)
        check_max_pool(POOLS[0], layout)


@pytest.mark.parametrize("size", [16, 64])
def test_other_vector_widths(size):
    process = multiprocessing.get_context("spawn").Process(
        target=check_with_vectors_of, args=[size]
    )
    process.start()
    process.join()
    assert process.exitcode == 0


@pytest.mark.parametrize("name", TARGETS)
def test_compiles_for_every_target(name):
    vector = sum_vector("float32", TARGETS[name])
    emitters = correlation.emit, weight_gradient.emit, maxima.emit_gradient
    for generate in (
        functools.partial(staging.generate_stage, "float32", 0),
        functools.partial(staging.generate_unstage, vector, "float32"),
        functools.partial(tile.generate_product, vector, TARGETS[name].registers // 8, False),
        launcher.task_function(functools.partial(maxima.emit, "float32", True)),
        *(launcher.task_function(functools.partial(emit, "float32")) for emit in emitters),
    ):
        assert jit.compile_object(generate, "kernel", TARGETS[name])
