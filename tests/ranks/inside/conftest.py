"""Every rank of a job runs these tests, in step."""

from datetime import timedelta

import numpy as np
import pytest

import rushlight.distributed as dist
from rushlight import plugin
from rushlight.cli.template import device as template
from rushlight.dispatch.plugins import build_backend
from rushlight.tensors.host import to_array
from rushlight.tensors.runtime import device_types


class Linked(plugin.Collectives):
    """A device's own collectives, which hold the core to its side of the contract."""

    calls = set()  # noqa: RUF012

    def __init__(self, runtime, rank, size, share):
        from mpi4py import MPI

        assert share(rank + 7) == 7 and size == MPI.COMM_WORLD.size
        self.runtime, self.comm = runtime, MPI.COMM_WORLD.Dup()

    def exchange(self, name, result, tensor, combine):
        assert tensor.is_contiguous() and result.is_contiguous() and tensor.numel()
        self.calls.add(name)
        data = np.ascontiguousarray(combine(self.comm.allgather(to_array(tensor).reshape(-1))))
        buffer, offset = plugin.memory(result)
        self.runtime.upload(buffer, offset * result.itemsize, data.view(np.uint8))

    def reduces(self, dtype, op):
        return op == "sum" and dtype.itemsize >= 4

    def all_reduce(self, tensor, op):
        assert self.reduces(tensor.dtype, op)
        self.exchange("all_reduce", tensor, tensor, sum)

    def broadcast(self, tensor, root):
        self.exchange("broadcast", tensor, tensor, lambda arrays: arrays[root])

    def all_gather(self, result, tensor):
        self.exchange("all_gather", result, tensor, np.concatenate)


@pytest.fixture(scope="session", autouse=True)
def _job():
    dist.init_process_group(timeout=timedelta(seconds=240))
    yield
    dist.destroy_process_group()


@pytest.fixture(scope="session")
def linked():
    """The calls that the device of this name has been given."""
    device_types["linked"] = build_backend("linked", template)
    runtime = device_types["linked"].runtime
    runtime.collectives = lambda index, *rest: Linked(runtime, *rest)
    return Linked.calls


@pytest.fixture(params=["cpu", "toy", "linked"])
def device(request, linked):
    """``toy`` is what ``rushlight new-device`` writes, and so is staged through the host."""
    return request.param


@pytest.fixture
def rank():
    return dist.get_rank()


@pytest.fixture
def size():
    return dist.get_world_size()
