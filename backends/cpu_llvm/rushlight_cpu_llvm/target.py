"""The instruction sets that we generate code for, and the choice of one for this host."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Target:
    """What a kernel generator needs to know of a processor."""

    name: str
    architecture: str
    features: tuple[str, ...]
    vector_bytes: int
    registers: int
    has_fma: bool = True
    has_half_conversion: bool = True
    has_masked_memory: bool = True

    @property
    def has_quick_masked_stores(self) -> bool:
        """Those of AVX2 take dozens of cycles on AMD's processors."""
        return "avx512f" in self.features

    @property
    def triple(self) -> str:
        """The host's own triple, with the architecture replaced if this target has another."""
        host = str(llvm.get_process_triple())
        if _host_architecture() == self.architecture:
            return host
        return f"{self.architecture}-{host.partition('-')[2]}"

    def runs_here(self) -> bool:
        if _host_architecture() != self.architecture:
            return False
        if self.architecture == "aarch64":
            return True
        offered = llvm.get_host_cpu_features()
        return all(offered.get(feature) for feature in self.features)


_AVX2 = ("avx2", "fma", "f16c", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512vl", "avx512bw", "avx512dq")

# The widest comes first.
TARGETS = {
    target.name: target
    for target in (
        Target("avx512", "x86_64", _AVX512, vector_bytes=64, registers=32),
        Target("avx2", "x86_64", _AVX2, vector_bytes=32, registers=16),
        Target(
            "sse",
            "x86_64",
            ("sse4.2",),
            vector_bytes=16,
            registers=16,
            has_fma=False,
            has_half_conversion=False,
            has_masked_memory=False,
        ),
        Target("neon", "aarch64", ("neon",), 16, registers=32, has_masked_memory=False),
    )
}


def _host_architecture() -> str:
    name = str(llvm.get_process_triple()).partition("-")[0]
    return "aarch64" if name == "arm64" else name


@functools.cache
def host_target() -> Target:
    """The widest target that this processor runs, or the one in ``RUSHLIGHT_CPU_TARGET``."""
    usable = {name: target for name, target in TARGETS.items() if target.runs_here()}
    if not usable:
        raise RuntimeError("the cpu device needs an x86-64 processor with SSE 4.2, or AArch64")
    name = os.environ.get("RUSHLIGHT_CPU_TARGET") or next(iter(usable))
    if name not in usable:
        raise RuntimeError(
            f"RUSHLIGHT_CPU_TARGET is {name!r}, but this processor runs only {', '.join(usable)}"
        )
    return usable[name]
