"""Where a program's time and memory go, operator by operator."""

from rushlight.profiler._events import DeviceType
from rushlight.profiler._profile import (
    ProfilerActivity,
    profile,
    supported_activities,
    tensorboard_trace_handler,
)
from rushlight.profiler._recorder import record_function
from rushlight.profiler._schedule import ProfilerAction, schedule

__all__ = [
    "DeviceType",
    "ProfilerAction",
    "ProfilerActivity",
    "profile",
    "record_function",
    "schedule",
    "supported_activities",
    "tensorboard_trace_handler",
]
