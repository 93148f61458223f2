"""The collectives give what NumPy computes from every rank's data."""

import math
import os
import time
from datetime import timedelta

import numpy as np
import pytest

import rushlight as rl
import rushlight.distributed as dist
from rushlight.distributed import ReduceOp
from rushlight.tensors import dtypes, host

REDUCTIONS = {
    ReduceOp.SUM: np.add,
    ReduceOp.PRODUCT: np.multiply,
    ReduceOp.MIN: np.minimum,
    ReduceOp.MAX: np.maximum,
}
BITWISE = {
    ReduceOp.BAND: np.bitwise_and,
    ReduceOp.BOR: np.bitwise_or,
    ReduceOp.BXOR: np.bitwise_xor,
}


class Case:
    """Tensors of one dtype, device and layout, and a way to call with them."""

    def __init__(self, dtype, device, is_strided):
        self.dtype, self.device, self.is_strided = dtype, device, is_strided

    def data(self, *shape):
        """The same on every rank, and small enough for every dtype to combine exactly."""
        numbers = np.random.default_rng(shape).integers(-2, 4, shape)
        return (numbers > 0 if self.dtype is rl.bool else numbers).astype(self.dtype._numpy)

    def tensor(self, array):
        if not self.is_strided:
            return host.from_array(np.stack([array, array]), rl.device(self.device))[1]
        spread = host.from_array(np.stack([array.T, array.T], -1), rl.device(self.device))
        return spread[..., 1].permute(*reversed(range(array.ndim)))

    def blank(self, *shape):
        return self.tensor(np.ones(shape, self.dtype._numpy))

    def call(self, collective, *args, **kwargs):
        work = collective(*args, **kwargs, async_op=self.is_strided)
        assert work.wait() and work.is_completed() if self.is_strided else work is None


@pytest.fixture(params=dtypes.REAL, ids=str)
def cases(request, device):
    return [Case(request.param, device, is_strided) for is_strided in (False, True)]


def check(tensors, expected):
    arrays = list(map(host.to_array, tensors)) if isinstance(tensors, list) else None
    got = host.to_array(tensors) if arrays is None else np.stack(arrays)
    assert got.tolist() == np.asarray(expected).astype(got.dtype).tolist()


def test_reductions(cases, rank, size):
    for case in cases:
        data, is_float = case.data(size, size, 2, 3), case.dtype.is_floating_point
        for op, function in (REDUCTIONS | ({} if is_float else BITWISE)).items():
            expected = function.reduce(data, dtype=data.dtype)
            case.call(dist.all_reduce, x := case.tensor(data[rank]), op)
            check(x, expected)
            case.call(dist.reduce, x := case.tensor(data[rank]), 1, op)
            check(x, expected if rank == 1 else data[rank])
            case.call(
                dist.reduce_scatter_tensor, x := case.blank(2, 3), case.tensor(data[rank]), op
            )
            check(x, expected[rank])
        case.call(dist.reduce_scatter, x := case.blank(2, 3), list(map(case.tensor, data[rank])))
        check(x, data.sum(0)[rank])
        if is_float:
            case.call(dist.all_reduce, x := case.tensor(data[rank]), ReduceOp.AVG)
            check(x, data.astype(float).mean(0))


def test_movements(cases, rank, size):
    for case in cases:
        data = case.data(size, size, 2, 3)
        own, parts = case.tensor(data[rank, 0]), list(map(case.tensor, data[rank]))
        case.call(dist.broadcast, x := case.tensor(data[rank]), size - 1)
        check(x, data[-1])
        case.call(dist.all_gather, found := [case.blank(2, 3) for _ in data], own)
        check(found, data[:, 0])
        case.call(dist.all_gather_into_tensor, x := case.blank(size, 2, 3), own)
        check(x, data[:, 0])
        found = [case.blank(2, 3) for _ in data]
        case.call(dist.gather, own, found if rank == 1 else None, 1)
        check(found, data[:, 0] if rank == 1 else np.ones((size, 2, 3)))
        case.call(dist.scatter, x := case.blank(2, 3), parts if rank == 0 else None)
        check(x, data[0, rank])
        case.call(dist.all_to_all, found, parts)
        check(found, data[:, rank])
        case.call(dist.all_to_all_single, x := case.tensor(data[rank]), x)
        check(x, data[:, rank])
        sending = dist.isend(own, (rank + 1) % size)
        x = case.blank(2, 3)
        assert dist.recv(x) == (rank - 1) % size and sending.wait()
        check(x, data[rank - 1, 0])
        dist.barrier()


