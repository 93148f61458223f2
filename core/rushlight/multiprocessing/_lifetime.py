"""Ending child processes, so that none outlives its purpose or its parent."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from multiprocessing.process import BaseProcess


def signal_when_orphaned(number: int) -> None:
    """Have this child process get a signal when its parent dies, however that happens."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def watch() -> None:
        parent.join()
        os.kill(os.getpid(), number)

    if sys.platform == "linux":
        # The kernel sends it when the parent's end of this pipe closes, even if the child is stuck
        # with the GIL. PR_SET_PDEATHSIG would fire as soon as the thread that started it ended.
        import fcntl

        fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(parent.sentinel, fcntl.F_SETSIG, number)
        fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)
        if parent.is_alive():
            return
    threading.Thread(target=watch, daemon=True).start()


def join_all(processes: Sequence[BaseProcess], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))


def reap(processes: Sequence[BaseProcess], seconds: float) -> None:
    """Give the processes that long to exit, and kill those that do not."""
    try:
        join_all(processes, seconds)
    finally:
        for process in processes:
            if process.is_alive():
                process.kill()
        for process in processes:
            process.join()


def signal_name(exit_code: int | None) -> str | None:
    """The signal that a negative exit code stands for."""
    if exit_code is None or exit_code >= 0:
        return None
    return {each.value: each.name for each in signal.Signals}.get(-exit_code, str(-exit_code))


def describe_exit(exit_code: int | None) -> str:
    name = signal_name(exit_code)
    return f"was killed by signal {name}" if name else f"ended with exit code {exit_code}"
