"""Process groups: the default one, which holds every rank, and those made from it."""

from __future__ import annotations

import operator
import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from rushlight.distributed import _job
from rushlight.distributed._communicator import Communicator
from rushlight.tensors import devices
from rushlight.tensors.collectives import Collectives
from rushlight.tensors.runtime import device_types

default_pg_timeout = timedelta(minutes=30)


class Backend(str):
    """A backend's name. With ``gloo`` and ``mpi``, every device goes through MPI.

    With ``nccl``, or with none, a device that has collectives of its own uses them.
    """

    GLOO, MPI, NCCL, UNDEFINED = "gloo", "mpi", "nccl", "undefined"

    def __new__(cls, name: str) -> Backend:
        if not isinstance(name, str):
            raise ValueError(f"a backend's name must be a string, got {type(name).__name__}")
        for part in name.lower().split(","):  # as in "cpu:gloo,cuda:nccl"
            if part.rpartition(":")[2] not in (cls.GLOO, cls.MPI, cls.NCCL, cls.UNDEFINED):
                raise ValueError(f"there is no backend {name!r}; use gloo, mpi or nccl")
        return super().__new__(cls, name.lower())


class ProcessGroup:
    """Some of the job's ranks. ``init_process_group`` and ``new_group`` make them."""

    __module__ = "rushlight.distributed"

    def __init__(self, communicator: Communicator, backend: Backend) -> None:
        self._communicator, self._backend = communicator, backend
        self._ranks = communicator.ranks
        self._rank = self._ranks.index(communicator.job.rank)
        self._own: dict[devices.device, Collectives | None] = {}
        _groups.append(self)

    def rank(self) -> int:
        """This process's place in the group."""
        return self._rank

    def size(self) -> int:
        """The number of ranks in the group."""
        return len(self._ranks)

    def name(self) -> str:
        """The backend that was asked for."""
        return self._backend

    def _collectives(self, device: devices.device) -> Collectives | None:
        """The device's own, which all the ranks set up together at their first use."""
        if device is devices.CPU or not (Backend.NCCL in self._backend or self._backend == _ANY):
            return None
        if device not in self._own:
            runtime, communicator = device_types[device._type].runtime, self._communicator
            place = device._index or 0, self._rank, self.size()
            self._own[device] = communicator.run(
                f"a first collective on {device._type}",
                lambda: runtime.collectives(*place, communicator.comm.bcast),
            )
        return self._own[device]

    def _destroy(self) -> None:
        self._communicator.close()
        _groups.remove(self)
        for collectives in filter(None, self._own.values()):
            collectives.close()

    def __deepcopy__(self, memo: dict[int, Any]) -> ProcessGroup:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if self is not GroupMember.WORLD:
            raise TypeError("only the default process group can be pickled")
        return default_group, ("unpickling a process group",)


class GroupMember:
    """``WORLD`` is the default group. ``new_group`` gives the other to ranks that it leaves out."""

    WORLD: ProcessGroup | None = None
    NON_GROUP_MEMBER = -100


group = GroupMember
#: What functions take: a group, None for the default one, or ``NON_GROUP_MEMBER``.
Group = ProcessGroup | int | None

_ANY = Backend(Backend.UNDEFINED)
_groups: list[ProcessGroup] = []


def seconds(name: str, timeout: timedelta | None, default: float) -> float:
    if timeout is None:
        return default
    if not isinstance(timeout, timedelta):
        raise TypeError(f"{name}: timeout must be a timedelta, got {type(timeout).__name__}")
    if timeout <= timedelta():
        raise ValueError(f"{name}: timeout must be positive, got {timeout}")
    return timeout.total_seconds()


def _refuse(name: str, **options: object) -> None:
    for option, value in options.items():
        if value is not None:
            raise NotImplementedError(f"{name}: {option} has no meaning on MPI; leave it out")


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: Any = None,
    group_name: str = "",
    pg_options: Any = None,
    device_id: devices.device | int | None = None,
) -> None:
    """Join the ranks that ``mpiexec`` started. Without it, this process is the only rank.

    A collective that takes longer than ``timeout``, by default 30 minutes, ends the job. ``rank``
    and ``world_size`` are checked against MPI's. The launcher has introduced the ranks already, so
    ``init_method`` is not needed, and nor are ``group_name`` and ``device_id``.
    """
    name = "init_process_group"
    if is_initialized():
        raise ValueError(f"{name}: trying to initialize the default process group twice")
    _refuse(name, store=store, pg_options=pg_options)
    chosen = _ANY if backend is None else Backend(backend)
    limit = seconds(name, timeout, default_pg_timeout.total_seconds())
    job = _job.start(limit)
    for variable, given, actual in (("WORLD_SIZE", world_size, job.size), ("RANK", rank, job.rank)):
        expected = int(os.environ.get(variable) or -1) if given == -1 else given
        if expected not in (-1, actual):
            raise RuntimeError(
                f"{name}: {variable.lower()} is {expected}, but to MPI this is rank {job.rank} of "
                f"{job.size}. Start the ranks with `rushlight run --nproc N`, or with the mpiexec "
                "of the MPI that mpi4py uses; torchrun and multiprocessing.spawn cannot"
            )
    with job.limited(limit, name):
        comm = job.mpi.COMM_WORLD.Dup()
    GroupMember.WORLD = ProcessGroup(Communicator(job, comm, list(range(job.size)), limit), chosen)


