"""``rushlight run`` in an MPI job. With ``--nproc`` it becomes ``mpiexec``, which runs it again."""

from __future__ import annotations

import io
import os
import shutil
import sys
import sysconfig
from collections.abc import Callable, Sequence
from typing import NoReturn

from rushlight.cli import CommandError
from rushlight.distributed import _job


def launch(ranks: int, words: Sequence[str], is_module: bool) -> NoReturn:
    """The ``mpiexec`` beside Python comes first, since it belongs to the MPI that is there."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    mpiexec = shutil.which("mpiexec", path=path)
    if not _job.is_available() or mpiexec is None:
        raise CommandError(f"--nproc needs mpi4py and mpiexec: {_job.INSTALL}")
    if ":" in words:
        raise CommandError("mpiexec would take the argument ':' for the start of another program")
    if not is_module and not os.path.exists(words[0]):
        raise CommandError(f"cannot open {words[0]}: No such file or directory")
    rank = [sys.executable, "-m", "rushlight", "run", *["-m"] * is_module, "--", *words]
    os.execv(mpiexec, [mpiexec, "-n", str(ranks), *rank])


def as_rank(run: Callable[[], int]) -> int:
    """Run a program as one of several ranks, which all end as soon as one fails."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # it is a pipe, which would hold lines back
    _job.end_on_exception()
    process = os.getpid()
    try:
        return run()
    except SystemExit as leaving:
        if leaving.code and os.getpid() == process:
            status = leaving.code & 0xFF if isinstance(leaving.code, int) else 1
            _job.end(f"called sys.exit({leaving.code!r})", status or 1)
        raise
