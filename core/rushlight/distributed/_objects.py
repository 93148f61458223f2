"""The collectives on Python objects. They are pickled, so the ranks must trust each other."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from rushlight.distributed._groups import Group, ProcessGroup, peer
from rushlight.distributed._launching import joined
from rushlight.distributed._messages import recv, send
from rushlight.tensors.host import from_numpy


def _exchange(group: ProcessGroup, what: str, collective: Callable[[Any], Any]) -> Any:
    """Only bytes are handed to MPI, so that a failure to pickle or unpickle stays in one rank."""
    return group._communicator.run(what, lambda: collective(group._communicator.comm))


def _check_list(name: str, objects: Any, least: int) -> list[Any]:
    if not isinstance(objects, list) or len(objects) < least:
        got = f"one of {len(objects)}" if isinstance(objects, list) else type(objects).__name__
        raise ValueError(f"{name}: expected a list of {least} entries, got {got}")
    return objects


def all_gather_object(object_list: list[Any], obj: Any, group: Group = None) -> None:
    """Fill the list with each rank's object."""
    if (found := joined("all_gather_object", group)) is not None:
        _check_list("all_gather_object", object_list, found.size())
        data = pickle.dumps(obj)
        gathered = _exchange(found, "all_gather_object()", lambda comm: comm.allgather(data))
        object_list[: found.size()] = map(pickle.loads, gathered)


def gather_object(
    obj: Any,
    object_gather_list: list[Any] | None = None,
    dst: int | None = None,
    group: Group = None,
    group_dst: int | None = None,
) -> None:
    """Fill the list of one rank, by default 0, with each rank's object."""
    if (found := joined(name := "gather_object", group)) is None:
        return
    root, data = peer(name, found, dst, group_dst, 0), pickle.dumps(obj)
    if root != found.rank() and object_gather_list:
        raise ValueError(f"{name}: only rank {found._ranks[root]} may give a list")
    results = _check_list(name, object_gather_list, found.size()) if root == found.rank() else []
    what = f"{name}(dst={found._ranks[root]})"
    gathered = _exchange(found, what, lambda comm: comm.gather(data, root))
    results[: found.size()] = map(pickle.loads, gathered or ())


def broadcast_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Group = None,
    device: Any = None,
    group_src: int | None = None,
) -> None:
    """Fill the list with the entries of one rank's, by default rank 0's. No device is needed."""
    if (found := joined(name := "broadcast_object_list", group)) is None:
        return
    root = peer(name, found, src, group_src, 0)
    what = f"{name}({len(_check_list(name, object_list, 0))} objects, src={found._ranks[root]})"
    data = pickle.dumps(object_list) if root == found.rank() else None
    received = _exchange(found, what, lambda comm: comm.bcast(data, root))
    if data is None:
        object_list[:] = pickle.loads(received)


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: list[Any] | None = None,
    src: int | None = None,
    group: Group = None,
    group_src: int | None = None,
) -> None:
    """Put first in each rank's output its entry in the input of one rank, by default 0."""
    if (found := joined(name := "scatter_object_list", group)) is None:
        return
    root, parts = peer(name, found, src, group_src, 0), None
    _check_list(name, scatter_object_output_list, 1)
    if root == found.rank():
        parts = list(map(pickle.dumps, _check_list(name, scatter_object_input_list, found.size())))
        if len(parts) > found.size():
            raise ValueError(f"{name}: got {len(parts)} objects for {found.size()} ranks")
    what = f"{name}(src={found._ranks[root]})"
    received = _exchange(found, what, lambda comm: comm.scatter(parts, root))
    scatter_object_output_list[0] = pickle.loads(received)


def send_object_list(
    object_list: list[Any],
    dst: int | None = None,
    group: Group = None,
    device: Any = None,
    group_dst: int | None = None,
) -> None:
    """Send the entries to another rank. No device is needed."""
    data = np.frombuffer(pickle.dumps(_check_list("send_object_list", object_list, 0)), np.uint8)
    for array in (np.array([data.size], np.int64), data):
        send(from_numpy(array), dst, group, group_dst=group_dst)


def recv_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Group = None,
    device: Any = None,
    group_src: int | None = None,
) -> int:
    """Fill the list with what ``send_object_list`` sent, and return the sender's global rank."""
    size = np.zeros(1, np.int64)
    if (sender := recv(from_numpy(size), src, group, group_src=group_src)) >= 0:
        recv(from_numpy(data := np.empty(size[0], np.uint8)), sender, group)
        received = pickle.loads(data.data)
        _check_list("recv_object_list", object_list, len(received))[: len(received)] = received
    return sender
