"""Data-parallel training: a replica of the model on each rank, and gradients that are averaged."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

import rushlight
from rushlight.nn.modules.module import Module
from rushlight.nn.parallel.data_parallel import _moved
from rushlight.nn.parameter import is_lazy
from rushlight.tensors.tensor import Tensor

__all__ = ["DistributedDataParallel"]

_NAME = "DistributedDataParallel"
_MEGABYTE = 1 << 20


class DistributedDataParallel(Module):
    """Calls ``module``. A backward pass leaves each ``grad`` averaged over the ranks.

    Rank 0's parameters and buffers are sent to the others at the start, and its buffers before
    each training step too. ``forward_sync_buffers=False`` stops the latter, and
    ``broadcast_buffers=False`` leaves the buffers alone altogether. Gradients are sent while the
    backward goes on, in buckets of about ``bucket_cap_mb``: by default 25, and 1 for the first.
    ``find_unused_parameters`` or ``static_graph`` lets a step leave some parameters out. With
    ``gradient_as_bucket_view``, ``grad`` becomes a part of its bucket, which saves a copy.
    Inputs are moved to the one device in ``device_ids``, and outputs are left where they are.
    """

    module: Module

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool | None = None,
        init_sync: bool = True,
        process_group: Any = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        *,
        forward_sync_buffers: bool | None = None,
    ) -> None:
        from rushlight.distributed._groups import required

        super().__init__()
        self.process_group = required(_NAME, process_group)
        self.module, self.dim, self.output_device = module, dim, output_device
        self.parameters_to_ignore = set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))
        sends_buffers = broadcast_buffers is None or broadcast_buffers
        self.broadcast_buffers = (
            sends_buffers if forward_sync_buffers is None else forward_sync_buffers
        )
        self.bucket_cap_mb = bucket_cap_mb
        self.find_unused_parameters, self.static_graph = find_unused_parameters, static_graph
        self.gradient_as_bucket_view = gradient_as_bucket_view
        self.require_backward_grad_sync = self.require_forward_param_sync = True
        params, buffers = self._kept(module.named_parameters()), self._kept(module.named_buffers())
        if any(map(is_lazy, [*params, *buffers])):
            raise RuntimeError(f"{_NAME}: the module has lazy parameters; call it once first")
        if not any(param.requires_grad for param in params):
            raise RuntimeError(f"{_NAME}: the module has no parameter that requires a gradient")
        if bucket_cap_mb is not None and bucket_cap_mb < 0:
            raise ValueError(f"{_NAME}: bucket_cap_mb must not be negative, got {bucket_cap_mb}")
        self.device = next(iter(params)).device
        self.device_ids = self._checked_ids(device_ids, params)
        if init_sync:
            self._check_alike(list(params))
            self._broadcast([*params, *(buffers if sends_buffers else ())])
        self._watch_gradients()

    def _kept(self, named: Iterable[tuple[str, Tensor]]) -> dict[Tensor, str]:
        return {tensor: name for name, tensor in named if name not in self.parameters_to_ignore}

    def _checked_ids(self, ids: Sequence[Any] | None, params: Iterable[Tensor]) -> list[int] | None:
        if not ids:
            return None
        if len(ids) > 1:
            raise ValueError(f"{_NAME}: device_ids can name only one device, got {ids}")
        named = rushlight.device(self.device.type, ids[0]) if isinstance(ids[0], int) else ids[0]
        places = {param.device for param in params}
        if self.device.index is None or places != {rushlight.empty(0, device=named).device}:
            raise ValueError(
                f"{_NAME}: device_ids is {ids}, but the parameters are on "
                f"{', '.join(sorted(map(str, places)))}; move the module, or leave device_ids out"
            )
        return [self.device.index]

    def _check_alike(self, params: list[Tensor]) -> None:
        """The layouts become part of a collective's description, which must match."""
        layouts = [(x.shape, x._impl.order, x.dtype, x.requires_grad) for x in params]
        sizes = f"{len(params)} parameters, {sum(x.numel() for x in params)} elements"
        what = f"{_NAME}({sizes}, layout {zlib.crc32(repr(layouts).encode()):08x})"
        self.process_group._communicator.run(what, lambda: None)

    def _broadcast(self, tensors: Iterable[Tensor]) -> None:
        from rushlight.distributed._coalescing import broadcast_all

        broadcast_all(tensors, self.process_group, 0)

    def _watch_gradients(self) -> None:
        from rushlight.distributed._reducer import Reducer

        params, cap = self._kept(self.module.named_parameters()), self.bucket_cap_mb
        self._reducer = Reducer(
            {param: name for param, name in params.items() if param.requires_grad},
            self.process_group,
            (25 * _MEGABYTE, _MEGABYTE) if cap is None else (cap * _MEGABYTE, cap * _MEGABYTE),
            self.find_unused_parameters or self.static_graph,
            self.gradient_as_bucket_view,
        )
        self._has_buffers = bool(self._kept(self.module.named_buffers()))

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if self._has_buffers and self.broadcast_buffers and self.require_forward_param_sync:
            self._broadcast(self._kept(self.module.named_buffers()))
        will_reduce = rushlight.is_grad_enabled() and self.require_backward_grad_sync
        self.require_forward_param_sync = will_reduce
        if self.device_ids:
            inputs, kwargs = _moved((inputs, kwargs), self.device)
        output = self.module(*inputs, **kwargs)
        self._reducer.is_armed |= will_reduce
        return output

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """The gradients of forward calls in here stay on their rank, until a step outside it."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def join(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Refused: every rank must take as many steps, which ``DistributedSampler`` sees to."""
        raise NotImplementedError(
            f"{_NAME}.join: give every rank as many steps, as DistributedSampler does"
        )

    def register_comm_hook(self, state: object, hook: object) -> NoReturn:
        """Refused: the buckets are always averaged."""
        raise NotImplementedError(f"{_NAME}: communication hooks are not supported")

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        return {name: value for name, value in state.items() if name != "_reducer"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._watch_gradients()
