#!/usr/bin/env python3
"""Watch resident memory over a long training run, and over shapes that never repeat.

    python memory.py [--steps 10000] [--shapes 100000]

Each line gives the megabytes after each tenth of the run. FRAMEWORK=torch runs PyTorch instead.
"""

import argparse
import subprocess


def resident_megabytes():
    """Of the process that calls it."""
    return int(subprocess.check_output(["sh", "-c", "ps -o rss= -p $PPID"])) // 1024


def training():
    """Adam steps of a small language model."""
    from workloads import F, labels, nn, torch

    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    model = nn.Sequential(nn.Embedding(50, 32), layer, nn.Linear(32, 50))
    optimizer = torch.optim.AdamW(model.parameters())

    def step(number):
        tokens = labels(50, 8, 17)
        optimizer.zero_grad()
        F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten()).backward()
        optimizer.step()

    return step


def new_shapes():
    """A forward and a backward on one of 100,879 shapes, of up to 400 KB."""
    from workloads import normal, torch

    data, weight = normal(1 << 18), normal(512, 16).requires_grad_()

    def step(number):
        rows, columns = 1 + number % 359, 1 + number % 281
        x = data[: rows * columns].view(rows, columns)
        torch.autograd.grad(((x * 2) @ weight[:columns]).softmax(1).sum(), weight)

    return step


def watch(make, count):
    step, sizes = make(), []
    for tenth in range(10):
        for number in range(count * tenth // 10, count * (tenth + 1) // 10):
            step(number)
        sizes.append(resident_megabytes())
    print(f"{make.__name__:11}{count:7} steps, MB:", *sizes, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--shapes", type=int, default=100_000)
    options = parser.parse_args()
    watch(training, options.steps)
    watch(new_shapes, options.shapes)
