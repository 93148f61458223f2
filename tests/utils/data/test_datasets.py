"""Datasets, samplers, collation, and the loader without workers."""

import collections
import sys
import types

import numpy as np
import pytest

import rushlight
from rushlight.utils import data
from rushlight.utils.data import DataLoader
from rushlight.utils.data._utils.collate import default_collate_fn_map

Pair = collections.namedtuple("Pair", "left right")


class Stream(data.IterableDataset):
    """Its own iterator, which starts again when asked for one."""

    def __init__(self, count):
        self.count = count

    def __iter__(self):
        self.rest = iter(range(self.count))
        return self

    def __next__(self):
        return next(self.rest)

    def __len__(self):
        return self.count


class Batched(list):
    def __getitems__(self, indices):
        return [-self[index] for index in indices]


def batches(*arguments, **options):
    return [batch.tolist() for batch in DataLoader(*arguments, **options)]


def seeded(seed):
    return rushlight.Generator().manual_seed(seed)


def test_datasets_join_and_select():
    joined = data.Subset("abc", [2, 0]) + data.ConcatDataset([[], "de"])
    assert (list(joined), joined[-4], joined.cumulative_sizes) == (list("cade"), "c", [2, 4])
    assert list(data.StackDataset("ab", [1, 2])) == [("a", 1), ("b", 2)]
    chained = Stream(2) + Stream(3)
    assert (list(chained), len(chained)) == ([0, 1, 0, 1, 2], 5)


def test_getitems_is_used_through_wrappers_but_never_bypasses_an_override():
    class Doubled(data.Subset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)

    stacked = data.StackDataset(a=data.Subset(Batched([1, 2, 3]), [2, 1]), b=[5, 6])
    (batch,) = DataLoader(stacked, 2)
    assert {key: value.tolist() for key, value in batch.items()} == {"a": [-3, -2], "b": [5, 6]}
    assert batches(Doubled([1, 2, 3], [2, 1]), 2) == [[6, 4]]


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [([3, 7], [3, 7]), ([0.25, 0.25, 0.5], [3, 2, 5]), ([0.1] * 10, [1] * 10)],
)
def test_random_split_deals_every_sample_once(lengths, expected):
    parts, again = (data.random_split(range(10), lengths, seeded(1)) for _ in range(2))
    dealt = [sample for part in parts for sample in part]
    assert [len(part) for part in parts] == expected
    assert dealt != sorted(dealt) == list(range(10))
    assert [part.indices for part in parts] == [part.indices for part in again]


def test_random_samplers_draw_what_they_promise():
    drawn = list(data.RandomSampler(range(8), num_samples=19))
    assert sorted(drawn[:8]) == sorted(drawn[8:16]) == list(range(8))
    assert len(set(drawn[16:])) == 3
    assert next(iter(data.RandomSampler(range(1), True, 10**10))) == 0
    assert sorted(data.SubsetRandomSampler([9, 4, 6])) == [4, 6, 9]
    assert sorted(data.WeightedRandomSampler([1, 0, 9], 2, replacement=False)) == [0, 2]
    for sampler, shares in [
        (data.RandomSampler(range(2), True, 3000), [0.5, 0.5]),
        (data.WeightedRandomSampler([1, 0, 3], 3000), [0.25, 0, 0.75]),
    ]:
        np.testing.assert_allclose(np.bincount(list(sampler)) / 3000, shares, atol=0.04)


def test_distributed_shares_are_equal_and_change_with_the_epoch():
    def shares(length, epoch=0, **options):
        samplers = [data.DistributedSampler(range(length), 3, rank, **options) for rank in range(3)]
        for sampler in samplers:
            sampler.set_epoch(epoch)
        return [list(sampler) for sampler in samplers]

    assert shares(4, shuffle=False) == [[0, 3], [1, 0], [2, 1]]
    assert shares(4, shuffle=False, drop_last=True) == [[0], [1], [2]]
    assert shares(1) == [[0]] * 3
    assert sorted(np.ravel(shares(12))) == list(range(12))
    assert shares(12) == shares(12) != shares(12, epoch=1)


