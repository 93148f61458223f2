"""A rank that fails ends the whole job, with a message, and ``run_job`` finds no process left."""

import re
import signal
import sys

import pytest

# The default timeout is far longer than a job may take, so a wait for it fails the test.
PROGRAM = """
import os, sys, time
from signal import SIGKILL, SIGSTOP
from datetime import timedelta
import rushlight as torch
import rushlight.distributed as dist
from rushlight.nn.parallel import DistributedDataParallel as DDP
rank, short, x = int(os.environ["RANK"]), timedelta(seconds=1), torch.ones(4)
{before}
dist.init_process_group("gloo", timeout={timeout})
dist.barrier()
if rank == 1:
    {odd}
else:
    {others}
"""
REDUCE = "dist.all_reduce(x)"
HURRIED = "dist.new_group(timeout=short)"
# What rank 1 does, what the others do, and the message.
FAILURES = {
    "raises": ("1 / 0", REDUCE, "(?s)division by zero.*rank 1 raised ZeroDivisionError"),
    "is killed": ("os.kill(os.getpid(), SIGKILL)", REDUCE, "rank 1 was killed"),
    "vanishes with 0": ("os._exit(0)", REDUCE, "rank 1 was killed, crashed, or called os._exit"),
    "exits early": ("sys.exit(0)", REDUCE, "rank 1 has left, while rank . calls all_reduce"),
    "calls another": ("dist.barrier()", REDUCE, r"called all_reduce.*; rank 1 called barrier\(\)"),
    "gives another size": (
        "dist.all_reduce(x[1:], async_op=True).wait()",
        REDUCE,
        r"called all_reduce\(4 of float32, SUM\); rank 1 called all_reduce\(3 of float32, SUM\)",
    ),
    "splits otherwise": (
        "dist.all_to_all_single(x, x, [2, 2], [1, 3])",
        "dist.all_to_all_single(x, x)",
        "in all_to_all, rank 1 sends . elements to rank ., which expects 2",
    ),
    "has another model": (
        "DDP(torch.nn.Linear(2, 3, bias=False))",
        "DDP(torch.nn.Linear(3, 2, bias=False))",
        r"mismatched.*rank 1 called DistributedDataParallel\(1 parameters, 6 elements",
    ),
    "hangs": (
        f"{HURRIED}; time.sleep(1000)",
        f"dist.all_reduce(x, group={HURRIED})",
        "rank 0 timed out after 1 s in all_reduce",
    ),
    "freezes in the middle": (
        "dist.group.WORLD._communicator.run('barrier()', lambda: os.kill(os.getpid(), SIGSTOP))",
        "(own := dist.group.WORLD._communicator).run('barrier()', own.comm.Barrier, 1)",
        r"rank 0 timed out after 1 s in barrier\(\)",
    ),
    "never sends": (HURRIED, f"dist.recv(x, 1, {HURRIED})", r"after 1 s in recv\(.*from rank 1"),
}


@pytest.fixture
def program(tmp_path):
    def write(odd="pass", others="pass", before="", timeout=None):
        text = PROGRAM.format(odd=odd, others=others, before=before, timeout=timeout)
        (path := tmp_path / "program.py").write_text(text)
        return path

    return write


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failure_under_plain_mpiexec_ends_the_job(run_job, mpiexec, program, failure):
    odd, others, message = FAILURES[failure]
    count = 3 if failure in ("exits early", "calls another") else 2
    status, output = run_job(mpiexec, "-n", count, sys.executable, program(odd, others))
    assert status != 0 and re.search(message, output)


@pytest.mark.parametrize(
    ("action", "timeout", "expected", "message"),
    [
        ("1 / 0", None, 1, "rank 1 raised ZeroDivisionError"),
        ("sys.exit(3)", None, 3, "rank 1 called sys.exit(3)"),
        ("sys.exit(0)", "short", 1, "rank 0 waited 1 s for the others to call init_process_group"),
    ],
)
def test_so_does_one_before_the_start(run_ranks, program, action, timeout, expected, message):
    status, output = run_ranks(2, program(before=f"if rank == 1: {action}", timeout=timeout))
    assert status == expected and message in output


@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_a_signal_to_the_launcher_leaves_no_rank_behind(run_job, program, name):
    odd = f"os.kill(int(os.environ['LAUNCHER']), {signal.Signals[name].value}); time.sleep(1000)"
    command = sys.executable, "-m", "rushlight", "run", "--nproc", 2, program(odd, REDUCE)
    assert run_job("sh", "-c", 'LAUNCHER=$$ exec "$@"', "sh", *command)[0] != 0


def test_a_rank_may_work_on_after_the_others_have_finished(run_ranks, program):
    odd = f"{HURRIED}; dist.irecv(x, 0); time.sleep(2); print('saved')"
    assert run_ranks(2, program(odd, HURRIED)) == (0, "saved\n")
