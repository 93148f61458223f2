#!/usr/bin/env python3
"""Time single kernels that wait on memory, beside PyTorch in one process.

    python kernels.py [WORD ...]

Each figure is the best time of several alternating rounds, and above 1 is a lead. Only the cases
whose names contain one of the words are run. A case whose result differs from PyTorch's fails.
"""

import statistics
import sys
import time

import numpy as np
import torch

import rushlight

ROUNDS, ROUND_SECONDS, VOCABULARY = 3, 0.015, 50257
RANDOM = ("rand", "dropout", "multinomial", "bernoulli")  # their streams differ by design


def cases(library):
    """For each name, a function and what makes its arguments."""
    F, rng = library.nn.functional, np.random.default_rng(0)

    def normal(*shape, dtype="float32"):
        return lambda: library.from_numpy(rng.standard_normal(shape, np.float32)).to(
            getattr(library, dtype)
        )

    def indices(limit, *shape):
        return lambda: library.from_numpy(rng.integers(0, limit, shape))

    def backward(function, first, *others):
        """The gradient alone, of a forward that has already run."""

        def record():
            inputs = [first().requires_grad_(), *[make() for make in others]]
            result = function(*inputs)
            return result, inputs[0], normal(*result.shape)()

        return lambda graph: library.autograd.grad(*graph, retain_graph=True)[0], record

    def copy(*order):
        return lambda x: x.permute(order).contiguous()

    def layer_norm(x, weight):
        return F.layer_norm(x, weight.shape, weight, weight)

    square, logits = normal(1000, 1000), normal(8, VOCABULARY)
    yield "transpose 1000x1000", copy(1, 0), square
    yield "transpose 2048x2048", copy(1, 0), normal(2048, 2048)
    yield "transpose float64", copy(1, 0), normal(700, 700, dtype="float64")
    yield "transpose bfloat16", copy(1, 0), normal(1000, 1000, dtype="bfloat16")
    yield "transpose batches", copy(0, 2, 1), normal(48, 200, 64)
    yield "transpose and add", lambda x, y: x + y.T, square, square
    yield "permute heads", copy(0, 2, 1, 3), normal(12, 128, 8, 32)
    yield "permute to channels last", copy(0, 2, 3, 1), normal(16, 64, 28, 28)
    yield "permute pixels to planes", copy(0, 3, 1, 2), normal(16, 128, 128, 3)
    yield "permute planes to pixels", copy(0, 2, 3, 1), normal(16, 3, 128, 128)
    yield "permute reversed", copy(2, 1, 0), normal(100, 90, 110)
    yield "broadcast short rows", lambda x, y: x * y, normal(300_000, 3), normal(3)
    for rows, columns in (4096, 512), (64, 32768), (100_000, 10), (300_000, 3), (20_000, 49):
        x, size = normal(rows, columns), f"{rows}x{columns}"
        yield f"sum columns {size}", lambda x: x.sum(0), x
        yield f"sum rows {size}", lambda x: x.sum(1), x
    yield "sum all", lambda x: x.sum(), square
    yield "mean per channel", lambda x: x.mean((0, 2, 3)), normal(64, 64, 14, 14)
    yield "var columns", lambda x: x.var(0), square
    yield "amax rows", lambda x: x.amax(1), square
    yield "amax columns", lambda x: x.amax(0), square
    for rows, columns in (50_000, 10), (8192, 64), (1024, 768), (16, VOCABULARY):
        x, weight, size = normal(rows, columns), normal(columns), f"{rows}x{columns}"
        yield f"softmax {size}", lambda x: x.softmax(1), x
        yield f"softmax backward {size}", *backward(lambda x: x.softmax(1), x)
        yield f"log_softmax {size}", lambda x: x.log_softmax(1), x
        yield f"layer_norm {size}", layer_norm, x, weight
        yield f"layer_norm backward {size}", *backward(layer_norm, x, weight)
    yield "softmax columns", lambda x: x.softmax(1), normal(8, 21, 64, 64)
    table, tokens = normal(10_000, 256), indices(10_000, 32, 128)
    yield "embedding", lambda w, i: F.embedding(i, w), table, tokens
    yield "embedding backward", *backward(lambda w, i: F.embedding(i, w), table, tokens)
    yield "index rows", lambda x, i: x[i], table, indices(10_000, 4096)
    yield "index_select columns", lambda x, i: x.index_select(1, i), square, indices(1000, 500)
    yield "index_add rows", lambda x, i: x.index_add(0, i, x), table, indices(10_000, 10_000)
    yield "gather", lambda x, i: x.gather(1, i), square, indices(1000, 1000, 500)
    yield "scatter_add", lambda x, i: x.scatter_add(1, i, x), square, indices(1000, 1000, 1000)
    yield "masked_select", lambda x: x[x > 0], square
    for name in "cumsum", "cummax":
        yield f"{name} rows", lambda x, name=name: getattr(x, name)(1), square
        yield f"{name} columns", lambda x, name=name: getattr(x, name)(0), square
        yield f"{name} vector", lambda x, name=name: getattr(x, name)(0), normal(VOCABULARY)
    yield "argmax vocabulary", lambda x: x.argmax(1), logits
    yield "argmax short rows", lambda x: x.argmax(1), normal(50_000, 10)
    yield "topk vocabulary", lambda x: x.topk(50), logits
    yield "topk one row", lambda x: x.topk(50), normal(1, VOCABULARY)
    yield "topk short rows", lambda x: x.topk(2), normal(20_000, 16)
    yield "sort vocabulary", lambda x: x.sort(descending=True), normal(2, VOCABULARY)
    yield "sort short rows", lambda x: x.sort(), normal(4096, 32)
    yield "multinomial", lambda x: x.abs().multinomial(1), logits
    yield "randperm", lambda: library.randperm(50_000)
    yield "rand", lambda: library.rand(500_000)
    yield "randn", lambda: library.randn(500_000)
    yield "randint", lambda: library.randint(1000, (500_000,))
    yield "dropout", lambda x: F.dropout(x, 0.1), normal(500_000)
    yield "dropout backward", *backward(lambda x: F.dropout(x, 0.1), normal(500_000))
    for dtype in "float16", "bfloat16":
        x = normal(1000, 1000, dtype=dtype)
        yield f"{dtype} add", lambda x, y: x + y, x, x
        yield f"{dtype} silu", F.silu, x
        yield f"{dtype} sum", lambda x: x.sum(1), x
        yield f"{dtype} from float32", lambda x, dtype=dtype: x.to(getattr(library, dtype)), square


