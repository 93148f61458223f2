"""Two make-believe GPUs, for tests alone. ``driver`` stands in for the plugin's ``driver``.

It runs the very CUDA source that NVRTC would get. It catches wrong results, missing barriers, wrong
argument widths, misaligned and overrunning accesses, cuBLAS arguments that break its rules, memory
on the wrong device, and work that is not waited for. It cannot catch a missing atomic, and it says
nothing of CuPy, of the GPU's math library, or of speed.
"""


class Fault(Exception):
    """What a GPU would have punished, perhaps in silence."""
