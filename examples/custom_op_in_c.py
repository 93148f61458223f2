"""Wrap a kernel written in C as an operator, with a shape rule and a gradient.

It needs a C compiler: ``cc``, or the one that ``CC`` names. The library is a plain shared object,
which knows nothing of rushlight.
"""

import ctypes
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import rushlight
from rushlight import Tensor

SOURCE = """
#include <stdint.h>

/* out[t] = x[t] + decay * out[t - 1], along each row. */
void decayed_sum(float *out, const float *x, int64_t rows, int64_t length, float decay) {
    for (int64_t row = 0; row < rows; row++) {
        float total = 0;
        for (int64_t t = row * length; t < (row + 1) * length; t++)
            out[t] = total = x[t] + decay * total;
    }
}
"""


def build() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(folder, "kernel.c"), Path(folder, "kernel.so")
        source.write_text(SOURCE)
        compiler = shlex.split(os.environ.get("CC") or "cc")
        try:
            subprocess.run([*compiler, "-O2", "-shared", "-fPIC", source, "-o", built], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(f"cannot compile the kernel: {error}")
        library = ctypes.CDLL(str(built))
    pointer, size = ctypes.c_void_p, ctypes.c_int64
    library.decayed_sum.argtypes = [pointer, pointer, size, size, ctypes.c_float]
    library.decayed_sum.restype = None
    return library


LIBRARY = build()


@rushlight.library.custom_op("example::decayed_sum", mutates_args=(), device_types="cpu")
def decayed_sum(x: Tensor, decay: float) -> Tensor:
    """A running sum along the last dimension, whose older terms fade by ``decay`` at each step."""
    out, x = result_for(x, decay), x.contiguous()  # the C code knows no strides
    rows, length = x.shape[:-1].numel(), x.shape[-1]
    LIBRARY.decayed_sum(out.data_ptr(), x.data_ptr(), rows, length, decay)
    return out


def result_for(x: Tensor, decay: float) -> Tensor:
    """Check the arguments and allocate the result, which is all that the meta device needs."""
    if x.dtype != rushlight.float32 or x.ndim == 0:
        raise TypeError(f"decayed_sum: expected float32 with a dimension, got {x.dtype} {x.shape}")
    return x.new_empty(x.shape)


def save(ctx: Any, inputs: tuple[Tensor, float], output: Tensor) -> None:
    ctx.decay = inputs[1]


def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
    """The same sum, from the other end."""
    return decayed_sum(grad.flip(-1), ctx.decay).flip(-1), None


decayed_sum.register_fake(result_for)
decayed_sum.register_autograd(backward, setup_context=save)


if __name__ == "__main__":
    x = rushlight.ones(4, requires_grad=True)
    y = rushlight.ops.example.decayed_sum(x, 0.5)
    y.sum().backward()
    print("result:  ", y.tolist())
    print("gradient:", x.grad if x.grad is None else x.grad.tolist())
    print("on meta: ", decayed_sum(rushlight.empty(10**6, 10**6, device="meta"), 0.5))
