#!/usr/bin/env python3
"""Time the gradients of 64 samples, each apart: by vmap, by a loop, and by PyTorch's vmap.

    python per_sample.py [--least 3] [NAME ...]

The loop is plain autograd on one sample at a time. Each ratio is the other's time over that of
rushlight's vmap, so above 1 is a lead. Gradients that differ fail the run.
"""

import argparse
import math
import statistics
import sys
from types import SimpleNamespace

from speed import ROUNDS, Runner
from workloads import F, labels, nn, normal, seeded, torch

SAMPLES = 64


def convolutional(norm=lambda channels: nn.Identity()):
    model = nn.Sequential(
        *(nn.Conv2d(1, 8, 3, padding=1), norm(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 3, padding=1), norm(16), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(16 * 7 * 7, 10)),
    )
    return model, normal(SAMPLES, 1, 28, 28)


def perceptron():
    layers = nn.Linear(64, 128), nn.LayerNorm(128), nn.GELU(), nn.Linear(128, 10)
    return nn.Sequential(*layers), normal(SAMPLES, 64)


def embedding():
    layers = nn.Embedding(500, 32), nn.Flatten(), nn.Linear(16 * 32, 10)
    return nn.Sequential(*layers), labels(500, SAMPLES, 16)


def attention():
    block = nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, batch_first=True)
    layers = nn.Embedding(100, 32), block, nn.Flatten(), nn.Linear(16 * 32, 10)
    return nn.Sequential(*layers), labels(100, SAMPLES, 16)


def mapped(model, inputs, targets):
    def loss(parameters, sample, target):
        logits = torch.func.functional_call(model, parameters, sample[None])
        return F.cross_entropy(logits, target[None])

    gradients = torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0, 0))
    parameters = {name: each.detach() for name, each in model.named_parameters()}
    return lambda: list(gradients(parameters, inputs, targets).values())


def looped(model, inputs, targets):
    parameters = list(model.parameters())

    def of_one(sample, target):
        return torch.autograd.grad(F.cross_entropy(model(sample[None]), target[None]), parameters)

    return lambda: [torch.stack(each) for each in zip(*map(of_one, inputs, targets), strict=True)]


def workload(make, how):
    def start(wrap):
        model, inputs = make()
        gradients = how(seeded(model), inputs, labels(10, SAMPLES))

        def step():
            return gradients()[0][-1].norm().item()

        step.evidence = lambda: [each.norm().item() for each in gradients()]
        return step

    return start


MODELS = {
    "cnn": convolutional,
    "group_norm": lambda: convolutional(lambda channels: nn.GroupNorm(4, channels)),
    "layer_norm": perceptron,
    "embedding": embedding,
    "attention": attention,
}
WORKLOADS = {
    f"{name}.{how.__name__}": workload(make, how)
    for name, make in MODELS.items()
    for how in (mapped, looped)
}


def compare(name):
    """Print the times, and return the ratio to the loop."""
    options, runners = SimpleNamespace(workloads="per_sample", cold=False), []
    try:
        for framework, how in ("rushlight", "mapped"), ("rushlight", "looped"), ("torch", "mapped"):
            runners.append(Runner(framework, "eager", f"{name}.{how}", options))
        for values in zip(*[runner.values for runner in runners], strict=True):
            if not all(math.isclose(x, values[0], rel_tol=1e-3, abs_tol=1e-4) for x in values):
                raise RuntimeError(f"{name}: the gradients differ: {values}")
        for _ in range(ROUNDS):
            for runner in runners:
                runner.time_round()
    finally:
        for runner in runners:
            runner.close()
    ours, loop, peer = [statistics.median(runner.times) * 1e3 for runner in runners]
    print(
        f"{name:12}vmap {ours:6.2f} ms | loop {loop:6.2f} ms, {loop / ours:5.2f}x"
        f" | PyTorch's vmap {peer:6.2f} ms, {peer / ours:5.2f}x",
        flush=True,
    )
    return loop / ours


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"among {', '.join(MODELS)}")
    parser.add_argument("--least", type=float, default=0, help="least ratio to the loop")
    options = parser.parse_args()
    return int(min(map(compare, options.names or MODELS)) < options.least)


if __name__ == "__main__":
    sys.exit(main())
