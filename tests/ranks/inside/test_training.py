"""Ranks that share a batch get the losses and weights of one process that has all of it."""

import contextlib
import copy
import pickle

import pytest

import rushlight as rl
import rushlight.distributed as dist
from rushlight import nn
from rushlight.distributed import _reducer
from rushlight.distributed.optim import ZeroRedundancyOptimizer
from rushlight.nn import functional as F
from rushlight.nn.parallel import DistributedDataParallel as DDP
from rushlight.testing import assert_close
from rushlight.utils.checkpoint import checkpoint
from rushlight.utils.data import DistributedSampler

TINY = 1e-4  # megabytes in a bucket, so that there are several


def network(seed=0):
    rl.manual_seed(seed)
    layers = nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3)
    return nn.Sequential(*layers)


def batches(device="cpu", count=4):
    rl.manual_seed(99)
    return [(rl.randn(12, 6).to(device), rl.randn(12, 3).to(device)) for _ in range(count)]


def share(tensor):
    return tensor.chunk(dist.get_world_size())[dist.get_rank()]


def sgd(model):
    return rl.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=0.01)


def step(model, optimizer, inputs, targets):
    optimizer.zero_grad()
    (loss := F.mse_loss(model(inputs), targets)).backward()
    optimizer.step()
    return loss.detach()


def test_a_sparse_gradient_is_refused():
    model = DDP(nn.Embedding(3, 2, sparse=True))
    with pytest.raises(NotImplementedError, match=r"weight has a gradient of layout torch\.sparse"):
        model(rl.tensor([1])).sum().backward()


def assert_replicas_agree(model):
    own = [param.tolist() for param in model.parameters()]
    dist.all_gather_object(everyones := [None] * dist.get_world_size(), own)
    assert all(theirs == own for theirs in everyones)


def assert_trains_alike(alone, wrapped, device="cpu", shared_step=step):
    ours, theirs = sgd(wrapped), sgd(alone)
    for inputs, targets in batches(device):
        loss = shared_step(wrapped, ours, share(inputs), share(targets))
        dist.all_reduce(loss, dist.ReduceOp.AVG)
        assert_close(loss, step(alone, theirs, inputs, targets))
    assert_close(list(wrapped.state_dict().values()), list(alone.state_dict().values()))
    assert_replicas_agree(wrapped)


def gradients(model):
    return [param.grad for param in model.parameters()]


@pytest.mark.parametrize(
    "options", [{}, {"bucket_cap_mb": TINY}, {"bucket_cap_mb": 0, "gradient_as_bucket_view": True}]
)
def test_the_whole_batch_is_matched(device, rank, options):
    wrapped = DDP(network(seed=rank).to(device), **options)
    assert_trains_alike(network().to(device), wrapped, device)


@pytest.mark.parametrize("where", ["outside", "inside", "step"])
def test_it_trains_under_compile(rank, where):
    model = network(seed=rank)
    model.register_buffer("unused", rl.full((2,), rank))
    (alone := network()).register_buffer("unused", rl.full((2,), 0))
    wrapped = DDP(rl.compile(model) if where == "inside" else model, bucket_cap_mb=TINY)
    wrapped = rl.compile(wrapped, fullgraph=True) if where == "outside" else wrapped
    assert_trains_alike(alone, wrapped, shared_step=rl.compile(step) if where == "step" else step)


def test_buckets_are_sent_while_the_backward_goes_on(monkeypatch):
    events, wrapped = [], DDP(network(), bucket_cap_mb=TINY)

    def all_reduce(*args, **kwargs):
        events.append("sent" if kwargs["async_op"] else "waited for")
        return dist.all_reduce(*args, **kwargs)

    monkeypatch.setattr(_reducer, "all_reduce", all_reduce)
    wrapped.module[0].weight.register_hook(lambda _: events.append("first layer"))
    wrapped(rl.ones(1, 6)).sum().backward()
    assert events == ["sent", "sent", "first layer", "waited for"]


@pytest.mark.parametrize("as_view", [False, True])
def test_no_sync_accumulates_on_each_rank(as_view):
    alone, local = network(), network()
    wrapped = DDP(network(), bucket_cap_mb=TINY, gradient_as_bucket_view=as_view)
    for number, (inputs, targets) in enumerate(batches()):
        with contextlib.nullcontext() if number >= 2 else wrapped.no_sync():
            F.mse_loss(wrapped(share(inputs)), share(targets)).backward()
        F.mse_loss(alone(inputs), targets).backward()
        F.mse_loss(local(share(inputs)), share(targets)).backward()
        assert_close(gradients(wrapped), gradients(alone if number >= 2 else local))


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        rl.manual_seed(0)
        self.ways = nn.ModuleList(nn.Linear(6, 3) for _ in range(5))

    def forward(self, inputs, way):
        return self.ways[way](inputs)


def test_parameters_may_be_unused_on_some_ranks_or_on_all(device, rank, size):
    alone, inputs = Branches().to(device), batches(device)[0][0]
    wrapped = DDP(Branches().to(device), find_unused_parameters=True, bucket_cap_mb=0)
    with wrapped.no_sync():
        wrapped(inputs, 3 if rank else 0).sum().backward()
    wrapped(inputs, rank).sum().backward()
    sum(alone(inputs, way).sum() / size for way in [0, *[3] * (size - 1), *range(size)]).backward()
    assert_close(gradients(wrapped), gradients(alone))
    assert wrapped.module.ways[4].weight.grad is None


def test_unexpected_unused_parameters_are_named():
    wrapped = DDP(Branches())
    with pytest.raises(RuntimeError, match=r"ways\.1\.weight.*find_unused_parameters=True"):
        wrapped(rl.ones(1, 6), 0).sum().backward()


