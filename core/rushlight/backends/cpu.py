"""What the host's processor can do."""

import functools

import numpy as np

__all__ = ["get_cpu_capability"]

# NumPy has named these features in two ways.
_LEVELS = {"AVX512": {"AVX512_SKX", "X86_V4"}, "AVX2": {"AVX2", "X86_V3"}}


@functools.cache
def get_cpu_capability() -> str:
    """The widest vector instructions of an x86 processor, "AVX512" or "AVX2"; or "DEFAULT"."""
    extensions = np.show_config(mode="dicts").get("SIMD Extensions", {})
    present = {*extensions.get("baseline", ()), *extensions.get("found", ())}
    return next((level for level, names in _LEVELS.items() if names & present), "DEFAULT")
