"""An MPI communicator whose collectives run in order, are checked to match, and can time out."""

from __future__ import annotations

import concurrent.futures
import hashlib
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import numpy as np

from rushlight.distributed._job import Job
from rushlight.distributed._work import Work

_Result = TypeVar("_Result")
_REPORTING_SECONDS = 10  # for which the other ranks leave it to the first to report a mismatch


def _listed(ranks: list[int]) -> str:
    more = f" and {len(ranks) - 8} more" if len(ranks) > 8 else ""
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks[:8]))}{more}"


class Communicator:
    """A collective is a function that makes blocking MPI calls, and a text that describes it.

    MPI's non-blocking collectives make no progress in the background, so a thread runs the ones
    that the caller does not wait for.
    """

    def __init__(self, job: Job, comm: Any, ranks: list[int], timeout: float) -> None:
        self.job, self.comm, self.ranks, self.timeout = job, comm, ranks, timeout
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "rushlight-collectives")
        self._last: Future[Any] | None = None
        self._order = threading.Lock()
        #: The sends and receives that nobody has waited for yet, and what ends each at the close.
        self.transfers: dict[Work, Callable[[], object]] = {}
        job.closers.append(self.close)

    def check_usable(self, name: str) -> None:
        if os.getpid() != self.job.process:
            raise RuntimeError(f"{name}: a forked child of a rank cannot communicate")
        if not self.comm:
            raise ValueError(f"{name}: the process group has been destroyed")

    def start(
        self, what: str, collective: Callable[[], _Result], timeout: float | None = None
    ) -> Future[_Result]:
        """Run it in the background, after those before it."""
        self.check_usable(what)
        with self._order:
            self._last = future = self._thread.submit(
                self._run, what, collective, timeout or self.timeout
            )
        return future

    def run(
        self, what: str, collective: Callable[[], _Result], timeout: float | None = None
    ) -> _Result:
        """Run it in this thread, after those before it."""
        self.check_usable(what)
        with self._order:
            self._catch_up()
            return self._run(what, collective, timeout or self.timeout)

    def _catch_up(self) -> None:
        if self._last is not None:
            concurrent.futures.wait([self._last])
            self._last = None

    def _run(self, what: str, collective: Callable[[], _Result], timeout: float) -> _Result:
        with self.job.limited(timeout, what):
            self._agree(what)
            return collective()

    def _vote(self, digest: int, leaver: int) -> tuple[Any, Any]:
        """Start to find the greatest digest, the least, and the last rank that is leaving."""
        votes, mpi = np.array([digest, -digest, leaver], np.int64), self.job.mpi
        return self.comm.Iallreduce(mpi.IN_PLACE, votes, mpi.MAX), votes

    def _agree(self, what: str) -> None:
        """Wait for every rank to arrive. Calls that differ would hang, or mix up their data."""
        digest = int.from_bytes(hashlib.blake2b(what.encode(), digest_size=7).digest())
        request, votes = self._vote(digest, -1)
        self.job.finish(request, votes)
        if votes[2] >= 0:
            self.job.fail(f"rank {votes[2]} has left, while rank {self.job.rank} calls {what}")
        if votes[0] != -votes[1]:
            callers: dict[str, list[int]] = {}
            for rank, called in zip(self.ranks, self.comm.allgather(what), strict=True):
                callers.setdefault(called, []).append(rank)
            time.sleep(_REPORTING_SECONDS * bool(self.comm.rank))
            calls = [f"{_listed(ranks)} called {called}" for called, ranks in callers.items()]
            self.job.fail(f"mismatched collectives: {'; '.join(calls)}")

    def close(self) -> None:
        """Leave without waiting. A rank that calls another collective here learns of it."""
        with self._order:
            self._catch_up()
            for settle in list(self.transfers.values()):
                settle()
            self._thread.shutdown()
            self.job.closers.remove(self.close)
            self.job.finish_later(*self._vote(0, self.job.rank))
            self.comm.Free()
