"""The handle of communication that goes on in the background."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import timedelta

from rushlight.distributed._job import poll
from rushlight.tensors.tensor import Tensor


class Work:
    """Its tensors must be left alone until ``wait`` returns, or ``is_completed`` is true."""

    __module__ = "rushlight.distributed"

    def __init__(
        self,
        what: str,
        is_done: Callable[[], bool],
        finish: Callable[[], object],
        tensors: list[Tensor],
    ) -> None:
        """``finish`` waits for the communication, and then puts its results in place."""
        self._what, self._is_done, self._tensors = what, is_done, tensors
        self._finish: Callable[[], object] | None = finish

    def is_completed(self) -> bool:
        """Whether the results are in place. It does not wait."""
        return self._finish is None or (self._is_done() and self.wait())

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Wait until the results are in place. If ``timeout`` passes first, raise."""
        if self._finish is not None:
            if timeout:
                deadline = time.monotonic() + timeout.total_seconds()
                poll(lambda: self._is_done() or time.monotonic() > deadline)
                if not self._is_done():
                    raise RuntimeError(f"wait: {self._what} did not complete within {timeout}")
            self._finish()
            self._finish = None
        return True

    def result(self) -> list[Tensor]:
        """The tensors that were written, once they are."""
        self.wait()
        return self._tensors
