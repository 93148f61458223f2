"""A small process beside a rank, which speaks for it when the rank itself cannot.

MPI's start holds the GIL, so no thread can time it. And MPICH's launcher does not name a rank that
dies, and reports success if that rank called ``os._exit(0)``. This file runs as a script, on the
standard library alone. It reads a byte when MPI has started, and another when it has finished.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import os
import select
import signal
import stat
import sys
import termios
import time

_DRAINING_SECONDS = 5


@functools.cache
def launcher_socket() -> int | None:
    """The descriptor on which MPICH's launcher listens, if that launcher started this rank."""
    with contextlib.suppress(KeyError, ValueError, OSError):
        descriptor = int(os.environ["PMI_FD"])
        if "HYDI_CONTROL_FD" in os.environ and stat.S_ISSOCK(os.fstat(descriptor).st_mode):
            return descriptor
    return None


def announce(message: str) -> None:
    """Say why the job ends, and wait until the launcher has read it, which an abort would cut."""
    deadline = time.monotonic() + _DRAINING_SECONDS
    with contextlib.suppress(OSError):
        os.write(2, f"rushlight.distributed: {message}. Ending the job.\n".encode())
        for output in (1, 2):
            while stat.S_ISFIFO(os.fstat(output).st_mode) and time.monotonic() < deadline:
                if not any(fcntl.ioctl(output, termios.FIONREAD, bytes(4))):
                    break
                time.sleep(0.01)


def ask_launcher_to_abort(status: int = 1) -> None:
    """What ``MPI_Abort`` sends, for a process in which MPI is not running."""
    if (descriptor := launcher_socket()) is not None:
        with contextlib.suppress(OSError):
            os.write(descriptor, b"cmd=abort exitcode=%d\n" % status)
            select.select([descriptor], [], [], _DRAINING_SECONDS)  # to be killed meanwhile


def _watch(rank: str, process: int, timeout: float) -> None:
    if not select.select([0], [], [], timeout)[0]:
        announce(f"rank {rank} waited {timeout:g} s for the others to call init_process_group")
        ask_launcher_to_abort()
        os.kill(process, signal.SIGKILL)
    elif not (os.read(0, 1) and (launcher_socket() is None or os.read(0, 1))):
        announce(f"rank {rank} was killed, crashed, or called os._exit")
        ask_launcher_to_abort()


if __name__ == "__main__":
    # These reach the rank's whole process group, and the rank may well handle them and go on.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    _watch(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
