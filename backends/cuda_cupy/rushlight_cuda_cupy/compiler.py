"""From CUDA source to a function on one device, by way of the disk cache."""

from __future__ import annotations

import functools
from collections.abc import Callable
from importlib import resources
from typing import Any

from rushlight import plugin
from rushlight_cuda_cupy import devices, driver

THREADS = 256  # in every block; the prelude has the same number
#: Takes the grid, the block and the arguments.
Function = Callable[[tuple[int], tuple[int], list[Any]], None]

_disk = plugin.DiskCache("cuda")


@functools.cache
def text(name: str) -> str:
    """One of the files of handwritten source."""
    return (resources.files(__package__) / "source" / name).read_text()


def options(major: int, minor: int) -> tuple[str, ...]:
    # Contraction is off so that a formula rounds as it does on other devices. The kernels wait for
    # memory in any case, and the math functions keep their own fused multiplies.
    return f"-arch=sm_{major}{minor}", "-std=c++17", "-fmad=false"


@functools.cache
def function(body: str, index: int) -> Function:
    """The ``kernel`` that some source defines, which can use all of the prelude."""
    source = text("prelude.cuh") + body
    gpu = devices.properties(index)
    flags = options(gpu.major, gpu.minor)
    identity = f"{driver.compiler_version()} {flags} {source}"
    cubin = _disk.fetch(identity, lambda: driver.compile_cubin(source, flags))
    return devices.on(index, devices.on(index, driver.load)(cubin, "kernel"))


def blocks(wanted: int, index: int) -> tuple[int]:
    """The grid for so many blocks' worth of work. Beyond a few waves, blocks take several turns."""
    return (min(wanted, 64 * devices.properties(index).multi_processor_count),)