def is_initialized() -> bool:
    """Whether there is a default process group."""
    return GroupMember.WORLD is not None


def default_group(name: str) -> ProcessGroup:
    if GroupMember.WORLD is None:
        raise ValueError(
            f"{name}: the default process group has not been initialized; "
            "call init_process_group first"
        )
    return GroupMember.WORLD


def member_of(name: str, group: Group) -> ProcessGroup | None:
    """The group that is meant, or None if this rank is not in it."""
    if group is None:
        return default_group(name)
    if isinstance(group, ProcessGroup):
        return group
    if group != GroupMember.NON_GROUP_MEMBER:
        raise TypeError(f"{name}: group must be a ProcessGroup, got {type(group).__name__}")
    return None


def required(name: str, group: Group) -> ProcessGroup:
    if (found := member_of(name, group)) is None:
        raise ValueError(f"{name}: this rank is not in the group")
    return found


def peer(
    name: str, group: ProcessGroup, rank: int | None, place: int | None, default: int | None = None
) -> int:
    """The place in the group of a rank that is given by its global number, or by that place."""
    if rank is not None and place is not None:
        raise ValueError(f"{name}: give a global rank or a rank in the group, not both")
    if place is not None:
        if not 0 <= operator.index(place) < group.size():
            raise ValueError(f"{name}: there is no rank {place} in a group of {group.size()}")
        return operator.index(place)
    if rank is None and (rank := default) is None:
        raise ValueError(f"{name}: give a global rank or a rank in the group")
    if operator.index(rank) not in group._ranks:
        raise ValueError(f"{name}: rank {rank} is not in the group, which has {group.size()} ranks")
    return group._ranks.index(operator.index(rank))


def new_group(
    ranks: Sequence[int] | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: Any = None,
    use_local_synchronization: bool = False,
    group_desc: str | None = None,
    device_id: devices.device | None = None,
) -> Any:
    """A group of these ranks, in ascending order, or ``NON_GROUP_MEMBER`` on the others.

    Every rank must call it, or with ``use_local_synchronization`` only the members. The timeout
    and the backend are by default those of the default group.
    """
    world = default_group("new_group")
    _refuse("new_group", pg_options=pg_options)
    parent, job = world._communicator, world._communicator.job
    members = sorted(map(operator.index, range(job.size) if ranks is None else ranks))
    if len(set(members)) < len(members) or not all(0 <= rank < job.size for rank in members):
        raise ValueError(f"new_group: expected distinct ranks below {job.size}, got {members}")
    chosen = world._backend if backend is None else Backend(backend)
    limit, what = seconds("new_group", timeout, parent.timeout), f"new_group({members})"
    if not use_local_synchronization:
        parent.run(what, lambda: None)
    if job.rank not in members:
        return GroupMember.NON_GROUP_MEMBER
    everyone = parent.comm.Get_group()
    included = everyone.Incl(members)
    with job.limited(parent.timeout, what):
        comm = parent.comm.Create_group(included)
    everyone.Free()
    included.Free()
    return ProcessGroup(Communicator(job, comm, members, limit), chosen)


def destroy_process_group(group: Group = None) -> None:
    """Leave a group, or by default all of them. ``init_process_group`` can then be called again."""
    if (found := member_of("destroy_process_group", group)) is None:
        return
    found._communicator.check_usable("destroy_process_group")
    is_world = found is GroupMember.WORLD
    for each in _groups[::-1] if is_world else [found]:
        each._destroy()
    if is_world:
        GroupMember.WORLD = None


def get_rank(group: Group = None) -> int:
    """This process's place in the group, or -1 if it is not in it."""
    return -1 if (found := member_of("get_rank", group)) is None else found.rank()


def get_world_size(group: Group = None) -> int:
    """The number of ranks in the group, or -1 if this process is not in it."""
    return -1 if (found := member_of("get_world_size", group)) is None else found.size()


def get_backend(group: Group = None) -> Backend:
    """The backend that was asked for."""
    return required("get_backend", group)._backend


def get_process_group_ranks(group: Group) -> list[int]:
    """The global ranks of the group's members."""
    return required("get_process_group_ranks", group)._ranks.copy()


def get_group_rank(group: Group, global_rank: int) -> int:
    """The place in the group of a global rank."""
    return peer("get_group_rank", required("get_group_rank", group), global_rank, None)


def get_global_rank(group: Group, group_rank: int) -> int:
    """The global rank at a place in the group."""
    found = required("get_global_rank", group)
    return found._ranks[peer("get_global_rank", found, None, group_rank)]


def get_node_local_rank(fallback_rank: int | None = None) -> int:
    """``LOCAL_RANK``: this process's place among the ranks of its host."""
    if (found := os.environ.get("LOCAL_RANK", fallback_rank)) is None:
        raise RuntimeError("get_node_local_rank: LOCAL_RANK is not set; give a fallback_rank")
    return int(found)
