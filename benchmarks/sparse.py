"""Time products of a graph's CSR matrix and dense features beside PyTorch, in alternating rounds.

    python benchmarks/sparse.py [--nodes 1000000] [--edges 10000000] [--widths 1 16 64]

Each ratio is PyTorch's time over rushlight's, so above 1 is a lead. "backward" is the gradient of
the features alone, and "first" is our first such call, which sorts the matrix by columns. "values"
is the gradient of the edges' values alone. The edges' ends are uniformly random, unless --skewed
gives a few rows most of them.
"""

import argparse
import functools
import statistics
import time
import warnings

import numpy as np
import scipy.sparse
import torch

import rushlight

MODES = ("forward", "backward", "values")


def graph(nodes, edges, is_skewed):
    random = np.random.default_rng(0)
    rows = (random.random(edges) ** (4 if is_skewed else 1) * nodes).astype(np.int64)
    ends = rows, random.integers(0, nodes, edges)
    return scipy.sparse.csr_array((random.random(edges, np.float32), ends), (nodes, nodes))


def step(library, arrays, features, mode):
    matrix = library.sparse_csr_tensor(*map(library.from_numpy, arrays), (len(features),) * 2)
    x = library.from_numpy(features)
    if mode == "forward":
        return lambda: matrix @ x
    source = (x if mode == "backward" else matrix).requires_grad_()
    product = library.sparse.mm(matrix, x)
    return functools.partial(library.autograd.grad, product, source, x.detach(), retain_graph=True)


def seconds(function):
    time.sleep(0.01)  # lets the other library's threads stop spinning
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def compare(arrays, features, mode, rounds):
    pair = [step(library, arrays, features, mode) for library in (rushlight, torch)]
    first = seconds(pair[0])
    times = [[seconds(each) for each in pair] for _ in range(rounds)]
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    text = f"  {mode} {theirs / ours:5.2f}x {ours * 1e3:6.1f} ms"
    return text + f" (first {first * 1e3:.0f} ms)" * (mode == "backward")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=10**6)
    parser.add_argument("--edges", type=int, default=10**7)
    parser.add_argument("--widths", type=int, nargs="+", default=[1, 16, 64])
    parser.add_argument("--indices", nargs="+", default=["int32", "int64"])
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES[:2])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--skewed", action="store_true")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse")
    matrix = graph(options.nodes, options.edges, options.skewed)
    for width in options.widths:
        features = np.random.default_rng(1).random((options.nodes, width), np.float32)
        for dtype in options.indices:
            arrays = matrix.indptr.astype(dtype), matrix.indices.astype(dtype), matrix.data
            results = [compare(arrays, features, mode, options.rounds) for mode in options.modes]
            print(f"width {width:3} {dtype}{''.join(results)}", flush=True)


if __name__ == "__main__":
    main()
