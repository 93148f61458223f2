"""The two ways to run a collective on tensors: through MPI, and by the device's own means."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

from rushlight.accelerator._streams import Stream
from rushlight.distributed import _staging
from rushlight.distributed._groups import Group, ProcessGroup, member_of
from rushlight.distributed._work import Work
from rushlight.tensors.collectives import Collectives
from rushlight.tensors.tensor import Tensor


def joined(name: str, group: Group) -> ProcessGroup | None:
    """The group to run in. A rank outside it does nothing, and is warned."""
    if (found := member_of(name, group)) is None:
        warnings.warn(f"{name}: this rank is not in the group, and does nothing", stacklevel=3)
    return found


def described(tensor: Tensor) -> str:
    """What must be equal between the ranks. Shapes need not be."""
    return f"{tensor.numel()} of {tensor.dtype._name}"


def _launch(
    group: ProcessGroup,
    what: str,
    collective: Callable[[], Any],
    deliver: Callable[[Any], object],
    results: list[Tensor],
    async_op: bool,
) -> Work | None:
    """Only ``collective`` may run in the background, so a device is used by its caller alone."""
    if not async_op:
        deliver(group._communicator.run(what, collective))
        return None
    future = group._communicator.start(what, collective)
    return Work(what, future.done, lambda: deliver(future.result()), results)


def on_host(
    group: ProcessGroup,
    what: str,
    collective: Callable[[Any, Any], _staging.Array],
    results: list[Tensor],
    async_op: bool,
) -> Work | None:
    """``collective(MPI, communicator)`` returns the elements of the results."""
    communicator = group._communicator
    bound = functools.partial(collective, communicator.job.mpi, communicator.comm)
    return _launch(
        group, what, bound, lambda array: _staging.write(array, *results), results, async_op
    )


def own_collectives(group: ProcessGroup, first: Tensor, *others: Tensor) -> Collectives | None:
    """Those of the tensors' device, if it has any."""
    if not first.numel() or any(other.device is not first.device for other in others):
        return None
    return group._collectives(first.device)


def on_device(
    group: ProcessGroup,
    what: str,
    collective: Callable[[], None],
    dense: Tensor,
    results: list[Tensor],
    async_op: bool,
) -> Work | None:
    """``collective`` fills ``dense``, which is the one result or else holds their elements."""
    computed = Stream._current(dense.device).record_event()

    def run() -> None:
        computed.synchronize()
        collective()

    def deliver(_: None) -> None:
        if dense is not results[0]:
            with _staging.plainly():
                parts = dense.view(-1).split([result.numel() for result in results])
                for result, part in zip(results, parts, strict=True):
                    result.copy_(part.view(result.shape))

    return _launch(group, f"{what} on {dense.device._type}", run, deliver, results, async_op)
