"""Averages gradients over the ranks, a bucket at a time, while the backward pass goes on."""

from __future__ import annotations

import weakref

import rushlight
from rushlight.autograd import _engine
from rushlight.distributed._coalescing import Bucket, buckets
from rushlight.distributed._collectives import all_reduce
from rushlight.distributed._groups import ProcessGroup
from rushlight.distributed._reductions import ReduceOp
from rushlight.distributed._staging import alias, plainly
from rushlight.distributed._work import Work
from rushlight.tensors.tensor import Tensor


class _Round:
    """The progress of one backward pass. Buckets are known by their numbers."""

    def __init__(self, backward: object, layout: list[Bucket]) -> None:
        self.backward = backward
        self.waiting = [set(bucket.tensors) for bucket in layout]
        self.sent: list[tuple[Work | None, list[Tensor]]] = []
        self.stale: set[int] = set()  # sent, and then given more by a nested pass


class Reducer:
    """Buckets go in one order on every rank: that of the parameters, from the last to the first.

    A parameter that has no gradient by the end of the pass is unused, so no graph is searched.
    """

    def __init__(
        self,
        names: dict[Tensor, str],
        group: ProcessGroup,
        bucket_bytes: tuple[float, float],
        allows_unused: bool,
        adopts_buckets: bool,
    ) -> None:
        self._names, self._group = names, group
        self._allows_unused, self._adopts_buckets = allows_unused, adopts_buckets
        self._buckets = buckets(reversed(names), *bucket_bytes)
        self._numbers = {x: at for at, bucket in enumerate(self._buckets) for x in bucket.tensors}
        self._round: _Round | None = None
        self._used: set[Tensor] = set()  # since the last reduction, so under no_sync too
        #: Whether the next backward pass is to be reduced.
        self.is_armed = False
        reducer = weakref.proxy(self)  # the parameters may outlive it
        for param in names:
            handle = param.register_post_accumulate_grad_hook(lambda x: reducer._on_gradient(x))
            weakref.finalize(self, handle.remove)

    def _on_gradient(self, param: Tensor) -> None:
        if param.grad is not None:
            self._used.add(param)
        if not self.is_armed:
            return
        if param.grad is not None and param.grad.layout is not rushlight.strided:
            raise NotImplementedError(
                f"DistributedDataParallel: {self._names[param]} has a gradient of layout "
                f"{param.grad.layout}, and only strided ones are averaged; pass sparse=False"
            )
        backward = _engine.outermost_pass()  # reentrant checkpointing nests passes
        if self._round is None or self._round.backward is not backward:  # the last one raised
            self._round = _Round(backward, self._buckets)
            backward.callbacks.append(self._finish)
        this, number = self._round, self._numbers[param]
        this.waiting[number].discard(param)
        if number < len(this.sent):
            this.stale.add(number)
        # Nothing is left to overlap with the last bucket, so it waits for the end.
        while (number := len(this.sent)) < len(self._buckets) - 1 and not this.waiting[number]:
            this.sent.append(self._send(number, async_op=True))

    def _send(self, number: int, async_op: bool) -> tuple[Work | None, list[Tensor]]:
        bucket = self._buckets[number]
        with plainly():
            flat, parts = bucket.allocate()
            for param, part in zip(bucket.tensors, parts, strict=True):
                if param.grad is None:
                    part.zero_()
                else:
                    part.copy_(param.grad)
            flat.div_(self._group.size())  # first, which keeps a sum of halves from overflowing
        return all_reduce(flat, group=self._group, async_op=async_op), parts

    def _finish(self) -> None:
        this, self._round, self.is_armed = self._round, None, False
        assert this is not None
        if not self._allows_unused and any(this.waiting):
            unused = [
                name for x, name in self._names.items() if x in this.waiting[self._numbers[x]]
            ]
            raise RuntimeError(
                f"DistributedDataParallel: on rank {self._group.rank()}, these parameters got no "
                f"gradient: {', '.join(unused[:10])}{', ...' * (len(unused) > 10)}; pass "
                "find_unused_parameters=True, or freeze them before wrapping the module"
            )
        for number in range(len(this.sent), len(self._buckets)):
            this.sent.append(self._send(number, async_op=False))
        for number in sorted(this.stale):
            this.sent[number] = self._send(number, async_op=False)
        used = self._used_anywhere() if self._allows_unused else self._names
        with plainly():
            for bucket, (work, parts) in zip(self._buckets, this.sent, strict=True):
                if work is not None:
                    work.wait()
                for param, part in zip(bucket.tensors, parts, strict=True):
                    if param in used:
                        self._deliver(param, part)

    def _used_anywhere(self) -> set[Tensor]:
        """The others keep their ``grad`` as it is, so that an optimizer can pass them over."""
        with plainly():
            flags = [param in self._used for param in self._names]
            all_reduce(found := rushlight.tensor(flags, device="cpu"), ReduceOp.MAX, self._group)
        self._used.clear()
        return {param for param, flag in zip(self._names, found.tolist(), strict=True) if flag}

    def _deliver(self, param: Tensor, average: Tensor) -> None:
        if self._adopts_buckets:
            param.grad = average
        elif param.grad is None:
            param.grad = average.clone()
        else:
            alias(param.grad).copy_(average)
