"""NCCL's part in collectives, with a thread for the rank on each of two emulated GPUs."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import rushlight as rl
from rushlight.tensors import dtypes
from rushlight.tensors.runtime import device_types


@pytest.fixture
def ranks():
    runtime, shared = device_types["cuda"].runtime, []

    def share(value):
        shared.append(value)
        return shared[0]

    made = [runtime.collectives(rank, rank, 2, share) for rank in range(2)]
    yield made
    for collectives in made:
        collectives.close()


def on_each(ranks, values, call):
    """The tensors after the call. They start within their storage."""
    tensors = [rl.cat([x, x]).to(f"cuda:{rank}")[len(x) :] for rank, x in enumerate(values)]
    for rank in range(2):
        rl.cuda.synchronize(rank)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(call, ranks, tensors))
    return [tensor.tolist() for tensor in tensors]


@pytest.mark.parametrize("dtype", dtypes.REAL, ids=str)
def test_it_reduces_rightly_or_declines(ranks, dtype):
    values = [rl.tensor(each).to(dtype) for each in ([1, 5, 3], [4, 2, 3])]
    expected = {"sum": [5, 7, 6], "prod": [4, 10, 9], "min": [1, 2, 3], "max": [4, 5, 3]}
    taken = [op for op in expected if ranks[0].reduces(dtype, op)]
    assert len(taken) == (0 if dtype in (rl.bool, rl.int16) else 4 - 2 * dtype.is_floating_point)
    for op in taken:
        assert on_each(ranks, values, lambda x, y, op=op: x.all_reduce(y, op)) == [expected[op]] * 2


def test_it_broadcasts_and_gathers_any_dtype(ranks):
    values = [rl.tensor(each, dtype=rl.int16) for each in ([1, -2], [300, 4])]
    assert on_each(ranks, values, lambda own, x: own.broadcast(x, 1)) == [[300, 4]] * 2
    results = [rl.zeros(4, dtype=rl.int16, device=f"cuda:{rank}") for rank in range(2)]
    on_each(ranks, values, lambda own, x: own.all_gather(results[x.device.index], x))
    assert [result.tolist() for result in results] == [[1, -2, 300, 4]] * 2
