"""Sizes and layouts beyond the conformance kit's: many blocks, second passes, wide offsets."""

import numpy as np
import pytest

import rushlight as rl
from rushlight import plugin
from rushlight.dispatch.operator import forget_plans
from rushlight_cuda_cupy.renderer import schedule


def integers(*shape, dtype=np.float32):
    """Small, so that their sums are exact in any order."""
    return np.random.default_rng(0).integers(-4, 5, shape).astype(dtype)


def cuda(array):
    return rl.from_numpy(array).cuda()


def assert_equal(tensor, expected):
    np.testing.assert_array_equal(tensor.cpu().numpy(), expected)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.float64])
@pytest.mark.parametrize("start", [0, 1])
def test_pointwise_at_any_alignment_writes_its_own_elements_alone(dtype, start):
    array = integers(600_003, dtype=dtype)
    x = cuda(array)
    x[start:-2] += x[2 : len(x) - start].clone()
    array[start:-2] += array[2 : len(x) - start].copy()
    assert_equal(x, array)


def test_more_dimensions_than_usual():
    array, order = integers(2, 3, 2, 3, 2, 3, 5), (6, 4, 2, 0, 5, 3, 1)
    assert_equal(cuda(array).permute(order).contiguous(), array.transpose(order))
    assert_equal(cuda(array).sum((0, 2, 4, 6)), array.sum((0, 2, 4, 6)))


@pytest.mark.parametrize(
    ("shape", "dims"),
    [
        *[((200_003,), (0,)), ((3, 50_001), (1,)), ((50_001, 3), (0,)), ((1031, 67), (1,))],
        *[((1031, 67), (0,)), ((9001, 2), (1,)), ((37, 5, 1001), (0, 2)), ((7, 3001, 33), (1,))],
    ],
    ids=str,
)
def test_reductions(shape, dims):
    array = integers(*shape)
    array.flat[array.size // 3] = 9
    x = cuda(array)
    assert_equal(x.sum(dims), array.sum(dims))
    assert_equal(x.amax(dims), array.max(dims))
    assert_equal(x.argmax(dims[0]), array.argmax(dims[0]))
    np.testing.assert_allclose(x.var(dims).cpu(), array.var(dims, np.float64, ddof=1), rtol=1e-5)


def test_a_long_sum_does_not_drift():
    x = rl.full((1,), 0.1, device="cuda").expand(3_000_000)
    assert x.sum().item() == pytest.approx(300_000, rel=2e-6)


@pytest.mark.parametrize("dim", [0, 1])
def test_softmax_and_its_gradient_on_long_rows(dim):
    x, weights = rl.randn(70, 2051), rl.randn(70, 2051)
    results = []
    for leaf in (x.double().requires_grad_(), x.cuda().requires_grad_()):
        y = leaf.softmax(dim)
        (y * weights.to(y)).sum().backward()
        results.append((y.float().cpu(), leaf.grad.float().cpu()))
    rl.testing.assert_close(*results, atol=1e-7, rtol=1e-4)


@pytest.mark.parametrize(
    ("shape", "dim"),
    [((50_003,), 0), ((16_384,), 0), ((3, 20_001), 1), ((20_001, 3), 0), ((70, 300), 1)],
    ids=str,
)
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_scans(shape, dim, dtype):
    array = integers(*shape, dtype=dtype)
    signs = np.where(array < 0, -1, 1).astype(dtype)
    assert_equal(cuda(signs).cumprod(dim), signs.cumprod(dim))
    assert_equal(cuda(array).cumsum_(dim), array.cumsum(dim))
    assert_equal(cuda(array > 0).cumsum(dim), (array > 0).cumsum(dim))


def test_a_long_mask_selects_in_order():
    array = integers(30_001)
    x = cuda(array)
    assert_equal(x[x > 1], array[array > 1])


@pytest.mark.parametrize("shape", [(20_001,), (5, 1025)], ids=str)
def test_sorting_is_stable_with_nan_last(shape):
    array = integers(*shape)
    array[array == 3] = np.nan
    assert_equal(cuda(array).argsort(stable=True), array.argsort(kind="stable"))


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.float32, np.float64])
def test_colliding_scatters_lose_nothing(dtype):
    values, index = integers(20_000, dtype=dtype), np.arange(20_000) % 7
    total, most = np.zeros(7, dtype), np.full(7, -9, dtype)
    added = cuda(total).index_add_(0, cuda(index), cuda(values))
    greatest = cuda(most).scatter_reduce_(0, cuda(index), cuda(values), "amax")
    np.add.at(total, index, values)
    np.maximum.at(most, index, values)
    assert_equal(added, total)
    assert_equal(greatest, most)


