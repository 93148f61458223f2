"""Whole jobs that succeed: on one host, on two, and after a kill."""

import os
import re
import sys
from pathlib import Path

import pytest

import rushlight as rl
from rushlight_cpu_llvm import cores

HERE = Path(__file__).parent
PYTEST = "-m", "pytest", "-qxs", "-p", "no:cacheprovider"
PLAIN = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


@pytest.mark.parametrize("count", [2, 3])
def test_the_tests_inside_pass_on_every_rank(run_ranks, toy_device, count):
    status, output = run_ranks(count, *PYTEST, HERE / "inside", PYTHONPATH=toy_device, **PLAIN)
    assert status == 0 and len(re.findall(r"\d+ passed", output)) == count


def test_the_program_in_the_guide_learns(run_ranks, tmp_path):
    page = (HERE.parents[1] / "docs" / "distributed.md").read_text()
    (script := tmp_path / "train.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    status, output = run_ranks(2, script)
    assert status == 0 and output.count("found the slope 3.00") == 2


def test_two_hosts_train_over_tcp(run_job, mpiexec, tmp_path):
    (shell := tmp_path / "shell").write_text('#!/bin/sh\nshift\nexec sh -c "$*"\n')
    shell.chmod(0o755)
    status, output = run_job(
        *(mpiexec, "-launcher", "rsh", "-launcher-exec", shell, "-localhost", "127.0.0.1"),
        *("-hosts", "127.0.0.2,127.0.0.3", "-n", 2, sys.executable, *PYTEST, HERE / "inside"),
        *("-k", "(whole_batch and cpu) or hosts or large"),
        MPIR_CVAR_CH4_NETMOD="ofi",
        FI_PROVIDER="tcp",
        FI_TCP_IFACE="lo",
        EXPECTED_HOSTS="2",
        **PLAIN,
    )
    assert status == 0 and len(re.findall(r"\d+ passed", output)) == 2


def test_plain_mpiexec_gives_each_rank_its_place_and_its_cores(run_job, mpiexec):
    code = """if True:
        import os, rushlight
        place = [os.environ[name] for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE")]
        os.write(1, f"{' '.join(place)} {rushlight.get_num_threads()}\\n".encode())
    """
    status, output = run_job(mpiexec, "-n", 2, sys.executable, "-c", code)
    share = int(max(min(len(os.sched_getaffinity(0)), cores.quota()) // 2, 1))
    assert (status, sorted(output.splitlines())) == (0, [f"0 0 2 {share}", f"1 1 2 {share}"])


def test_one_process_is_a_job_unless_it_expects_others(run_job):
    code = """if True:
        import pytest, rushlight, rushlight.distributed as dist
        with pytest.raises(RuntimeError, match="world_size is 2.*rushlight run --nproc"):
            dist.init_process_group("gloo", rank=0, world_size=2)
        for _ in range(2):
            dist.init_process_group()
            dist.all_reduce(x := rushlight.ones(1))
            print(dist.get_world_size(), x.item())
            dist.destroy_process_group()
    """
    assert run_job(sys.executable, "-c", code) == (0, "1 1.0\n" * 2)


def test_a_killed_job_resumes_to_the_weights_of_one_that_was_not(run_ranks, tmp_path):
    program = HERE / "resuming.py"
    assert run_ranks(2, program, "whole.pt")[0] == 0
    status, output = run_ranks(2, program, "resumed.pt", "--die-in-epoch", 2)
    assert status != 0 and "rank 1 was killed" in output
    assert rl.load(tmp_path / "resumed.pt")["epoch"] == 2
    status, output = run_ranks(2, program, "resumed.pt")
    assert status == 0 and "from epoch 2" in output
    whole, resumed = (rl.load(tmp_path / name) for name in ("whole.pt", "resumed.pt"))
    assert whole["epoch"] == resumed["epoch"] == 4
    rl.testing.assert_close(resumed["model"], whole["model"], rtol=0, atol=0)
