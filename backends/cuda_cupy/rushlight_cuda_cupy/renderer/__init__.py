"""From the loop IR to CUDA C++.

``schedule`` shares the work among threads and launches it, ``nest`` writes the loops, and
``arithmetic`` the expressions. All three lean on ``source/prelude.cuh``. Sizes, strides, alignment
and the threads to a row are all read at run time, so one kernel is compiled once for all shapes.
``scans`` cuts a long scan into pieces.
"""

from rushlight_cuda_cupy.renderer.schedule import CudaRenderer

__all__ = ["CudaRenderer"]
