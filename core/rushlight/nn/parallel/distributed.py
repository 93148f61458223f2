"""The name DistributedDataParallel, which programs import even when they run in one process."""

from typing import Any

from rushlight.nn.modules.module import Module

__all__ = ["DistributedDataParallel"]


class DistributedDataParallel(Module):
    """Can be imported and tested for, but not built."""

    def __init__(self, module: Module, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(
            "DistributedDataParallel: training across processes is not supported; "
            "use the model itself, in one process"
        )
