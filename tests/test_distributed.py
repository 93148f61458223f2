"""What holds without MPI. The tests that start ranks are in ``ranks``."""

import pytest

import rushlight.distributed as dist
from rushlight import _ranks
from rushlight_cpu_llvm import cores

SLURM = {"SLURM_PROCID": "9", "SLURM_STEP_NUM_TASKS": "11", "SLURM_LOCALID": "1"}
SLURM |= {"SLURM_STEP_TASKS_PER_NODE": "4(x2),3", "SLURM_NODEID": "2"}
HYDRA = {"PMI_RANK": "9", "PMI_SIZE": "11", "MPI_LOCALRANKID": "1", "MPI_LOCALNRANKS": "3"}
PLACE = {"RANK": "9", "WORLD_SIZE": "11", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "3"}
OPEN_MPI = {f"OMPI_COMM_WORLD_{k.replace('WORLD_', '')}": v for k, v in PLACE.items()}


@pytest.mark.parametrize("theirs", [HYDRA, OPEN_MPI, SLURM | {"PMIX_RANK": "9"}])
def test_a_launchers_variables_become_pytorchs(theirs):
    assert _ranks.placement(theirs) == PLACE


def test_tasks_with_no_process_interface_are_not_ranks():
    assert _ranks.placement(SLURM) == _ranks.placement({}) == {}


@pytest.mark.parametrize(
    ("own", "launchers", "quota", "expected"),
    [(16, 16, 99, 4), (4, 16, 99, 4), (2, 16, 99, 2), (16, 16, 8, 2), (2, 2, 99, 1)],
)
def test_each_of_four_ranks_takes_its_share_of_cores(monkeypatch, own, launchers, quota, expected):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    monkeypatch.setattr(cores, "_cores_of", lambda process: launchers if process else own)
    monkeypatch.setattr(cores, "quota", lambda: quota)
    assert cores.default_thread_count() == expected


def test_without_the_extra_it_says_what_to_install(run_python):
    code = """
        import sys
        sys.modules["mpi4py"] = None
        import rushlight.cli, rushlight.distributed as dist
        sys.stderr = sys.stdout
        print(dist.is_available(), rushlight.cli.main(["run", "--nproc", "2", "-m", "this"]))
        try:
            dist.init_process_group("gloo")
        except RuntimeError as error:
            print(error)
    """
    output = run_python(code)
    assert "False 2" in output and output.count("with the extra `distributed`") == 2


def test_a_collective_needs_a_process_group():
    with pytest.raises(ValueError, match=r"barrier: .* call init_process_group first"):
        dist.barrier()
