"""Processes that succeed or fail together."""

import multiprocessing
import os
import pickle
import signal
import sys
import time

import pytest

from rushlight import multiprocessing as mp

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork")


def test_the_standard_names_are_there():
    assert all(
        getattr(mp, name) == getattr(multiprocessing, name) for name in multiprocessing.__all__
    )


def test_each_process_gets_its_index_and_the_arguments(tmp_path):
    def write(index, folder):
        (folder / str(index)).write_text(str(os.getpid()))

    context = mp.start_processes(write, (tmp_path,), 2, join=False, start_method="fork")
    while not context.join():
        pass
    assert [int((tmp_path / name).read_text()) for name in "01"] == context.pids()


@pytest.mark.parametrize(
    ("failure", "kind", "message", "details"),
    [
        (lambda: {}["x" * 200_000], mp.ProcessRaisedException, "(?s)Traceback.*KeyError", {}),
        (lambda: sys.exit(3), mp.ProcessExitedException, "exit code 3", {"exit_code": 3}),
        (
            lambda: signal.raise_signal(signal.SIGKILL),
            mp.ProcessExitedException,
            "SIGKILL",
            {"exit_code": -9, "signal_name": "SIGKILL"},
        ),
    ],
)
def test_one_failure_stops_the_rest(failure, kind, message, details):
    before = set(mp.active_children())
    with pytest.raises(kind, match=message) as raised:
        mp.start_processes(lambda i: failure() if i else time.sleep(60), (), 2, start_method="fork")
    copy = pickle.loads(pickle.dumps(raised.value))
    assert vars(copy).items() >= {"error_index": 1, **details}.items()
    assert set(mp.active_children()) <= before


def test_a_process_that_ignores_sigterm_is_killed():
    ready = mp.get_context("fork").Barrier(2)

    def run(index):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        ready.wait()
        sys.exit(index or time.sleep(60))

    context = mp.start_processes(run, nprocs=2, join=False, start_method="fork")
    with pytest.raises(mp.ProcessExitedException):
        context.join(grace_period=0.05)
    assert [process.exitcode for process in context.processes] == [-9, 1]


def test_spawn_uses_a_fresh_interpreter(capfd):
    assert mp.spawn(print, ("hello",)) is None
    assert capfd.readouterr().out == "0 hello\n"
