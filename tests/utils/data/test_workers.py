"""The loader's worker processes: what they deliver, and how they fail and end."""

import contextlib
import errno
import multiprocessing
import os
import random
import select
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import rushlight
from rushlight.utils import data
from rushlight.utils.data._utils import pool

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*workers will share"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork"),
]


class Calls(data.Dataset):
    def __init__(self, function, length):
        self.function, self.length = function, length

    def __getitem__(self, index):
        return self.function(index)

    def __len__(self):
        return self.length


def loader(dataset, length=6, **options):
    dataset = Calls(dataset, length) if callable(dataset) else dataset
    defaults = {"batch_size": None, "num_workers": 2, "multiprocessing_context": "fork"}
    return data.DataLoader(dataset, **defaults | options)


def fail(error):
    raise error


@pytest.fixture(autouse=True)
def _no_process_is_left(monkeypatch):
    monkeypatch.setattr(pool, "GRACE", 0.5)
    before = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= before


def test_batches_come_in_order_with_their_values_and_layout():
    rows = np.arange(6 * 20000, dtype=np.float32).reshape(6, -1)
    got = list(loader(data.TensorDataset(rushlight.from_numpy(rows)), batch_size=4))
    np.testing.assert_array_equal(np.concatenate([batch.numpy() for (batch,) in got]), rows)
    sample = rushlight.from_numpy(rows).t(), rows, rushlight.ones(2, device="meta")
    ((tensor, array, meta),) = loader([sample], collate_fn=tuple)
    assert (tensor.stride(), meta.is_meta) == ((1, 20000), True)
    np.testing.assert_array_equal(tensor.neg_().numpy(), -array.T)


def test_a_view_leaves_its_storage_behind():
    whole = rushlight.arange(1_000_000)
    (view,) = loader([whole[5:11:2]])
    assert (view.tolist(), view.untyped_storage().nbytes()) == ([5, 7, 9], 24)


def test_a_dataset_may_fill_the_same_array_again():
    array = np.empty(1 << 23, np.uint8)  # more than a socket holds
    batches = loader(lambda index: array.fill(index) or array, 3, num_workers=1, prefetch_factor=3)
    assert [(each.numpy() == index).all() for index, each in enumerate(batches)] == [True] * 3


def test_large_tasks_and_replies_do_not_block_each_other():
    indices = [np.full(1 << 23, index, np.uint8) for index in range(3)]
    batches = loader(lambda index: index, sampler=indices, num_workers=1, timeout=30)
    assert [int(each[-1]) for each in batches] == [0, 1, 2]


def test_threads_that_share_an_iterator_get_each_batch_once():
    batches, got = iter(loader(lambda i: rushlight.full((50000,), i), 60, timeout=20)), []
    threads = [threading.Thread(target=got.extend, args=(batches,), daemon=True) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(20)
    assert sorted(int(batch[-1]) for batch in got) == list(range(60))


def test_out_of_order_batches_pass_a_slow_one():
    release = multiprocessing.get_context("fork").Event()
    batches = iter(loader(lambda index: index or (release.wait(30) and 0), in_order=False))
    early = [next(batches) for _ in range(4)]
    release.set()
    assert (early, list(batches)) == ([1, 3, 4, 5], [0, 2])


@pytest.mark.parametrize("persistent", [False, True])
def test_streams_of_unequal_length_are_interleaved(persistent):
    class Shards(data.IterableDataset):
        def __iter__(self):
            return iter([[0], [10, 11, 12, 13, 14], [20, 21, 22]][data.get_worker_info().id])

    batches = loader(Shards(), batch_size=2, num_workers=3, persistent_workers=persistent)
    next(iter(batches))
    for _ in range(2):
        assert [each.tolist() for each in batches] == [
            [0],
            [10, 11],
            [20, 21],
            [12, 13],
            [22],
            [14],
        ]


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_and_epochs_draw_distinct_but_repeatable_numbers(persistent):
    def draw(_):
        return rushlight.rand(()).item(), random.random(), np.random.random()

    def run():
        rushlight.manual_seed(5)
        batches = loader(draw, 4, persistent_workers=persistent)
        return [number for _ in range(2) for sample in batches for number in sample]

    first = run()
    assert len(set(first)) == 24
    assert run() == first


def test_persistent_workers_are_set_up_once():
    calls = []

    def describe(_):
        info = data.get_worker_info()
        seeded = info.seed == rushlight.initial_seed()
        return os.getpid(), info.num_workers, rushlight.get_num_threads(), seeded, calls

    batches = loader(describe, 2, worker_init_fn=calls.append, persistent_workers=True)
    first = list(batches)
    assert [each[1:] for each in first] == [[2, 1, True, [0]], [2, 1, True, [1]]]
    assert list(batches) == first
    assert data.get_worker_info() is None


def test_a_forked_process_leaves_the_workers_to_their_owner():
    batches = iter(loader(int))

    def child():
        with pytest.raises(RuntimeError, match="belongs to"):
            next(batches)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert (process.exitcode, list(batches)) == (0, [0, 1, 2, 3, 4, 5])


def test_prefetch_is_bounded():
    sampler = iter(range(100))
    batches = iter(loader(int, sampler=sampler, prefetch_factor=3))
    assert (next(batches), next(sampler)) == (0, 7)


def test_an_exception_keeps_its_type_and_traceback_and_the_pass_goes_on():
    class Local(LookupError):
        def __init__(self, first, second):
            super().__init__(f"{first} {second}")

    errors = [
        ValueError("bad"),
        KeyError("key"),
        FileNotFoundError(errno.ENOENT, "gone", "a.png"),
        Local(1, 2),
        RuntimeError(threading.Lock()),
    ]
    batches = iter(loader(lambda index: fail(errors[index]) if index < 5 else "last"))
    caught = []
    for error in errors:
        with pytest.raises(type(error), match=r"(?s)DataLoader worker \d.*in fail") as raised:
            next(batches)
        assert str(raised.value).startswith(str(error))
        caught.append(raised.value)
    assert (caught[1].args, caught[2].filename) == (("key",), "a.png")
    assert list(batches) == ["last"]


class Unreadable:
    def __reduce__(self):
        return int, ("no number",)


@pytest.mark.parametrize(
    ("kind", "message", "function", "options"),
    [
        (TypeError, "while pickling", lambda _: threading.Lock(), {}),
        (ValueError, "while unpickling", lambda _: Unreadable(), {}),
        (RuntimeError, "detach", lambda _: rushlight.ones(1, requires_grad=True) * 2, {}),
        (ZeroDivisionError, "while starting", int, {"worker_init_fn": lambda _: 1 / 0}),
        (RuntimeError, "exit code 3", lambda _: sys.exit(3), {}),
        (RuntimeError, "SIGKILL", lambda _: signal.raise_signal(signal.SIGKILL), {}),
        (RuntimeError, "exit code 4", lambda i: os._exit(4) if i else time.sleep(60), {}),
        (RuntimeError, "timed out", lambda _: time.sleep(60), {"timeout": 0.1}),
        (RuntimeError, "timed out", lambda _: time.sleep(60), {"timeout": 0.1, "in_order": False}),
    ],
)
def test_a_failure_is_reported_and_its_traceback_keeps_no_worker(kind, message, function, options):
    before = set(multiprocessing.active_children())
    with pytest.raises(kind, match=message) as raised:
        list(loader(function, **options))
    assert raised.tb
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize(
    ("number", "timeout", "message"), [(signal.SIGKILL, 0, "SIGKILL"), (signal.SIGSTOP, 1, "timed")]
)
def test_a_worker_lost_in_the_middle_of_a_batch_is_reported(number, timeout, message):
    big = np.zeros(1 << 24, np.uint8)
    source = loader(lambda _: big, 1, num_workers=1, persistent_workers=True, timeout=timeout)
    batches = iter(source)
    assert select.select([batches._pool._channels[0].socket], [], [], 30)[0]
    os.kill(pid := batches._workers[0].pid, number)
    os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)  # until then it goes on sending
    for _ in range(2):  # the pass must not then seem to have ended well
        with pytest.raises(RuntimeError, match=message):
            next(batches)
    source.timeout = 0
    assert [len(each) for each in source] == [len(big)]


