"""This process as one rank of an MPI job: its start, its end, and the end of all on a failure."""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib.util
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import Any, NoReturn

from rushlight import _ranks
from rushlight.distributed import _sentinel

INSTALL = "install rushlight with the extra `distributed`, or mpi4py for your cluster's own MPI"

_WATCH_SECONDS = 0.25
_EAGER_SECONDS, _LONGEST_NAP = 2e-4, 2e-3


@functools.cache
def is_available() -> bool:
    """Whether mpi4py is installed."""
    return importlib.util.find_spec("mpi4py") is not None


def poll(is_done: Callable[[], object]) -> None:
    """Wait with naps that grow. MPI's own waits spin, on a core that has better things to do."""
    start = time.monotonic()
    while not is_done():
        if (waited := time.monotonic() - start) < _EAGER_SECONDS:
            os.sched_yield()
        else:
            time.sleep(min(waited / 16, _LONGEST_NAP))


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _import_mpi() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the latter, if it finds no MPI library
        cause = str(error).partition("\n")[0]
        raise RuntimeError(f"init_process_group: MPI is missing ({cause}): {INSTALL}") from error
    if not MPI.Is_initialized():
        MPI.Init_thread()
        atexit.register(MPI.Finalize)
    if MPI.Query_thread() != MPI.THREAD_MULTIPLE:
        raise RuntimeError("init_process_group: MPI was started without MPI_THREAD_MULTIPLE")
    return MPI


class _Sentinel:
    """Our end of the pipe to ``_sentinel``."""

    def __init__(self, rank: str, timeout: float) -> None:
        socket = _sentinel.launcher_socket()
        self._process = subprocess.Popen(
            [sys.executable, "-IS", _sentinel.__file__, rank, str(os.getpid()), str(timeout)],
            bufsize=0,
            stdin=subprocess.PIPE,
            pass_fds=() if socket is None else (socket,),
        )
        assert self._process.stdin is not None
        self._pipe = self._process.stdin
        os.register_at_fork(after_in_child=self._pipe.close)

    def tell(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._pipe.write(b".")

    def dismiss(self) -> None:
        if not self._pipe.closed:
            self.tell()
            self._pipe.close()
            self._process.wait()


class Job:
    """MPI starts once in a process, and runs until the process exits."""

    def __init__(self, timeout: float) -> None:
        place = _ranks.placement(os.environ)
        sentinel = _Sentinel(place["RANK"], timeout) if place else None
        if sentinel is not None:
            atexit.register(sentinel.dismiss)
        try:
            self.mpi = _import_mpi()
        finally:
            if sentinel is not None:
                sentinel.tell()
        self.rank: int = self.mpi.COMM_WORLD.rank
        self.size: int = self.mpi.COMM_WORLD.size
        self.process = os.getpid()
        #: What to call at the exit, for each communicator that is still open.
        self.closers: list[Callable[[], None]] = []
        self._unfinished: list[tuple[Any, object]] = []
        self._deadlines: dict[object, tuple[float, float, str]] = {}
        self._failing, self._keeping = threading.Lock(), threading.Lock()
        threading.Thread(target=self._watch, name="rushlight-watchdog", daemon=True).start()
        atexit.register(self._leave)
        if self.size > 1:
            end_on_exception()

    @contextlib.contextmanager
    def limited(self, seconds: float, what: str) -> Iterator[None]:
        """End the job if the block takes longer. An MPI call cannot be interrupted."""
        self._deadlines[key := object()] = time.monotonic() + seconds, seconds, what
        try:
            yield
        finally:
            del self._deadlines[key]

    def _watch(self) -> None:
        while True:
            time.sleep(_WATCH_SECONDS)
            for deadline, seconds, what in self._deadlines.copy().values():
                if time.monotonic() > deadline:
                    self.fail(f"rank {self.rank} timed out after {seconds:g} s in {what}")

    def fail(self, message: str, status: int = 1) -> NoReturn:
        """End every rank."""
        with self._failing:
            _flush_output()
            _sentinel.announce(message)
            self.mpi.COMM_WORLD.Abort(status)
            os._exit(status)

    def finish(self, request: Any, memory: object) -> None:
        """Wait for a request that uses the memory."""
        try:
            poll(request.Test)
        except BaseException:  # such as Ctrl-C
            self.finish_later(request, memory)
            raise

    def finish_later(self, request: Any, memory: object) -> None:
        """Keep a request's memory until it completes, which the exit waits for."""
        with self._keeping:
            self._unfinished = [each for each in self._unfinished if not each[0].Test()]
            self._unfinished.append((request, memory))

    def _leave(self) -> None:
        """There is no timeout here: another rank may have hours of work of its own to do."""
        if os.getpid() != self.process or self.mpi.Is_finalized():
            return
        _flush_output()
        for close in self.closers.copy():
            close()
        poll(lambda: all([request.Test() for request, _ in self._unfinished]))  # noqa: C419


_job: Job | None = None


def start(timeout: float) -> Job:
    global _job
    if _job is None:
        _job = Job(timeout)
    return _job


def end(cause: str, status: int = 1) -> None:
    """End every rank, since this one is ending. MPI need not have started."""
    if _job is None:
        _flush_output()
        _sentinel.announce(f"rank {os.environ['RANK']} {cause}")
        _sentinel.ask_launcher_to_abort(status)
    elif not _job.mpi.Is_finalized():
        _job.fail(f"rank {_job.rank} {cause}", status)


@functools.cache
def end_on_exception() -> None:
    """Have an uncaught exception end every rank. The others would wait for this one."""
    show, process = sys.excepthook, os.getpid()
    _sentinel.launcher_socket()  # now, before the program can open another under that number

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        show(kind, error, trace)
        if os.getpid() == process:
            end(f"raised {kind.__name__}")

    sys.excepthook = hook