def test_collation_keeps_containers_and_dtypes(device):
    sample = collections.OrderedDict(
        pair=Pair(1, 2.0),
        arrays=(np.ones(3, np.float16), np.int8(1), True),
        name="a",
        tensor=rushlight.ones(2, device=device),
    )
    batch = data.default_collate([sample] * 4)
    assert (type(batch), type(batch["pair"]), type(batch["arrays"])) == (type(sample), Pair, list)
    dtypes = [str(each.dtype) for each in (*batch["pair"], *batch["arrays"])]
    assert dtypes == [f"torch.{name}" for name in ("int64", "float64", "float16", "int8", "bool")]
    assert batch["name"] == ["a"] * 4
    assert (batch["tensor"].shape, batch["tensor"].device.type) == ((4, 2), device)
    assert sample["name"] == "a"


def test_collation_can_be_taught_a_type(monkeypatch):
    monkeypatch.setitem(default_collate_fn_map, set, lambda batch, **_: set().union(*batch))
    assert data.default_collate([[{1}], [{2}]]) == [{1, 2}]


@pytest.mark.parametrize("dataset", [range(5), Stream(5)])
def test_batches_and_their_number(dataset):
    assert batches(dataset, 2) == [[0, 1], [2, 3], [4]]
    assert batches(dataset, 2, drop_last=True) == [[0, 1], [2, 3]]
    assert list(DataLoader(dataset, None)) == [0, 1, 2, 3, 4]
    assert [len(DataLoader(dataset, 2, drop_last=drop)) for drop in (False, True)] == [3, 2]


def test_samplers_choose_the_order():
    assert batches(range(5), 2, sampler=[4, 0, 4]) == [[4, 0], [4]]
    assert batches(range(5), batch_sampler=[[3], [1, 2]]) == [[3], [1, 2]]
    loader = DataLoader(range(20), None, shuffle=True, generator=seeded(3))
    first, second = list(loader), list(loader)
    with rushlight.device("meta"):
        again = list(DataLoader(range(20), None, shuffle=True, generator=seeded(3)))
    assert again == first != second
    assert sorted(first) == sorted(second) == list(range(20))


def test_a_stream_longer_than_it_claims_is_warned_of():
    loader = DataLoader(dataset := Stream(1))
    assert len(loader) == 1
    dataset.count = 2
    with pytest.warns(UserWarning, match="more than its length"):
        assert len([*iter(loader)]) == 2


def test_memory_is_pinned_only_with_an_accelerator(monkeypatch):
    accelerator = types.SimpleNamespace(is_available=lambda: False)
    monkeypatch.setitem(sys.modules, "rushlight.accelerator", accelerator)
    part = types.SimpleNamespace(pin_memory=lambda: "pinned")
    loader = DataLoader([0], collate_fn=lambda _: {"x": (part, "text")}, pin_memory=True)
    with pytest.warns(UserWarning, match="without an accelerator"):
        assert list(loader) == [{"x": (part, "text")}]
    accelerator.is_available = lambda: True
    assert list(loader) == [{"x": ("pinned", "text")}]


@pytest.mark.parametrize(
    ("kind", "message", "attempt"),
    [
        (AssertionError, r"\[1, 2\]", lambda: data.TensorDataset(*map(rushlight.ones, (1, 2)))),
        (ValueError, "lengths differ", lambda: data.StackDataset("a", "ab")),
        (ValueError, "must sum to 1", lambda: data.random_split("abc", [1, 1])),
        (ValueError, "negative", lambda: data.random_split("abc", [4, -1])),
        (ValueError, "dataset's length", lambda: DataLoader([], shuffle=True)),
        (ValueError, "no rank 2", lambda: data.DistributedSampler("abc", 2, 2)),
        ((RuntimeError, ValueError), "give num_replicas", lambda: data.DistributedSampler("abc")),
        (ValueError, "batch_size must be", lambda: DataLoader("abc", 0)),
        (ValueError, "shuffle cannot", lambda: DataLoader(Stream(1), shuffle=True)),
        (ValueError, "shuffle cannot", lambda: DataLoader("abc", shuffle=True, sampler=[0])),
        (ValueError, "batch_size cannot", lambda: DataLoader("abc", 2, batch_sampler=[[0]])),
        (ValueError, "num_workers=0", lambda: DataLoader("abc", persistent_workers=True)),
        (ValueError, "'x'", lambda: DataLoader("a", num_workers=1, multiprocessing_context="x")),
        (ValueError, "cannot be changed", lambda: setattr(DataLoader("abc"), "batch_size", 2)),
        (TypeError, "NoneType", lambda: data.default_collate([None])),
        (RuntimeError, r"lengths \[1, 2\]", lambda: data.default_collate([[1], [1, 2]])),
    ],
)
def test_bad_input_is_named(kind, message, attempt):
    with pytest.raises(kind, match=message):
        attempt()
