"""Jobs of real MPI ranks. ``inside`` holds the tests that every rank of a job runs together.

``mpiexec`` listens on every interface, so a job gets a network of its own, with loopback alone,
wherever the system allows that.
"""

import contextlib
import os
import signal
import subprocess
import sys
import sysconfig
import time
import uuid
from pathlib import Path

import pytest

from rushlight.cli._new_device import write_device

# Brings loopback up, and becomes the command.
ENTER = """
import fcntl, os, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
os.execvp(sys.argv[1], sys.argv[1:])
"""
LONGEST = 300  # seconds for a job, on a loaded machine


def processes_with(mark):
    found = []
    for file in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            found += [int(file.parent.name)] * (mark.encode() in file.read_bytes())
    return found


@pytest.fixture(scope="session")
def isolation():
    """What goes in front of a command."""
    for flags in ("-n", "-rn"):
        prefix = ["unshare", flags, sys.executable, "-IS", "-c", ENTER]
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            subprocess.run([*prefix, "true"], check=True, capture_output=True)
            return prefix
    return ["env", "HYDRA_IFACE=lo"] if sys.platform == "linux" else []


@pytest.fixture(scope="session")
def mpiexec():
    return Path(sysconfig.get_path("scripts"), "mpiexec")


@pytest.fixture(scope="session")
def toy_device(tmp_path_factory):
    """The path on which the device of ``rushlight new-device toy`` is as good as installed."""
    folder = write_device("toy", tmp_path_factory.mktemp("device"))
    (info := folder / "rushlight_toy-0.1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: rushlight-toy\nVersion: 0.1.0\n")
    (info / "entry_points.txt").write_text("[rushlight.devices]\ntoy = rushlight_toy\n")
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


@pytest.fixture
def run_job(isolation, tmp_path):
    """Run a command to its end, and require that it leaves no process behind."""

    def run(*command, **variables):
        mark, log = uuid.uuid4().hex, tmp_path / "output.txt"
        environment = {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"}
        environment |= variables | {"JOB_MARK": mark}
        try:
            with log.open("w") as output:
                status = subprocess.run(
                    [*isolation, *map(str, command)],
                    env=environment,
                    cwd=tmp_path,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    timeout=LONGEST,
                ).returncode
            deadline = time.monotonic() + 30
            while processes_with(mark) and time.monotonic() < deadline:
                time.sleep(0.05)
            assert processes_with(mark) == []
        finally:
            for process in processes_with(mark):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process, signal.SIGKILL)
            print(log.read_text())  # pytest shows it on a failure
        return status, log.read_text()

    return run


@pytest.fixture
def run_ranks(run_job):
    def run(count, *words, **variables):
        command = sys.executable, "-m", "rushlight", "run", "--nproc", count
        return run_job(*command, *words, **variables)

    return run