def test_a_device_uses_its_own_collectives_unless_mpi_is_asked_for(linked, size):
    group, x = dist.new_group(backend="gloo"), rl.ones(2, device="linked")
    for chosen, expected in ((group, set()), (None, {"all_reduce", "broadcast", "all_gather"})):
        linked.clear()
        dist.all_reduce(x, group=chosen)
        dist.broadcast(x, 0, chosen)
        dist.all_gather_into_tensor(x.new_empty(size, 2), x, chosen)
        assert linked == expected
    assert x.tolist() == [size**2] * 2 and dist.get_backend(group) == "gloo"


@pytest.mark.parametrize("dtype", [rl.bfloat16, rl.float32, rl.float64], ids=str)
def test_nan_wins_an_extreme_on_every_rank(rank, size, dtype):
    for op, expected in ((ReduceOp.MAX, [-1, math.inf]), (ReduceOp.MIN, [-size, 0])):
        x = rl.tensor([*[0] * size, -1 - rank, math.inf if rank else 0], dtype=dtype)
        x[rank] = math.nan
        dist.all_reduce(x, op)
        assert x[:size].isnan().all() and x[size:].tolist() == expected


def test_halves_are_added_in_float32():
    x = rl.tensor([6e4], dtype=rl.float16)
    dist.all_reduce(x, ReduceOp.AVG)
    assert x.tolist() == [6e4]


def test_parts_may_be_uneven_or_empty(device, rank, size):
    found = [rl.empty(count, device=device) for count in range(size)]
    dist.all_gather(found, rl.full((rank,), 1.0 * rank, device=device))
    assert [x.tolist() for x in found] == [[count] * count for count in range(size)]
    dist.reduce_scatter(x := rl.empty(rank, device=device), found)
    assert x.tolist() == [rank * size] * rank
    x, sent = rl.empty(rank * size, 1, device=device), rl.cat(found)[:, None] + 10 * rank
    dist.all_to_all_single(x, sent, [rank] * size, list(range(size)))
    assert x[:, 0].tolist() == [rank + 10 * other for other in range(size) for _ in range(rank)]
    dist.all_reduce(rl.empty(0, 3, device=device))
    dist.all_reduce(x := rl.tensor(2.0, device=device, requires_grad=True))
    assert x.item() == 2 * size and x.is_leaf


def test_an_input_may_lie_in_the_output(device, rank, size):
    x = rl.full((size, 2), rank, device=device)
    dist.all_gather_into_tensor(x, x[rank])
    assert x.tolist() == [[other] * 2 for other in range(size)]


def test_large_tensors(rank, size):
    x = rl.arange(3_000_001.0) + rank
    dist.all_reduce(x)
    assert x.equal(rl.arange(3_000_001.0) * size + sum(range(size)))
    y, after, before = rl.empty_like(x), (rank + 1) % size, (rank - 1) % size
    transfers = [dist.P2POp(dist.isend, x + rank, after), dist.P2POp(dist.irecv, y, before)]
    assert all([work.wait() for work in dist.batch_isend_irecv(transfers)])  # noqa: C419
    assert y.equal(x + before)


def test_the_ranks_are_on_the_expected_hosts(size):
    from mpi4py import MPI

    neighbours = MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED).size
    assert neighbours == int(os.environ["LOCAL_WORLD_SIZE"])
    assert neighbours == size // int(os.environ.get("EXPECTED_HOSTS", 1))


def test_work_goes_on_in_the_background_and_in_order(rank, size):
    x = rl.ones(1)
    if rank:
        dist.recv(rl.empty(1), 0)
    works = [dist.all_reduce(x, async_op=True) for _ in range(3)]
    if not rank:
        assert not works[0].is_completed()
        with pytest.raises(RuntimeError, match=r"all_reduce.* did not complete"):
            works[0].wait(timedelta(milliseconds=10))
        for other in range(1, size):
            dist.send(rl.ones(1), other)
    while x.item() != size**3:  # with no call into the library
        time.sleep(0.001)
    assert works[-1].result()[0].item() == size**3


def test_messages_are_matched_by_tag_and_checked_for_size(rank):
    if rank == 0:
        for tag, count in enumerate([2, 2, 1, 3]):
            dist.isend(rl.full((count,), tag), 1, tag=tag)
    elif rank == 1:
        x = rl.empty(2, dtype=rl.int64)
        for tag in (1, 0):
            assert dist.recv(x, 0, tag=tag) == 0 and x.tolist() == [tag] * 2
        for tag, word in ((2, "fewer"), (3, "more")):
            with pytest.raises(RuntimeError, match=f"has {word} bytes"):
                dist.recv(x, 0, tag=tag)
    dist.barrier()


