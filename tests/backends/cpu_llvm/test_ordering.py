"""Sorting and selecting, at sizes that reach the CPU's own kernels."""

import numpy as np
import pytest

import rushlight as rl

RNG = np.random.default_rng(0)
DTYPES = [np.uint8, np.int32, np.int64, np.float16, np.float32, np.float64]


def awkward(dtype, *shape):
    """Many ties, the extremes of the dtype, and numbers that differ only in their last bit."""
    if np.issubdtype(dtype, np.integer):
        least, greatest = np.iinfo(dtype).min, np.iinfo(dtype).max
        edges = [least, least + 1, greatest - 1, greatest]
    else:
        edges = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, -1.5, 1, 1 + np.finfo(dtype).eps]
    return RNG.choice(np.concatenate([np.array(edges, dtype), np.arange(99, dtype=dtype)]), shape)


def descending(array):
    return array.shape[-1] - 1 - np.argsort(array[..., ::-1], kind="stable")[..., ::-1]


@pytest.mark.parametrize("dtype", DTYPES)
def test_large_sorts_are_stable_with_nan_last(dtype):
    spread = (RNG.random(1500) * 250).astype(dtype)
    for array in awkward(dtype, 3, 700), awkward(dtype, 300, 5).T, awkward(dtype, 2000, 1), spread:
        x = rl.from_numpy(array)
        np.testing.assert_array_equal(x.argsort(), np.argsort(array, kind="stable"))
        np.testing.assert_array_equal(x.argsort(descending=True), descending(array))


@pytest.mark.parametrize("dtype", DTYPES)
def test_topk_is_the_start_of_the_stable_order(dtype):
    for array in awkward(dtype, 130, 301), np.sort(awkward(dtype, 301)), awkward(dtype, 2, 17):
        x = rl.from_numpy(array)
        for k in [k for k in (1, 16, 17, 128, 129) if k <= array.shape[-1]]:
            np.testing.assert_array_equal(x.topk(k).indices, descending(array)[..., :k])
            least = np.argsort(array, kind="stable")[..., :k]
            np.testing.assert_array_equal(x.topk(k, largest=False).indices, least)
