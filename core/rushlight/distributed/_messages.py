"""Tensors sent from one rank to another. Those with one tag arrive in the order of sending."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rushlight.distributed import _staging
from rushlight.distributed._groups import Group, ProcessGroup, peer
from rushlight.distributed._job import poll
from rushlight.distributed._launching import described, joined
from rushlight.distributed._work import Work
from rushlight.tensors.tensor import Tensor


class _Transfer(Work):
    """A message on its way out, or on its way into ``tensor``."""

    def __init__(
        self, group: ProcessGroup, tensor: Tensor, other: int | None, tag: int, is_sent: bool
    ) -> None:
        name, communicator = "send" if is_sent else "recv", group._communicator
        communicator.check_usable(name)
        mpi, comm = communicator.job.mpi, communicator.comm
        greatest = mpi.COMM_WORLD.Get_attr(mpi.TAG_UB)
        if not 0 <= operator.index(tag) <= greatest:
            raise ValueError(f"{name}: the tag must be from 0 to {greatest}, got {tag}")
        tensor = _staging.operand(name, tensor, written=not is_sent)
        self._group, self._status = group, mpi.Status()
        self._array = _staging.read(tensor) if is_sent else _staging.room(tensor)
        start = comm.Isend if is_sent else comm.Irecv
        place = mpi.ANY_SOURCE if other is None else other
        self._request = start(_staging.as_bytes(self._array), place, tag)
        self._is_truncated = False
        whom = "any rank" if other is None else f"rank {group._ranks[other]}"
        what = f"{name}({described(tensor)}, {'to' if is_sent else 'from'} {whom}, tag={tag})"
        super().__init__(what, self._test, self._complete, [] if is_sent else [tensor])
        # MPI uses the memory even if the caller drops this, as is often done with a send.
        for earlier in list(itertools.islice(communicator.transfers, 2)):
            if not earlier._tensors:
                earlier.is_completed()
        communicator.transfers[self] = self.wait if is_sent else self._cancel

    def _cancel(self) -> None:
        if not self._test():
            self._request.Cancel()
            self._group._communicator.job.finish_later(self._request, self._array)

    def _test(self) -> bool:
        mpi = self._group._communicator.job.mpi
        try:
            return self._is_truncated or not self._request or self._request.Test(self._status)
        except mpi.Exception as error:
            if error.Get_error_class() != mpi.ERR_TRUNCATE:
                raise
            self._is_truncated = True
            return True

    def _complete(self) -> None:
        communicator = self._group._communicator
        with communicator.job.limited(communicator.timeout, self._what):
            poll(self._test)
        communicator.transfers.pop(self, None)
        if self._tensors and (self._is_truncated or self._status.count != self._array.nbytes):
            size = "more" if self._is_truncated else "fewer"
            raise RuntimeError(f"{self._what}: the message has {size} bytes than the tensor")
        _staging.write(self._array, *self._tensors)

    def source_rank(self) -> int:
        """The global rank that sent what has been received."""
        self.wait()
        return self._group._ranks[int(self._status.source)]


def isend(
    tensor: Tensor,
    dst: int | None = None,
    group: Group = None,
    tag: int = 0,
    group_dst: int | None = None,
) -> Work | None:
    """Start to send a tensor."""
    if (found := joined("send", group)) is None:
        return None
    return _Transfer(found, tensor, peer("send", found, dst, group_dst), tag, is_sent=True)


def irecv(
    tensor: Tensor,
    src: int | None = None,
    group: Group = None,
    tag: int = 0,
    group_src: int | None = None,
) -> _Transfer | None:
    """Start to receive into a tensor, by default from any rank."""
    if (found := joined("recv", group)) is None:
        return None
    other = None if src is None and group_src is None else peer("recv", found, src, group_src)
    return _Transfer(found, tensor, other, tag, is_sent=False)


def send(
    tensor: Tensor,
    dst: int | None = None,
    group: Group = None,
    tag: int = 0,
    group_dst: int | None = None,
) -> None:
    """Send a tensor to another rank, and return once it may be changed again."""
    if (found := joined("send", group)) is not None:
        if (other := peer("send", found, dst, group_dst)) == found.rank():
            raise ValueError("send: a rank cannot wait for itself to receive; use isend")
        _Transfer(found, tensor, other, tag, is_sent=True).wait()


def recv(
    tensor: Tensor,
    src: int | None = None,
    group: Group = None,
    tag: int = 0,
    group_src: int | None = None,
) -> int:
    """Receive into a tensor, by default from any rank, and return the sender's global rank."""
    transfer = irecv(tensor, src, group, tag, group_src)
    return -1 if transfer is None else transfer.source_rank()


@dataclass
class P2POp:
    """A call of ``isend`` or ``irecv``, for ``batch_isend_irecv``."""

    op: Callable[..., Any]
    tensor: Tensor
    peer: int | None = None
    group: Group = None
    tag: int = 0
    group_peer: int | None = None

    def __post_init__(self) -> None:
        if self.op not in (isend, irecv):
            raise ValueError("P2POp: op must be isend or irecv")


def batch_isend_irecv(p2p_op_list: list[P2POp]) -> list[Work]:
    """Start all the transfers."""
    started = [x.op(x.tensor, x.peer, x.group, x.tag, x.group_peer) for x in p2p_op_list]
    return [work for work in started if work is not None]
