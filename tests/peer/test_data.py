"""Data loading beside PyTorch's, and the example that needs scikit-learn and matplotlib."""

import collections
import inspect
import itertools
import runpy
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import rushlight

Pair = collections.namedtuple("Pair", "left right")
SAMPLES = [
    *(1, 2.5, True, "text", b"bytes", np.float32(1), np.bool_(True), np.str_("a"), range(2)),
    *(np.ones((2, 1), np.uint8), np.array(1.0), ("a", 1), ["a", [2.0]], {"a": "b", "c": {}}),
    Pair(np.ones(1), "a"),
    collections.deque([np.int16(1)]),
    collections.defaultdict(int, a=1),
    collections.UserDict(a=np.ones(2)),
    types.MappingProxyType({"a": np.int32(1)}),
]


def described(value):
    if type(value).__name__ == "Tensor":
        return str(value.dtype), value.tolist()
    if isinstance(value, collections.abc.Mapping):
        return type(value), {key: described(each) for key, each in value.items()}
    if isinstance(value, list | tuple | collections.deque):
        return type(value), [described(each) for each in value]
    return value


@pytest.mark.parametrize("sample", SAMPLES, ids=repr)
def test_collation_and_conversion_agree(torch, sample):
    ours, theirs = (
        described([data.default_collate([sample] * 2), data.default_convert(sample)])
        for data in (rushlight.utils.data, torch.utils.data)
    )
    assert ours == theirs


def test_signatures_and_the_attributes_of_a_loader_agree(torch):
    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return [(each.name, each.kind, repr(each.default).split(" at ")[0]) for each in found]

    ours, theirs = rushlight.utils.data, torch.utils.data
    for name in set(ours.__all__) - {"random_split"}:  # whose default is a generator
        assert parameters(getattr(ours, name)) == parameters(getattr(theirs, name)), name
    for options in ({}, {"batch_size": None}, {"batch_sampler": [[0]]}, {"num_workers": 1}):
        mine, other = (
            {
                name: value if isinstance(value, int | str | None) else type(value).__name__
                for name, value in vars(data.DataLoader([0], **options)).items()
            }
            for data in (ours, theirs)
        )
        assert mine == other


def test_distributed_shares_agree(torch):
    for length, replicas, drop_last in itertools.product(range(8), (1, 3, 5), (False, True)):
        ours, theirs = (
            [
                list(data.DistributedSampler(range(length), replicas, rank, False, 0, drop_last))
                for rank in range(replicas)
            ]
            for data in (rushlight.utils.data, torch.utils.data)
        )
        assert ours == theirs


@pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork", "ignore:.*DataLoader.* worker")
@pytest.mark.parametrize("drop_last", [False, True])
def test_workers_interleave_streams_in_the_same_order(torch, drop_last):
    def run(data):
        class Shards(data.IterableDataset):
            def __iter__(self):
                return iter([range(9), range(10, 11), range(20, 26)][data.get_worker_info().id])

        options = {"num_workers": 3, "multiprocessing_context": "fork", "drop_last": drop_last}
        return list(data.DataLoader(Shards(), 2, collate_fn=list, **options))

    assert run(rushlight.utils.data) == run(torch.utils.data)


def test_the_classifier_learns_the_digits_and_plots_them(tmp_path, monkeypatch, capsys):
    pytest.importorskip("sklearn")
    image = pytest.importorskip("matplotlib.image")
    script = Path(__file__).parents[2] / "examples" / "train_classifier.py"
    monkeypatch.setattr(sys, "argv", [script.name, "--plot", str(tmp_path / "plot.png")])
    runpy.run_path(str(script))["main"]()
    label, _, accuracy = capsys.readouterr().out.splitlines()[-1].rpartition(" ")
    assert label == "test accuracy"
    assert float(accuracy) >= 0.97
    assert image.imread(tmp_path / "plot.png").std() > 0.1
