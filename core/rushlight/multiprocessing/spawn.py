"""Running a function in several processes that succeed or fail together."""

from __future__ import annotations

import contextlib
import multiprocessing
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable
from multiprocessing import connection, util
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from rushlight.multiprocessing import _lifetime

__all__ = [
    "ProcessContext",
    "ProcessException",
    "ProcessExitedException",
    "ProcessRaisedException",
    "spawn",
    "start_processes",
]

_TERMINATION_SECONDS, _TIDYING_SECONDS = 30, 5


class ProcessException(Exception):
    """One of the processes failed."""

    def __init__(self, msg: str, error_index: int, error_pid: int) -> None:
        super().__init__(msg)
        self.msg, self.error_index, self.error_pid = msg, error_index, error_pid

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.msg, self.error_index, self.error_pid)


class ProcessRaisedException(ProcessException):
    """A process raised an exception, whose traceback is in the message."""


class ProcessExitedException(ProcessException):
    """A process was killed, or exited with a code other than zero."""

    def __init__(
        self,
        msg: str,
        error_index: int,
        error_pid: int,
        exit_code: int,
        signal_name: str | None = None,
    ) -> None:
        super().__init__(msg, error_index, error_pid)
        self.exit_code, self.signal_name = exit_code, signal_name

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (*super().__reduce__()[1], self.exit_code, self.signal_name)


def _run(fn: Callable[..., Any], index: int, args: tuple[Any, ...], error_file: str) -> None:
    _lifetime.signal_when_orphaned(signal.SIGINT)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            fn(index, *args)
    except Exception:
        # A file, since a long traceback would fill a pipe that nobody may be reading yet.
        with contextlib.suppress(OSError):
            Path(error_file).write_text(traceback.format_exc(), "utf-8", "backslashreplace")
            sys.exit(1)
        raise


class ProcessContext:
    """The processes that ``spawn`` or ``start_processes`` started."""

    def __init__(self, processes: list[BaseProcess], error_files: list[str]) -> None:
        self.processes, self.error_files = processes, error_files
        self.sentinels = {process.sentinel: index for index, process in enumerate(processes)}

    def pids(self) -> list[int]:
        return [process.pid for process in self.processes if process.pid]

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Wait for one or more to end, and say whether all have.

        If one failed, raise. The others first have ``grace_period`` seconds to end by themselves,
        and as long again (by default 30) between SIGTERM and SIGKILL.
        """
        ended = connection.wait(list(self.sentinels), timeout) if self.sentinels else []
        for index in [index for each, index in self.sentinels.items() if each in ended]:
            process = self.processes[index]
            process.join()
            del self.sentinels[process.sentinel]
            if process.exitcode:
                _stop(self.processes, grace_period)
                self.sentinels.clear()
                raise self._failure(index, process.pid or 0, process.exitcode)
        return not self.sentinels

    def _failure(self, index: int, pid: int, code: int) -> ProcessException:
        if (file := Path(self.error_files[index])).exists():
            message = f"process {index} raised an exception:\n{file.read_text('utf-8')}"
            return ProcessRaisedException(message, index, pid)
        message = f"process {index} {_lifetime.describe_exit(code)}"
        return ProcessExitedException(message, index, pid, code, _lifetime.signal_name(code))


def _stop(processes: list[BaseProcess], grace_period: float | None) -> None:
    _lifetime.join_all(processes, grace_period or 0)
    for process in processes:
        process.terminate()
    _lifetime.reap(processes, _TERMINATION_SECONDS if grace_period is None else grace_period)


def start_processes(
    fn: Callable[..., Any],
    args: tuple[Any, ...] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Call ``fn(index, *args)`` in ``nprocs`` processes. If one fails, stop the rest and raise.

    With ``join=False``, return at once, with a context to join later.
    """
    starter: Any = multiprocessing.get_context(start_method)
    folder = tempfile.mkdtemp(prefix="rushlight-")
    files = [str(Path(folder, str(index))) for index in range(nprocs)]
    context = ProcessContext([], files)
    util.Finalize(context, shutil.rmtree, (folder, True), exitpriority=-10)
    try:
        for index, file in enumerate(files):
            process = starter.Process(target=_run, args=(fn, index, args, file), daemon=daemon)
            process.start()
            context.processes.append(process)
            context.sentinels[process.sentinel] = index
        while join and not context.join():
            pass
    except BaseException as error:
        # A terminal's Ctrl-C has reached them too, and they may be tidying up.
        _stop(context.processes, _TIDYING_SECONDS if isinstance(error, KeyboardInterrupt) else None)
        raise
    return None if join else context


def spawn(
    fn: Callable[..., Any],
    args: tuple[Any, ...] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """``start_processes``, always in fresh interpreters."""
    if start_method != "spawn":
        warnings.warn(
            f"spawn: start_method={start_method!r} has no effect here; use start_processes",
            FutureWarning,
            stacklevel=2,
        )
    return start_processes(fn, args, nprocs, join, daemon)
