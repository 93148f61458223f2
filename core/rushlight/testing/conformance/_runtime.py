"""Checks of a device's runtime, on which reading any result depends."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rushlight.tensors.runtime import Runtime
from rushlight.testing._table.row import Array
from rushlight.testing.conformance._oracle import Mismatch


def _pattern(size: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).integers(0, 256, size, np.uint8)


def _filled(runtime: Runtime, index: int, data: Array) -> Any:
    buffer = runtime.allocate(data.size, index)
    runtime.upload(buffer, 0, data.copy())
    return buffer


def _expect(runtime: Runtime, buffer: Any, start: int, expected: Array, after: str) -> None:
    got = ~expected
    runtime.download(buffer, start, got)
    if len(wrong := np.flatnonzero(got != expected)):
        at = wrong[0]
        raise Mismatch(
            f"after {after}, download(buffer, {start}, {expected.size} bytes) gives {got[at]} "
            f"at byte {at}, not {expected[at]}"
        )


def indices(runtime: Runtime, index: int) -> None:
    count, current = runtime.count(), runtime.current()
    if not 0 <= current < count:
        raise Mismatch(f"current() is {current}, but count() is {count}")


def allocate(runtime: Runtime, index: int) -> None:
    for size in (0, 1, 1 << 20):
        runtime.allocate(size, index)
        runtime.allocator(size, index)()
    runtime.synchronize(index)


def round_trip(runtime: Runtime, index: int) -> None:
    for size in (1, 7, 256, (1 << 20) + 3):
        data = _pattern(size)
        _expect(runtime, _filled(runtime, index, data), 0, data, f"upload(buffer, 0, {size} bytes)")


def download_part(runtime: Runtime, index: int) -> None:
    data = _pattern(64)
    _expect(runtime, _filled(runtime, index, data), 13, data[13:30], "upload(buffer, 0, 64 bytes)")


def upload_part(runtime: Runtime, index: int) -> None:
    data = _pattern(64)
    buffer = _filled(runtime, index, data)
    data[13:30] = ~data[13:30]
    runtime.upload(buffer, 13, data[13:30].copy())
    _expect(runtime, buffer, 0, data, "upload(buffer, 13, 17 bytes)")


def upload_copies(runtime: Runtime, index: int) -> None:
    data, buffer = _pattern(64), runtime.allocate(64, index)
    runtime.upload(buffer, 0, data)
    data[:] = 0
    _expect(runtime, buffer, 0, _pattern(64), "changing the host array that was uploaded")


def separate_buffers(runtime: Runtime, index: int) -> None:
    make = runtime.allocator(64, index)
    buffers = [make(), make(), runtime.allocate(64, index), runtime.allocate(64, index)]
    for seed, buffer in enumerate(buffers):
        runtime.upload(buffer, 0, _pattern(64, seed))
    for seed, buffer in enumerate(buffers):
        _expect(runtime, buffer, 0, _pattern(64, seed), "uploading to other buffers")
    if len({runtime.address(buffer) for buffer in buffers}) < len(buffers):
        raise Mismatch("address() is the same for two live buffers")


def out_of_memory(runtime: Runtime, index: int) -> None:
    try:
        runtime.allocate(1 << 60, index)
    except MemoryError:
        return
    raise Mismatch(f"allocate(1 << 60, {index}) must raise MemoryError, but returned")


def tests(runtime: Runtime) -> list[Callable[[Runtime, int], None]]:
    with_data = [round_trip, download_part, upload_part, upload_copies, separate_buffers]
    return [indices, allocate, *([*with_data, out_of_memory] if runtime.holds_data else [])]