def test_leaving_early_stops_workers_that_are_busy():
    batches = iter(loader(lambda index: index and time.sleep(60)))
    workers = batches._workers
    assert next(batches) == 0
    del batches
    assert not any(worker.is_alive() for worker in workers)


SCRIPT = """
import multiprocessing, os, re, signal, sys, time
import rushlight
from rushlight.utils.data import DataLoader

class Samples:
    def __init__(self, context):
        self.count, self.rows = context.Value("i", 0), rushlight.arange(100_000)
        self.shared = rushlight.zeros(1).share_memory_()
    def __len__(self):
        return 2
    def __getitem__(self, index):
        self.count.value += 1
        return int(self.rows[-1 - index]), self.shared.item()

def stuck(batch):
    print(os.getpid(), flush=True)
    re.match("(a*)*b", "a" * 99)  # never ends, and holds the GIL

if __name__ == "__main__" and sys.argv[1] == "stuck":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
    list(DataLoader([0], num_workers=1, collate_fn=stuck, multiprocessing_context="fork"))
elif __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    samples = Samples(context)
    options = {"num_workers": 1, "multiprocessing_context": context, "persistent_workers": True}
    loader = DataLoader(samples, None, **options)
    print(list(loader), samples.count.value)
    samples.shared.fill_(1)
    print(list(loader))
elif sys.argv[2:] == ["broken"]:
    sys.exit(5)
"""


@pytest.fixture
def start(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    with contextlib.ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, "-W", "error", script, *arguments]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            process = stack.enter_context(subprocess.Popen(command, process_group=0, **pipes))
            stack.callback(end_group, process)
            return process

        yield start


def end_group(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_fresh_interpreters_get_the_dataset_and_its_shared_memory(start, method):
    printed = "[[99999, 0.0], [99998, 0.0]] 2\n[[99999, 1.0], [99998, 1.0]]\n"
    assert start(method).communicate(timeout=120) == (printed, "")


def test_a_worker_that_dies_before_reading_a_large_dataset_is_reported(start):
    assert "exit code 5" in start("spawn", "broken").communicate(timeout=120)[1]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it takes the GIL to notice")
@pytest.mark.parametrize(
    ("kill", "number"), [(os.kill, signal.SIGKILL), (os.killpg, signal.SIGINT)]
)
def test_a_stuck_worker_ends_with_its_parent(start, kill, number):
    process = start("stuck")
    assert int(process.stdout.readline()) != process.pid
    kill(process.pid, number)
    _, errors = process.communicate(timeout=60)  # the pipes close only when the worker is gone
    assert errors.count("KeyboardInterrupt") == (number == signal.SIGINT)
