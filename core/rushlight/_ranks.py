"""Where an MPI launcher has placed this process, under the names that PyTorch programs read."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

_NAMES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
_HYDRA = ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS")  # MPICH's and Intel's
_OPEN_MPI = tuple(f"OMPI_COMM_WORLD_{x}" for x in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"))
_SLURM = (
    *("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
    *("SLURM_STEP_TASKS_PER_NODE", "SLURM_NODEID"),
)


def placement(environment: Mapping[str, str]) -> dict[str, str]:
    """``RANK`` and its companions; or nothing, if no MPI launcher started the process."""
    for theirs in (_HYDRA, _OPEN_MPI):
        if all(name in environment for name in theirs):
            return dict(zip(_NAMES, [environment[name] for name in theirs], strict=True))
    # Without a process interface, the tasks of srun are separate programs.
    has_interface = "PMI_RANK" in environment or "PMIX_RANK" in environment
    if has_interface and all(name in environment for name in _SLURM):
        *known, tasks, node = [environment[name] for name in _SLURM]
        runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", tasks)  # such as 4(x2),3
        counts = [count for count, times in runs for _ in range(int(times or 1))]
        return dict(zip(_NAMES, known + counts[int(node) :], strict=False))
    return {}


os.environ.update(placement(os.environ))