def best_time(function, arguments):
    time.sleep(0.01)  # lets the other library's threads stop spinning
    times, deadline = [], time.perf_counter() + ROUND_SECONDS
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def first_array(result):
    tensor = result[0] if isinstance(result, tuple) else result
    wide = tensor.cdouble() if tensor.is_complex() else tensor.double()
    return wide.numpy(), 1e-2 if tensor.element_size() == 2 else 1e-4


def compare(name, sides):
    calls = [(function, [make() for make in makers]) for _, function, *makers in sides]
    (got, tolerance), (want, _) = [first_array(call(*arguments)) for call, arguments in calls]
    if not any(word in name for word in RANDOM):
        np.testing.assert_allclose(got, want, 0, tolerance * abs(want).max(), err_msg=name)
    ours, theirs = np.min([[best_time(*call) for call in calls] for _ in range(ROUNDS)], axis=0)
    print(f"{name:32}{theirs / ours:6.2f}x  {ours * 1e6:7.0f} us against {theirs * 1e6:7.0f}")
    return theirs / ours


def main(title, cases):
    ratios = {
        ours[0]: compare(ours[0], (ours, theirs))
        for ours, theirs in zip(cases(rushlight), cases(torch), strict=True)
        if any(word in ours[0] for word in sys.argv[1:] or [""])
    }
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.get)
    print(f"{title}: geomean {mean:.2f}x PyTorch, worst {worst} {ratios[worst]:.2f}x")


if __name__ == "__main__":
    main("kernels", cases)
