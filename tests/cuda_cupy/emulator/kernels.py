"""Compiling CUDA source with the host's C++ compiler, and running it."""

import ctypes
import functools
import itertools
import os
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from rushlight import plugin

from . import Fault

HERE = Path(__file__).parent
COMPILER = os.environ.get("CXX", "g++")
FLAGS = ["-std=c++17", "-w", "-pipe", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing"]
FLAGS += ["-fno-exceptions", "-fno-asynchronous-unwind-tables", "-fvisibility-inlines-hidden"]
TRAPS = "-fsanitize=alignment,signed-integer-overflow,shift-exponent,integer-divide-by-zero"
#: Most kernels run once on a few elements, so only those with work to do are optimised.
LEVELS = {"quick": ["-O0"], "fast": ["-O1"]}
BUSY_BLOCKS = 3000

_folder = tempfile.TemporaryDirectory()
_numbers = itertools.count()
_disk = plugin.DiskCache("cuda-emulator")
_sources = "".join(path.read_text() for path in sorted(HERE.glob("*.*")))


def _compile(source, *options):
    target = Path(_folder.name, f"{next(_numbers)}.out")
    (path := target.with_suffix(".cu")).write_text(source)
    command = [COMPILER, *FLAGS, "-o", target, *options, path]
    result = subprocess.run(command, capture_output=True, text=True)
    path.unlink()
    if result.returncode:
        raise Fault(f"the source does not compile:\n{result.stderr[:3000]}")
    return target


def _library(source, options, mode=ctypes.RTLD_LOCAL):
    def build():
        return _compile(*options(), "-shared", "-xc++").read_bytes()

    path = Path(_folder.name, f"{next(_numbers)}.so")
    path.write_bytes(_disk.fetch(_sources + source, build))
    return ctypes.PyDLL(str(path), mode)  # it keeps the GIL, so one grid runs at a time


@functools.cache
def _threads():
    source = (HERE / "threads.cpp").read_text()
    library = _library("", lambda: (source, "-O2", "-U_FORTIFY_SOURCE"), ctypes.RTLD_GLOBAL)
    library.launch.restype = ctypes.c_char_p
    return library


def _options(level):
    return [*LEVELS[level], TRAPS, "-fsanitize-undefined-trap-on-error"]


@functools.cache
def _precompiled(prelude, level):
    """The start that all the sources share is parsed once."""
    text = (HERE / "shim.h").read_text() + prelude
    built = _compile(text, *_options(level), "-xc++-header")
    return built.rename(built.with_suffix(".h.gch")).with_suffix("")


def _width_and_bytes(argument):
    """An argument as CuPy passes it. The width of a float is negated, as in a signature."""
    if type(argument) is int:
        return 8, struct.pack("q", argument)
    if type(argument) is float:
        return -8, struct.pack("d", argument)
    array = np.asarray(argument)
    if array.size != 1:
        raise Fault("CuPy passes only NumPy arrays of one element")
    width = -array.nbytes if array.dtype.kind == "f" else array.nbytes
    return width, array.tobytes() + bytes(-array.nbytes % 8)


class Kernel:
    def __init__(self, source):
        self._source, self._blocks, self._levels = source, 0, {}
        _threads()

    def _built(self, level):
        if level not in self._levels:
            from rushlight_cuda_cupy.compiler import text

            prelude = self._source[: self._source.index(text("prelude.cuh")[-80:]) + 80]
            rest = self._source.removeprefix(prelude) + "\nENTRY\n"

            def options():
                header = _precompiled(prelude, level)
                return rest, *_options(level), "-nostdlib", "-include", header

            library = _library(level + self._source, options)
            library.signature.restype = ctypes.POINTER(ctypes.c_int)
            widths = list(
                itertools.takewhile(bool, map(library.signature().__getitem__, range(999)))
            )
            self._levels[level] = library.entry, widths
        return self._levels[level]

    def bind(self, blocks, threads, arguments, backwards):
        """Check a launch, and return the function that runs it."""
        if not (0 < blocks < 1 << 31 and 0 < threads <= 1024 and threads % 32 == 0):
            raise Fault(f"a grid of {blocks} blocks of {threads} threads")
        self._blocks += blocks
        entry, wanted = self._built("fast" if self._blocks > BUSY_BLOCKS else "quick")
        widths, packed = zip(*map(_width_and_bytes, arguments), strict=True)
        if list(widths) != wanted or sum(map(abs, widths)) > 4096:
            raise Fault(f"the kernel takes arguments of widths {wanted}, and got {list(widths)}")

        def run():
            if fault := _threads().launch(entry, b"".join(packed), blocks, threads, backwards):
                raise Fault(f"the kernel met {fault.decode()}")

        return run