def test_objects(rank, size):
    everyones = [{"rank": other, "text": "x" * 1000 * other} for other in range(size)]
    dist.all_gather_object(found := [None] * size, everyones[rank])
    assert found == everyones
    dist.gather_object(everyones[rank], found := [None] * size if rank == 1 else None, 1)
    assert found == (everyones if rank == 1 else None)
    dist.broadcast_object_list(found := [rank, rl.tensor([rank])], 1)
    assert found[0] == 1 and found[1].tolist() == [1]
    dist.scatter_object_list(found := [None], everyones if rank == 0 else None)
    assert found == [everyones[rank]]
    if rank == 0:
        dist.send_object_list(everyones, 1)
    elif rank == 1:
        assert dist.recv_object_list(found := [None] * size) == 0 and found == everyones


@pytest.mark.parametrize("is_local", [False, True])
def test_a_group_counts_its_own_ranks(rank, size, is_local):
    members = list(range(1, size))
    group, x = dist.new_group(members[::-1], use_local_synchronization=is_local), rl.tensor([rank])
    if rank == 0:
        assert group == dist.GroupMember.NON_GROUP_MEMBER and dist.get_rank(group) == -1
        with pytest.warns(UserWarning, match="not in the group"):
            dist.all_reduce(x, group=group)
        return
    assert (dist.get_rank(group), dist.get_world_size(group)) == (rank - 1, size - 1)
    assert dist.get_process_group_ranks(group) == members
    assert (dist.get_global_rank(group, 0), dist.get_group_rank(group, 1)) == (1, 0)
    dist.all_reduce(total := x.clone(), group=group)
    dist.broadcast(first := x.clone(), 1, group)
    dist.broadcast(x, group=group, group_src=size - 2)
    assert (total.item(), first.item(), x.item()) == (sum(members), 1, size - 1)
    dist.destroy_process_group(group)
    with pytest.raises(ValueError, match="has been destroyed"):
        dist.barrier(group)


def test_a_compiled_function_can_communicate(rank, size):
    @rl.compile
    def step(x):
        y = x * 2
        earlier = y + 1
        dist.all_reduce(y)
        dist.all_reduce(x, async_op=True).wait()
        return earlier, y + x

    for _ in range(3):
        assert [x.item() for x in step(rl.ones(1))] == [3, 3 * size]


@pytest.mark.parametrize(
    ("kind", "message", "attempt"),
    [
        (TypeError, "expected a tensor", lambda x: dist.all_reduce([x])),
        (TypeError, "must be a ReduceOp", lambda x: dist.all_reduce(x, "sum")),
        (ValueError, "cannot reduce", lambda x: dist.all_reduce(x, ReduceOp.BOR)),
        (ValueError, "cannot reduce", lambda x: dist.all_reduce(x.long(), ReduceOp.AVG)),
        (ValueError, "share memory", lambda x: dist.all_reduce(x.expand(2, 5))),
        (ValueError, "holds no data", lambda x: dist.all_reduce(x.to("meta"))),
        (ValueError, "rank 9 is not in", lambda x: dist.broadcast(x, 9)),
        (ValueError, "not both", lambda x: dist.broadcast(x, 0, group_src=0)),
        (ValueError, "a tensor for each", lambda x: dist.all_gather([x], x)),
        (ValueError, "must be equal", lambda x: dist.all_gather_into_tensor(x.long(), x)),
        (ValueError, "elements, got", lambda x: dist.reduce_scatter_tensor(x, x)),
        (ValueError, "cannot split", lambda x: dist.all_to_all_single(x, x)),
        (ValueError, "itself", lambda x: dist.send(x, dist.get_rank())),
        (ValueError, "the tag", lambda x: dist.irecv(x, tag=-1)),
        (ValueError, "distinct ranks", lambda x: dist.new_group([0, 0])),
        (ValueError, "no backend", lambda x: dist.new_group(backend="pigeon")),
        (ValueError, "twice", lambda x: dist.init_process_group()),
        (TypeError, "timedelta", lambda x: dist.barrier(timeout=3)),
    ],
)
def test_bad_input_is_refused_before_anything_is_sent(kind, message, attempt):
    with pytest.raises(kind, match=message):
        attempt(rl.ones(5))
    dist.barrier()


def test_complex_numbers_are_summed_and_have_no_maximum(device):
    rank, size = dist.get_rank(), dist.get_world_size()
    z = rl.tensor([complex(rank, 1)], device=device)
    dist.all_reduce(z)
    assert z.item() == complex(sum(range(size)), size)
    with pytest.raises(ValueError, match="cannot reduce"):
        dist.all_reduce(z, ReduceOp.MAX)
