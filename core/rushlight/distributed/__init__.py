"""Communication between the processes of one job, with PyTorch's interface, on MPI."""

import importlib
from typing import TYPE_CHECKING, Any

from rushlight.accelerator import _choice
from rushlight.compat import _placeholders
from rushlight.distributed._collectives import (
    all_gather,
    all_gather_into_tensor,
    all_reduce,
    all_to_all,
    all_to_all_single,
    barrier,
    broadcast,
    gather,
    monitored_barrier,
    reduce,
    reduce_scatter,
    reduce_scatter_tensor,
    scatter,
)
from rushlight.distributed._groups import (
    Backend,
    GroupMember,
    ProcessGroup,
    default_pg_timeout,
    destroy_process_group,
    get_backend,
    get_global_rank,
    get_group_rank,
    get_node_local_rank,
    get_process_group_ranks,
    get_rank,
    get_world_size,
    group,
    init_process_group,
    is_initialized,
    new_group,
)
from rushlight.distributed._job import is_available
from rushlight.distributed._messages import P2POp, batch_isend_irecv, irecv, isend, recv, send
from rushlight.distributed._objects import (
    all_gather_object,
    broadcast_object_list,
    gather_object,
    recv_object_list,
    scatter_object_list,
    send_object_list,
)
from rushlight.distributed._reductions import ReduceOp
from rushlight.distributed._work import Work

__all__ = [
    "Backend",
    "GroupMember",
    "P2POp",
    "ProcessGroup",
    "ReduceOp",
    "Work",
    "all_gather",
    "all_gather_into_tensor",
    "all_gather_object",
    "all_gather_single",
    "all_reduce",
    "all_to_all",
    "all_to_all_single",
    "barrier",
    "batch_isend_irecv",
    "broadcast",
    "broadcast_object_list",
    "default_pg_timeout",
    "destroy_process_group",
    "gather",
    "gather_object",
    "get_backend",
    "get_global_rank",
    "get_group_rank",
    "get_node_local_rank",
    "get_process_group_ranks",
    "get_rank",
    "get_world_size",
    "group",
    "init_process_group",
    "irecv",
    "is_available",
    "is_gloo_available",
    "is_initialized",
    "is_mpi_available",
    "is_nccl_available",
    "is_torchelastic_launched",
    "isend",
    "monitored_barrier",
    "new_group",
    "recv",
    "recv_object_list",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_single",
    "reduce_scatter_tensor",
    "scatter",
    "scatter_object_list",
    "send",
    "send_object_list",
]

is_gloo_available = is_mpi_available = is_available
all_gather_single, reduce_scatter_single = all_gather_into_tensor, reduce_scatter_tensor


def is_nccl_available() -> bool:
    """Whether there are both MPI and a GPU."""
    return is_available() and _choice.count("cuda") > 0


def is_torchelastic_launched() -> bool:
    """Whether torchrun started the job, which it cannot."""
    return False


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "optim":
            return importlib.import_module(f"{__name__}.optim")
        refused = importlib.import_module("rushlight.compat._names").DISTRIBUTED
        return refused.get(name) or _placeholders.submodule(__name__, name)
