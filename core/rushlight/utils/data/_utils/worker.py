"""What runs in a worker process: it fetches a batch for each task, and reports what goes wrong."""

from __future__ import annotations

import contextlib
import enum
import os
import pickle
import queue
import random
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import rushlight
from rushlight.multiprocessing._lifetime import signal_when_orphaned
from rushlight.utils.data._utils.collate import default_collate
from rushlight.utils.data._utils.fetch import _DatasetKind, _MapDatasetFetcher
from rushlight.utils.data._utils.transport import Channel, Message, decode, encode, snapshot

__all__ = ["WorkerInfo", "get_worker_info"]

GRACE = 2.0  # seconds that a dismissed worker has to finish its batch and exit by itself


@dataclass(frozen=True)
class WorkerInfo:
    """A worker's number, how many there are, its seed, and its copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_worker_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Which worker of a DataLoader this process is, or None if it is not one."""
    return _worker_info


class Signal(enum.Enum):
    BEGIN = enum.auto()  # to a worker: a pass over the dataset begins
    END = enum.auto()  # from a worker: its iterable dataset has run out


@dataclass
class Job:
    """All that it takes to fetch batches."""

    kind: int
    dataset: Any
    auto_collation: bool
    collate_fn: Callable[[Any], Any]
    drop_last: bool
    worker_init_fn: Callable[[int], None] | None

    def fetcher(self) -> _MapDatasetFetcher:
        options = self.auto_collation, self.collate_fn, self.drop_last
        return _DatasetKind.create_fetcher(self.kind, self.dataset, *options)


def _name(kind: type) -> tuple[str, str]:
    return kind.__module__.replace("__mp_main__", "__main__"), kind.__qualname__


class Failure:
    """An exception in a form that always survives pickling."""

    def __init__(self, error: Exception, where: str) -> None:
        self.report = f"Raised {where}:\n{''.join(traceback.format_exception(error)).rstrip()}"
        self.lineage = [_name(kind) for kind in type(error).__mro__]
        self.text, self.pickled = "", b""
        with contextlib.suppress(Exception):
            self.text = str(error)
            self.pickled = pickle.dumps(error)

    def _original(self) -> Exception:
        with contextlib.suppress(Exception):
            error = pickle.loads(self.pickled)
            if isinstance(error, Exception) and str(error) == self.text:
                return error
        # Its class may be local, or its constructor may not take its args: find it by name.
        kinds: list[type[Exception]] = [Exception]
        for kind in kinds:
            kinds.extend(kind.__subclasses__())
        known = {_name(kind): kind for kind in kinds}
        for name in self.lineage:
            with contextlib.suppress(Exception):
                error = known[name].__new__(known[name])
                error.args = (self.text,)
                str(error)  # which may need attributes that are gone
                return error
        return RuntimeError(self.text)

    def exception(self) -> Exception:
        """The exception again, with the report in its message if it has a plain one."""
        error = self._original()
        if error.args == (self.text,) and str(error) == self.text:
            error.args = (f"{self.text}\n\n{self.report}",)
        else:
            error.add_note(self.report)
        return error


def _set_up(job: Job, worker: int, count: int, base_seed: int) -> None:
    global _worker_info
    seed = base_seed + worker
    rushlight.set_num_threads(1)
    rushlight.manual_seed(seed)
    random.seed(seed)
    # Hashed, or NumPy would start its Mersenne Twister in the same state as random's.
    np.random.seed(np.random.SeedSequence(seed).generate_state(4))
    _worker_info = WorkerInfo(worker, count, seed, job.dataset)
    if job.worker_init_fn is not None:
        job.worker_init_fn(worker)


class _Mailbox:
    """Threads that move messages, so that neither the loader nor the fetching waits on a socket."""

    def __init__(self, channel: Channel) -> None:
        self._channel, self._dismissed = channel, False
        self._tasks: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self.replies: queue.SimpleQueue[Message] = queue.SimpleQueue()
        for step in (self._read, self._write):
            threading.Thread(target=self._repeat, args=(step,), daemon=True).start()

    def _read(self) -> None:
        self._tasks.put(self._channel.receive())

    def _write(self) -> None:
        self._channel.send(self.replies.get())

    def _repeat(self, step: Callable[[], None]) -> None:
        try:
            while True:
                step()
        except EOFError:
            self._dismissed = True
            self._tasks.put([])
            time.sleep(GRACE)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(1)

    def next_task(self) -> Message:
        task = self._tasks.get()
        if self._dismissed:
            raise SystemExit
        return task


def _reply(job: Job, fetcher: _MapDatasetFetcher, index: Any, where: str) -> Message:
    try:
        batch = fetcher.fetch(index)
    except Exception as error:
        ended = isinstance(error, StopIteration) and job.kind == _DatasetKind.Iterable
        return encode(Signal.END if ended else Failure(error, where))
    try:
        message = encode(batch)
    except Exception as error:
        return encode(Failure(error, f"{where}, while pickling a batch"))
    # It is sent while the next is fetched, and a dataset may fill the same array again.
    return message if job.collate_fn is default_collate else snapshot(message)


def work(end: socket.socket, job: Job | None, worker: int, count: int, base_seed: int) -> None:
    """Reply to each task until the loader hangs up. With no job, the first message holds it."""
    signal.signal(signal.SIGINT, lambda *_: None)  # what Ctrl-C means is the loader's decision
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # an inherited handler might save a checkpoint
    signal_when_orphaned(signal.SIGKILL)
    mailbox, where = _Mailbox(Channel(end, None)), f"in DataLoader worker {worker}"
    try:
        job = job or decode(mailbox.next_task())
        assert job is not None
        _set_up(job, worker, count, base_seed)
    except Exception as error:
        failure = encode(Failure(error, f"{where}, while starting"))
        while True:
            if mailbox.next_task() != encode(Signal.BEGIN):
                mailbox.replies.put(failure)

    fetcher = None
    while True:
        task = mailbox.next_task()
        try:
            index = decode(task)
            if index is Signal.BEGIN:
                fetcher = None
                continue
            fetcher = fetcher or job.fetcher()
            mailbox.replies.put(_reply(job, fetcher, index, where))
        except Exception as error:
            mailbox.replies.put(encode(Failure(error, where)))