class Recomputed(nn.Module):
    """One layer is used twice, and the last is inside a checkpoint."""

    def __init__(self, is_reentrant):
        super().__init__()
        self.layers, self.is_reentrant = network(), is_reentrant
        self.layers[0].bias.requires_grad_(False)

    def forward(self, inputs):
        hidden = self.layers[0](inputs)
        for part in (self.layers[1:3], self.layers[1:]):
            hidden = checkpoint(part, hidden, use_reentrant=self.is_reentrant)
        return hidden


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_shared_frozen_and_checkpointed_layers(is_reentrant):
    assert_trains_alike(Recomputed(False), DDP(Recomputed(is_reentrant), bucket_cap_mb=0))


def test_dtypes_and_layouts_may_be_mixed(rank, size):
    weights = rl.ones(2, 3, 2, 2).to(memory_format=rl.channels_last), rl.ones(3, dtype=rl.bfloat16)
    model = nn.Module()
    model.weights = nn.ParameterList(weights)
    ramps = [rl.arange(x.numel()).view(x.shape).to(x.dtype) for x in weights]
    model.forward = lambda: sum((x * y).sum() for x, y in zip(model.weights, ramps, strict=True))
    wrapped = DDP(model, gradient_as_bucket_view=True)
    (wrapped() * size * (rank == 1)).backward()
    assert_close(gradients(model), ramps, check_stride=False)
    assert model.weights[0].grad.stride() == weights[0].stride()


def test_buffers_follow_rank_0_unless_told_otherwise(rank):
    for options, at_first, later in (
        ({}, 0, 10),
        ({"forward_sync_buffers": False}, 0, 10 + rank),
        ({"broadcast_buffers": False}, rank, 10 + rank),
    ):
        model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
        model.register_buffer("mark", rl.tensor([rank]).expand(3))
        wrapped = DDP(model, **options)
        assert model.mark[2] == at_first
        model.mark = rl.tensor([10 + rank])
        (wrapped(rl.randn(4, 2)) + wrapped(rl.randn(4, 2))).sum().backward()
        assert model.mark.item() == later


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_trains_too(duplicate):
    assert_trains_alike(network(), duplicate(DDP(network())))


def test_a_wrapper_that_is_dropped_leaves_no_hooks_at_work(rank):
    DDP(model := nn.Linear(1, 1))
    model(rl.tensor([1.0 * rank])).backward()
    assert model.weight.grad.item() == rank


def test_device_ids_move_the_inputs_and_are_checked():
    assert DDP(network().to("toy"), device_ids=[0])(rl.ones(6)).device.type == "toy"
    with pytest.raises(ValueError, match="the parameters are on cpu"):
        DDP(network(), device_ids=[0])


def test_sync_batch_norm_matches_the_whole_batch(device):
    alone = network()
    alone.insert(1, nn.BatchNorm1d(16))
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(alone))
    assert_trains_alike(alone.to(device), DDP(synced.to(device), bucket_cap_mb=TINY), device)


def test_sync_batch_norm_takes_uneven_and_empty_batches_far_from_zero(rank, size):
    counts = [0, 3, 1][:size]
    whole, weights = rl.randn(2, sum(counts), 2, 3, 2, dtype=rl.float64)
    whole = (whole + 1e6).requires_grad_()
    own = whole.detach().split(counts)[rank].requires_grad_()
    alone, synced = (kind(2, momentum=None).double() for kind in (nn.BatchNorm2d, nn.SyncBatchNorm))
    expected, got = alone(whole), synced(own)
    expected.backward(weights)
    got.backward(weights.split(counts)[rank])
    assert_close([got, own.grad], [x.split(counts)[rank] for x in (expected, whole.grad)])
    assert_close(synced.state_dict(), alone.state_dict())
    assert_close(synced.eval()(whole), alone.eval()(whole))


def test_zero_redundancy_matches_the_plain_optimizer(device, rank):
    def groups(model):
        first, *others = model.parameters()
        return [{"params": [first], "lr": 0.03}, {"params": others}]

    alone, wrapped = network().to(device), DDP(network().to(device))
    plain = rl.optim.Adam(groups(alone), lr=0.01)
    first, second = groups(wrapped)
    zero = ZeroRedundancyOptimizer([first], rl.optim.Adam, lr=0.01)
    zero.add_param_group(second)
    schedules = [rl.optim.lr_scheduler.StepLR(each, 1, 0.5) for each in (plain, zero)]
    for inputs, targets in batches(device):
        step(alone, plain, inputs, targets)
        step(wrapped, zero, share(inputs), share(targets))
        for schedule in schedules:
            schedule.step()
    assert_close(wrapped.module.state_dict(), alone.state_dict())
    assert_replicas_agree(wrapped)
    dist.all_reduce(held := rl.tensor(len(zero.optim.state)))
    assert 0 < len(zero.optim.state) < held == 6
    with pytest.raises(RuntimeError, match="not been consolidated"):
        zero.state_dict()
    zero.consolidate_state_dict(to=1)
    if rank == 1:
        assert_close(zero.state_dict()["state"], plain.state_dict()["state"], check_device=False)
        assert zero.state_dict()["param_groups"] == plain.state_dict()["param_groups"]

    fresh = ZeroRedundancyOptimizer(groups(wrapped), rl.optim.Adam, lr=5.0)
    fresh.load_state_dict(copy.deepcopy(plain.state_dict()))
    step(alone, plain, inputs, targets)
    step(wrapped, fresh, share(inputs), share(targets))
    assert_close(wrapped.module.state_dict(), alone.state_dict())


def test_the_samplers_shares_cover_the_data(size):
    dist.all_gather_object(shares := [None] * size, list(DistributedSampler(range(12))))
    assert sorted(index for each in shares for index in each) == list(range(12))
