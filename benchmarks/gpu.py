#!/usr/bin/env python3
"""Time kernels and training steps on a GPU, beside PyTorch, with device events.

    python gpu.py [--small] [NAME ...]

Each library runs in a process of its own, one after the other, with TF32 off. A time is the median
of several rounds. The ratio is PyTorch's time over rushlight's, so above 1 is a lead. "Of copy" is
the rate at which a kernel moves the bytes that it must, over the rate of the faster library's
copy. A case whose first result differs from PyTorch's fails.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import traceback

ROUNDS, ROUND_MILLISECONDS, MOST_CALLS = 5, 100, 200


def kernels(w, small):
    """By name: a function that launches, and the bytes that it must move, if those bound it."""
    torch, F = w.torch, w.F
    side, width = (64, 32) if small else (8192, 4096)
    x, y = w.normal(side, side).cuda(), w.normal(side, side).abs().cuda()
    out, size = torch.empty_like(x), x.numel() * 4
    a, b = x[:width, :width].contiguous(), y[:width, :width].contiguous()
    x16, a16, b16, keys = x.bfloat16(), a.bfloat16(), b.bfloat16(), a.view(-1)
    return {
        "copy": (lambda: out.copy_(x), 2 * size),
        "add": (lambda: x + y, 3 * size),
        "add-bfloat16": (lambda: x16 + x16, size),
        "gelu": (lambda: F.gelu(x), 2 * size),
        "transpose": (lambda: x.t().contiguous(), 2 * size),
        "sum": (lambda: y.sum(), size),
        "sum-rows": (lambda: y.sum(1), size),
        "sum-columns": (lambda: y.sum(0), size),
        "variance": (lambda: x.var(), size),
        "softmax": (lambda: F.softmax(x, 1), 2 * size),
        "layer-norm": (lambda: F.layer_norm(x, (side,)), 2 * size),
        "cumsum": (lambda: y.view(-1).cumsum(0), 2 * size),
        "sort": (lambda: keys.sort().values, None),
        "matmul": (lambda: a @ b, None),
        "matmul-bfloat16": (lambda: a16 @ b16.t(), None),
    }


def steps(w, small):
    """By name: a function that makes a training step."""
    torch, nn = w.torch, w.nn

    def training(model, inputs, targets, is_mixed=False):
        model, inputs, targets = w.seeded(model).cuda(), inputs.cuda(), targets.cuda().view(-1)
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

        def step():
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16, enabled=is_mixed):
                loss = w.F.cross_entropy(model(inputs).flatten(0, -2), targets)
            loss.backward()
            optimizer.step()
            return loss.detach()

        return step

    def gpt(is_mixed):
        words, width, heads, depth, *batch = (
            (9, 8, 2, 1, 2, 4) if small else (8192, 768, 12, 6, 64, 128)
        )
        model = w.Transformer(words, width, heads, depth)
        return training(model, w.labels(words, *batch), w.labels(words, *batch), is_mixed)

    def resnet():
        batch, side, c = (2, 4, 2) if small else (128, 32, 64)
        model = nn.Sequential(
            *[w.conv_norm(3, c, 3), nn.ReLU(), w.Residual(c, c, 1), w.Residual(c, 2 * c, 2)],
            *[nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2 * c, 10)],
        )
        return training(model, w.normal(batch, 3, side, side), w.labels(10, batch))

    def tiny():
        model = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 4))
        return training(model, w.normal(16, 16), w.labels(4, 16))

    return {
        "step-tiny": tiny,
        "step-resnet": resnet,
        "step-gpt": lambda: gpt(False),
        "step-gpt-bfloat16": lambda: gpt(True),
    }


def milliseconds(torch, function, calls):
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(calls):
        function()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / calls


def measure(torch, function, small):
    """A digest of the first result, and the time of a call."""
    value = function().float().abs().mean().item()
    function()  # an optimizer's second step is not like its first
    once = max(milliseconds(torch, function, 1), 1e-3)
    calls = 1 if small else min(math.ceil(ROUND_MILLISECONDS / once), MOST_CALLS)
    return value, statistics.median(milliseconds(torch, function, calls) for _ in range(ROUNDS))


def serve(options):
    """Print a line of JSON for each case. One that fails does not stop the others."""
    import workloads as w

    torch = w.torch
    print(f"{torch.__name__} {torch.__version__}: {torch.cuda.get_device_name()}", file=sys.stderr)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    cases = kernels(w, options.small) | steps(w, options.small)
    if unknown := set(options.names) - set(cases):
        sys.exit(f"there is no case {sorted(unknown)}; the cases are {list(cases)}")
    for name in options.names or cases:
        try:
            w.rng = w.np.random.default_rng(0)
            function, moved = (cases[name](), None) if callable(cases[name]) else cases[name]
            result = [*measure(torch, function, options.small), moved]
        except Exception:
            traceback.print_exc()
            result = None
        print(json.dumps([name, result]), flush=True)


def run(framework):
    """The results by name, and whether the process ended well."""
    command = [sys.executable, __file__, "--serve", *sys.argv[1:]]
    environment = os.environ | {"FRAMEWORK": framework}
    process = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    return dict(map(json.loads, process.stdout.splitlines())), process.returncode == 0


def report(ours, theirs):
    """Print the table, and return whether every case ran and agreed."""
    copies = [each["copy"] for each in (ours, theirs) if each.get("copy")]
    copying = max((moved / time for _, time, moved in copies), default=None)
    print(f"{'':18}{'rushlight':>13}{'PyTorch':>13}{'ratio':>8}{'of copy':>9}")
    is_well = True
    for name, result in ours.items():
        if result is None:
            print(f"{name:18}FAILED")
            is_well = False
            continue
        (value, time, moved), peer = result, theirs.get(name)
        line = f"{name:18}{time:10.3f} ms"
        line += f"{peer[1]:10.3f} ms{peer[1] / time:7.2f}x" if peer else " " * 21
        line += f"{moved / time / copying:9.0%}" if moved and copying else ""
        if peer and not math.isclose(value, peer[0], rel_tol=1e-2 if "float16" in name else 1e-3):
            line += f"  FAILED: {value} against {peer[0]}"
            is_well = False
        print(line)
    return is_well


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try the script")
    parser.add_argument("--peer", default="torch", help="the library to compare with")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(options)
    ours, has_ended_well = run("rushlight")
    if not ours:
        return 1
    probe = f"import {options.peer} as peer; raise SystemExit(not peer.cuda.is_available())"
    theirs = {}
    if subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode:
        print("PyTorch with CUDA is not installed, so there is nothing to compare with.")
    else:
        theirs, _ = run(options.peer)
    return int(not (report(ours, theirs) and has_ended_well))


if __name__ == "__main__":
    sys.exit(main())
