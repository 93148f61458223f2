"""Collectives between GPUs, by NCCL. They have been emulated, and not yet run on GPUs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import rushlight
from rushlight import Tensor, plugin
from rushlight_cuda_cupy import devices, driver

_DATA_TYPES = {  # ncclDataType_t
    rushlight.int8: 0,
    rushlight.uint8: 1,
    rushlight.int32: 2,
    rushlight.int64: 4,
    rushlight.float16: 6,
    rushlight.float32: 7,
    rushlight.float64: 8,
    rushlight.bfloat16: 9,
}
_OPERATORS = {"sum": 0, "prod": 1, "max": 2, "min": 3}  # ncclRedOp_t
_HIGH_PRIORITY = -1


class NcclCollectives(plugin.Collectives):
    """They have a stream of their own, so that the backward pass goes on beside them."""

    def __init__(self, index: int, rank: int, size: int, share: Callable[[Any], Any]) -> None:
        self._index = index
        clique = share(driver.new_clique() if rank == 0 else None)
        self._communicator = devices.on(index, driver.join_clique)(clique, rank, size)
        self._stream = devices.on(index, driver.new_stream)(_HIGH_PRIORITY)

    def _run(self, collective: Callable[..., None], *args: int) -> None:
        devices.on(self._index, collective)(self._communicator, *args, self._stream)
        devices.on(self._index, driver.finish_stream)(self._stream)

    def reduces(self, dtype: rushlight.dtype, op: str) -> bool:
        drops_nan = dtype.is_floating_point and op in ("min", "max")
        return dtype in _DATA_TYPES and not drops_nan

    def all_reduce(self, tensor: Tensor, op: str) -> None:
        kind = _DATA_TYPES[tensor.dtype]
        self._run(driver.all_reduce, tensor.data_ptr(), tensor.numel(), kind, _OPERATORS[op])

    def broadcast(self, tensor: Tensor, root: int) -> None:
        self._run(driver.broadcast, tensor.data_ptr(), tensor.nbytes, root)

    def all_gather(self, result: Tensor, tensor: Tensor) -> None:
        self._run(driver.all_gather, result.data_ptr(), tensor.data_ptr(), tensor.nbytes)

    def close(self) -> None:
        devices.on(self._index, driver.leave_clique)(self._communicator)
