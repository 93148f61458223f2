"""PyTorch's older interface to the profiler, over ``rushlight.profiler``."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from rushlight import profiler
from rushlight.profiler import ProfilerActivity, record_function
from rushlight.profiler._events import EventList, FunctionEvent, FunctionEventAvg

__all__ = ["EventList", "FunctionEvent", "emit_nvtx", "profile", "record_function"]


class profile(profiler.profile):
    """Record a block, unless not ``enabled``. With ``use_device``, other devices are timed too."""

    def __init__(
        self,
        enabled: bool = True,
        *,
        use_cuda: bool = False,
        use_device: str | None = None,
        **options: Any,
    ) -> None:
        others = [ProfilerActivity.CUDA] if use_cuda or use_device else []
        super().__init__(activities=[ProfilerActivity.CPU, *others], **options)
        self.enabled = enabled

    def __enter__(self) -> Any:
        return super().__enter__() if self.enabled else None

    def __exit__(self, *exception: object) -> None:
        if self.enabled:
            self.stop()

    @property
    def function_events(self) -> EventList[FunctionEvent]:
        return self.events()

    @property
    def self_cpu_time_total(self) -> float:
        return self.events().self_cpu_time_total

    def total_average(self) -> FunctionEventAvg:
        return self.events().total_average()

    def table(self, *args: Any, **kwargs: Any) -> str:
        """Every event as a row; see ``EventList.table``."""
        return self.events().table(*args, **kwargs)

    def __str__(self) -> str:
        return "<unfinished profile>" if self._events is None else self.table()


def emit_nvtx(enabled: bool = True, record_shapes: bool = False) -> AbstractContextManager[None]:
    """Programs wrap their loop in this, switched off. There are no NVTX ranges to switch on."""
    if enabled:
        raise NotImplementedError("emit_nvtx is not available in rushlight: use profiler.profile")
    return nullcontext()
