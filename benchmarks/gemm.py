#!/usr/bin/env python3
"""Time matrix products beside PyTorch's, in alternating rounds.

    python gemm.py [--dtype float32] [--geomean 1.0] [--each 0.8] [PART_OF_A_NAME ...]

A ratio is PyTorch's time over rushlight's, so above 1 is a lead. Results that differ fail the run.
"""

import argparse
import math
import statistics
import sys
import time

import numpy as np
import torch

import rushlight

ROUND_SECONDS = 0.02
PAUSE_SECONDS = 0.02  # lets the other library's idle threads stop spinning

# The batch, m, n and k; and for each operand, whether it lies by rows (n) or is transposed (t).
SHAPES = {
    "square 32": ((), 32, 32, 32, "nn"),
    "square 128": ((), 128, 128, 128, "nn"),
    "square 512": ((), 512, 512, 512, "nn"),
    "square 1024": ((), 1024, 1024, 1024, "nn"),
    "square 512, both transposed": ((), 512, 512, 512, "tt"),
    "odd 67": ((), 67, 71, 73, "nn"),
    "odd 257": ((), 257, 263, 269, "nt"),
    "odd 999": ((), 999, 777, 555, "tn"),
    "layer forward": ((), 128, 512, 784, "nt"),
    "layer input gradient": ((), 768, 128, 512, "nn"),
    "layer weight gradient": ((), 512, 128, 768, "tn"),
    "vocabulary forward": ((), 700, 2000, 200, "nt"),
    "vocabulary weight gradient": ((), 2000, 200, 700, "tn"),
    "ten classes": ((), 1024, 10, 512, "nt"),
    "recurrent step": ((), 20, 800, 200, "nt"),
    "recurrent step backward": ((), 20, 200, 800, "nn"),
    "few rows": ((), 4, 3072, 768, "nn"),
    "few rows, transposed": ((), 8, 3072, 768, "nt"),
    "prompt": ((), 16, 2304, 768, "nn"),
    "few columns": ((), 4096, 4, 256, "nn"),
    "shallow": ((), 1024, 1024, 8, "nn"),
    "deep": ((), 32, 32, 65536, "tn"),
    "deep, few sums": ((), 6, 3, 200000, "tn"),
    "vector times matrix": ((), 1, 3072, 768, "nn"),
    "matrix times vector": ((), 4096, 1, 4096, "nn"),
    "small matrix times vector": ((), 1, 768, 256, "nt"),
    "batch of scores": ((48,), 64, 64, 32, "nt"),
    "batch of mixes": ((12,), 256, 64, 256, "nn"),
    "batch of tiny": ((4096,), 4, 4, 4, "nn"),
    "batch of vectors": ((96,), 1, 300, 64, "nt"),
}


def operand(library, values, order, dtype):
    if order == "t":
        return library.tensor(np.ascontiguousarray(values.swapaxes(-1, -2)), dtype=dtype).mT
    return library.tensor(values, dtype=dtype)


def time_round(left, right):
    time.sleep(PAUSE_SECONDS)
    times, deadline = [], time.perf_counter() + ROUND_SECONDS
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        left @ right
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def compare(name, dtype, rounds):
    batch, m, n, k, orders = SHAPES[name]
    rng = np.random.default_rng(0)
    arrays = [rng.random((*batch, *shape), np.float32) - 0.5 for shape in ((m, k), (k, n))]
    sides = [
        [
            operand(library, values, order, getattr(library, dtype))
            for values, order in zip(arrays, orders, strict=True)
        ]
        for library in (rushlight, torch)
    ]
    got, want = ((left @ right).double().numpy() for left, right in sides)
    if abs(got - want).max() > 100 * torch.finfo(getattr(torch, dtype)).eps * abs(want).max():
        raise RuntimeError(f"{name}: the results differ")
    times = [[time_round(*side) for side in sides] for _ in range(rounds)]
    ratio = statistics.median(theirs / ours for ours, theirs in times)
    speed = 2e-9 * math.prod(batch) * m * n * k / statistics.median(ours for ours, _ in times)
    sizes = " x ".join(map(str, (*batch, m, n, k)))
    print(f"{name:30}{sizes:>22} {orders} {speed:7.1f} GFLOP/s {ratio:6.2f}x", flush=True)
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--geomean", type=float, default=0, help="least mean ratio")
    parser.add_argument("--each", type=float, default=0, help="least ratio of any shape")
    options = parser.parse_args()
    names = [name for name in SHAPES if any(part in name for part in options.names)]
    if not names:
        parser.error(f"no shape has such a name; they are: {'; '.join(SHAPES)}")
    ratios = {name: compare(name, options.dtype, options.rounds) for name in names}
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.get)
    print(f"{options.dtype}: geomean {mean:.2f}x PyTorch, worst {worst} {ratios[worst]:.2f}x")
    return int(mean < options.geomean or ratios[worst] < options.each)


if __name__ == "__main__":
    sys.exit(main())
