"""A loader's worker processes: starting them, waiting for them with care, and stopping them."""

from __future__ import annotations

import contextlib
import os
import socket
import time
from collections.abc import Callable, Collection, Iterator
from multiprocessing import connection, util
from multiprocessing.process import BaseProcess
from multiprocessing.reduction import ForkingPickler
from typing import Any, NoReturn

from rushlight.multiprocessing._lifetime import describe_exit, reap
from rushlight.utils.data._utils.transport import Channel, Message, encode
from rushlight.utils.data._utils.worker import GRACE, Job, work

_POLL = 0.1  # seconds between looks at the clock and at the other workers


class _Withheld:
    """Pickles a job while a process is being spawned, and arrives there as None.

    Locks and shared values can be pickled only then. But were the bytes among the arguments,
    ``start`` would wait until the child had read them, and for ever if the child died first.
    """

    def __init__(self, job: Job) -> None:
        self.job, self.message = job, Message()

    def __reduce__(self) -> tuple[Any, ...]:
        self.message = [memoryview(ForkingPickler.dumps(self.job, 5))]
        return type(None), ()


def _stop(channels: list[Channel], processes: list[BaseProcess]) -> None:
    for channel in channels:
        channel.close()
    reap(processes, GRACE)


class Pool:
    """Workers, each on its own channel. They are stopped when it is collected, or Python exits."""

    def __init__(self, timeout: float) -> None:
        self.processes: list[BaseProcess] = []
        self.error = ""  # why it stopped, if something went wrong
        self._channels: list[Channel] = []
        self._timeout, self._owner = timeout, os.getpid()
        # Unlike __del__, this does nothing in a forked copy of the pool.
        self.stop = util.Finalize(self, _stop, (self._channels, self.processes), exitpriority=10)

    def start(self, context: Any, count: int, job: Job, base_seed: int) -> None:
        with self.stopping_on_error():
            forking = context.get_start_method() == "fork"
            parcels = [_Withheld(job) for _ in range(count)]
            for worker, parcel in enumerate(parcels):
                ours, theirs = socket.socketpair()
                self._channels.append(Channel(ours, _POLL))
                with theirs:
                    process = context.Process(
                        target=work,
                        args=(theirs, job if forking else parcel, worker, count, base_seed),
                        daemon=True,
                    )
                    process.start()
                    self.processes.append(process)
                # One copy of a large dataset at a time; small ones leave the starts side by side.
                if parcel.message:
                    self._exchange(worker, self._channels[worker].send, parcel.message)
                    parcel.message = []

    def is_running(self) -> bool:
        return self._owner == os.getpid() and self.stop.still_active()

    @contextlib.contextmanager
    def stopping_on_error(self) -> Iterator[None]:
        """Guard an exchange. One that is cut short may leave half a message, so none can follow."""
        if self.error:
            raise RuntimeError(f"DataLoader: the workers were stopped by an earlier {self.error}")
        if self._owner != os.getpid():
            raise RuntimeError("DataLoader: this iterator belongs to the process that made it")
        try:
            yield
        except BaseException as error:
            self.error = repr(error)
            for process in self.processes:
                process.terminate()
            self.stop()
            raise

    def _report_death(self, worker: int) -> NoReturn:
        process = self.processes[worker]
        reap([process], GRACE)
        raise RuntimeError(
            f"DataLoader worker {worker} (pid {process.pid}) exited unexpectedly: it "
            f"{describe_exit(process.exitcode)}. If it printed no cause, it may have run out of "
            "memory; num_workers=0 runs the dataset in this process"
        ) from None

    def _watch(self) -> Callable[[], None]:
        """A function to call during a wait. It raises if a worker is dead, or the time is up."""
        start = time.monotonic()

        def check() -> None:
            for worker, process in enumerate(self.processes):
                if not process.is_alive():
                    self._report_death(worker)
            if 0 < self._timeout < time.monotonic() - start:
                raise RuntimeError(f"DataLoader timed out: no batch came in {self._timeout} s")

        return check

    def _exchange(self, worker: int, move: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return move(*arguments, self._watch())
        except EOFError:
            self._report_death(worker)

    def send(self, worker: int, task: Any) -> None:
        self._exchange(worker, self._channels[worker].send, encode(task))

    def receive(self, worker: int) -> Message:
        return list(self._exchange(worker, self._channels[worker].receive))

    def ready(self, workers: Collection[int]) -> int:
        """Wait until some of these workers have replied, and return the first such."""
        sockets = {worker: self._channels[worker].socket for worker in workers}
        check = self._watch()
        while not (readable := connection.wait(sockets.values(), _POLL)):
            check()
        return next(worker for worker, end in sockets.items() if end in readable)
