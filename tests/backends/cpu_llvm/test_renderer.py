"""Generated loops, at the sizes and strides where their structure changes."""

import ml_dtypes
import numpy as np
import pytest

import rushlight as rl
from rushlight.dispatch.operator import forget_plans
from rushlight_cpu_llvm import jit
from rushlight_cpu_llvm.renderer import CpuRenderer, schedule
from rushlight_cpu_llvm.target import TARGETS

RNG = np.random.default_rng(0)
F = rl.nn.functional


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
@pytest.mark.parametrize("step", [1, 2, 3])
def test_every_tail_is_computed_and_nothing_past_it_is_written(dtype, step):
    for size in range(70):
        array = np.arange(step * size + 40).astype(dtype)
        expected = array.copy()
        expected[2 : 2 + step * size : step] += 1
        rl.from_numpy(array)[2 : 2 + step * size : step].add_(1)
        np.testing.assert_array_equal(array, expected)


@pytest.mark.parametrize("count", [1, 2, 7])
@pytest.mark.parametrize(
    "shape", [(300_007,), (3, 100_003), (100_003, 3), (37, 41, 203), (5000, 65)]
)
def test_any_division_into_tasks_gives_the_right_answer(threads, count, shape):
    threads(count)
    array = RNG.integers(-1000, 1000, shape)
    x = rl.from_numpy(array)
    np.testing.assert_array_equal(
        x.transpose(0, -1) * 2 + x[..., :1].transpose(0, -1),
        (array * 2 + array[..., :1]).swapaxes(0, -1),
    )
    for dim in (None, 0, -1, (0, -1)[: len(shape)]):
        np.testing.assert_array_equal(x.sum(dim), array.sum(dim))
        np.testing.assert_array_equal(x.amax(dim), array.max(dim))
    np.testing.assert_array_equal(x.cumsum(0), array.cumsum(0))
    np.testing.assert_allclose(x.double().mean(), array.mean())


@pytest.mark.parametrize(
    ("shape", "dim"), [((5_000_000,), 0), ((1_000_000, 5), 0), ((999, 3, 1001), (0, 2))]
)
def test_long_sums_stay_accurate_along_every_axis(shape, dim):
    np.testing.assert_allclose(rl.full(shape, 0.7).mean(dim), np.float32(0.7), rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
def test_tiles_transpose_with_every_kind_of_edge(threads, dtype):
    threads(3)
    for shape in (2, 8, 1100), (3, 129, 67), (2, 1100, 9), (2, 64, 192), (2, 3, 3000), (2, 3000, 3):
        array = RNG.integers(0, 200, shape).astype(dtype)
        expected = np.zeros((shape[0], shape[2] + 1, shape[1] + 1), dtype)
        out = rl.from_numpy(expected.copy())
        expected[:, :-1, :-1] = array.swapaxes(1, 2)
        out[:, :-1, :-1] = rl.from_numpy(array).mT
        np.testing.assert_array_equal(out, expected)


def test_tiles_keep_broadcasts_positions_and_operands_that_are_written():
    a, b, row = (RNG.random(shape) for shape in [(70, 20, 13), (13, 20, 70), (13,)])
    x, y = rl.from_numpy(a.copy()), rl.from_numpy(b).permute(2, 1, 0)
    np.testing.assert_array_equal(x.addcmul_(y, rl.from_numpy(row)), a + b.T * row)
    drawn = [
        blank.uniform_(generator=rl.Generator().manual_seed(1))
        for blank in (rl.empty(6000, 3), rl.empty(6000, 4)[:, :3])
    ]
    assert rl.equal(*drawn)


def test_many_short_rows_run_side_by_side():
    array = RNG.standard_normal((1027, 7), np.float32)
    terms, x = np.exp(array.astype(np.float64)), rl.from_numpy(array)
    np.testing.assert_allclose(x.softmax(1), terms / terms.sum(1, keepdims=True), rtol=2e-6)
    np.testing.assert_array_equal(x.cummax(1).values, np.maximum.accumulate(array, 1))


def test_nan_wins_a_maximum_from_any_lane():
    for size in (1, 15, 16, 33):
        x = rl.from_numpy(np.where(np.eye(size), np.nan, 1).astype(np.float32))
        assert x.amax(0).isnan().all() and x.amin(1).isnan().all()
        assert x.argmax(1).tolist() == x.argmin(0).tolist() == list(range(size))


@pytest.mark.parametrize(
    ("ours", "theirs"), [(rl.float16, np.float16), (rl.bfloat16, ml_dtypes.bfloat16)]
)
def test_every_half_value_widens_and_every_midpoint_rounds_to_even(ours, theirs):
    with np.errstate(all="ignore"):
        halves = np.arange(2**16, dtype=np.uint16).view(theirs)
        wide = halves.astype(np.float32)
        middles = wide[:-1] / 2 + wide[1:] / 2
        probes = np.concatenate([middles, np.nextafter(middles, 0), np.float32([65520, 3.4e38])])
        expected = probes.astype(theirs).astype(np.float32)
    np.testing.assert_array_equal(rl.from_numpy(halves).float(), wide)
    np.testing.assert_array_equal(rl.from_numpy(probes).to(ours).float(), expected)


def test_integer_edge_cases_raise_or_wrap_and_never_trap():
    least = rl.tensor([-(2**63), 7] * 20)
    assert (least // -1).tolist() == [-(2**63), -7] * 20
    assert (least % -1).tolist() == [0] * 40
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        least // (rl.arange(40) - 39)
    assert (least[:3] // rl.arange(1, 4)).shape == (3,)  # the unused lanes hold zeros


def test_results_are_the_same_bits_every_time():
    x = rl.randn(700, 900)
    assert len({(x.softmax(0) @ x.t()).sum().item() for _ in range(10)}) == 1


@pytest.fixture(scope="module")
def training_kernels():
    seen, render = {}, CpuRenderer.render

    def record(self, kernel, geometry, index):
        seen[kernel.text] = kernel, geometry
        return render(self, kernel, geometry, index)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CpuRenderer, "render", record)
        forget_plans()
        table, tokens = rl.randn(9, 8, requires_grad=True), rl.randint(8, (5,))
        hidden = F.gelu(F.layer_norm(F.embedding(tokens, table), (8,))).half().bfloat16()
        F.cross_entropy(hidden.float().t().cumsum(0).t(), tokens // 2).backward()
    forget_plans()
    return list(seen.values())


@pytest.mark.parametrize(
    ("name", "register"), [("avx512", "zmm"), ("avx2", "ymm"), ("sse", "xmm"), ("neon", ".4s")]
)
def test_a_training_steps_kernels_compile_to_each_targets_vectors(training_kernels, name, register):
    target = TARGETS[name]
    listings = [
        jit.assembly(
            schedule.generator(kernel, schedule.choose_variant(kernel, geometry, target)), target
        )
        for kernel, geometry in training_kernels
    ]
    assert sum(register in listing for listing in listings) > len(listings) / 2