def test_a_deterministic_scatter_goes_in_order():
    values, index = rl.randn(3000), rl.arange(3000) % 2
    rl.use_deterministic_algorithms(True)
    try:
        added = rl.zeros(2, device="cuda").scatter_add_(0, index.cuda(), values.cuda())
        last = rl.zeros(2, device="cuda").scatter_(0, index.cuda(), values.cuda())
    finally:
        rl.use_deterministic_algorithms(False)
    assert_equal(added, values.numpy().reshape(-1, 2).cumsum(0)[-1])
    assert_equal(last, values[-2:].numpy())


LAYOUTS = {
    "plain": lambda x: x,
    "transposed": lambda x: x.mT.contiguous().mT,
    "padded": lambda x: rl.cat([x, x], -1)[..., : x.shape[-1]],
    "strided": lambda x: x.repeat_interleave(2, -1)[..., ::2],
}


@pytest.mark.parametrize("batches", [((), ()), ((2,), (2,)), ((3, 2), ()), ((), (2,))], ids=str)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int64])
def test_products_in_every_layout(batches, dtype):
    a, b = integers(*batches[0], 5, 7, dtype=dtype), integers(*batches[1], 7, 3, dtype=dtype)
    for left in LAYOUTS.values():
        for right in LAYOUTS.values():
            assert_equal(left(cuda(a)) @ right(cuda(b)), a @ b)


@pytest.mark.parametrize("weight", [(3, 7), (7,)], ids=str)
@pytest.mark.parametrize("input", [(7,), (5, 7), (2, 5, 7), (0, 7)], ids=str)
def test_linear(input, weight):
    x, w, bias = integers(*input), integers(*weight), integers(*weight[:-1])
    assert_equal(rl.nn.functional.linear(cuda(x), cuda(w)), x @ w.T)
    assert_equal(rl.nn.functional.linear(cuda(x), cuda(w), cuda(bias)), x @ w.T + bias)


def test_a_row_overwrites_its_value_only_once_the_whole_team_has_read_it():
    old = plugin.Value("load", rl.float32, (), 0)
    spread = plugin.Sweep((plugin.Value("store", rl.float32, (old,), 1),))
    new = plugin.Value("neg", rl.float32, (old,))
    arrays = plugin.Array(rl.float32, True, False), plugin.Array(rl.float32, True, True)
    body = old, spread, new, plugin.Value("store", rl.float32, (new,), 0)
    geometry = plugin.Geometry((2,), (4096,), ((1, 0), (4096, 1)))
    launch = schedule.CudaRenderer().render(plugin.Kernel(arrays, (), 0, body), geometry, 0)
    for _ in range(2):  # the emulator runs the threads in one order and then in the other
        values, out = cuda(np.float32([1, 2])), rl.empty(2, 4096, device="cuda")
        launch(*plugin.memory(values), *plugin.memory(out))
        assert_equal(out, np.repeat([[1], [2]], 4096, 1))
        assert_equal(values, [-1, -2])


def test_subnormal_numbers_are_kept():
    assert_equal(cuda(np.float32([1e-38])) / 16, np.float32([1e-38]) / 16)


def test_offsets_beyond_32_bits():
    whole = rl.empty((1 << 32) + 64, dtype=rl.uint8, device="cuda")
    x, array = whole.as_strided((3, 20), (1 << 31, 1)), np.arange(60, dtype=np.uint8).reshape(3, 20)
    x.copy_(cuda(array))
    assert_equal(whole[1 << 32 :][:20], array[2])
    assert_equal(x + 1, array + 1)
    assert_equal(x.sum(0), array.sum(0))
    assert_equal(whole[rl.tensor([1 << 31, (1 << 32) + 1], device="cuda")], [20, 41])
    del whole, x
    rl.cuda.empty_cache()


def test_every_kind_of_kernel_with_wide_offsets(monkeypatch, request):
    monkeypatch.setattr(schedule, "_NARROW_LIMIT", 0)
    forget_plans()
    request.addfinalizer(forget_plans)
    test_more_dimensions_than_usual()
    test_reductions((37, 5, 1001), (0, 2))
    test_scans((16_384,), 0, np.float32)
    test_colliding_scatters_lose_nothing(np.float32)


def test_complex_numbers_run_as_pairs_of_real_ones():
    z = integers(3, 700) + 1j * integers(700, 3).T
    x = cuda(z)
    assert_equal((x * x.conj() + 2j * x).sum(1), (z * z.conj() + 2j * z).sum(1))
    assert_equal(x @ x[[2, 0]].mH, z @ z[[2, 0]].conj().T)
