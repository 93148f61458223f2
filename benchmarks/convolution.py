"""Time convolutional layers and networks beside PyTorch, in alternating rounds.

    python benchmarks/convolution.py [--seconds 0.05] [PART_OF_A_NAME ...]

Each ratio is PyTorch's time over rushlight's, so above 1 is a lead. Training is the forward pass
and the gradients of the input and the parameters.
"""

import argparse
import functools
import statistics
import time

import numpy as np
import torch

import rushlight

ROUNDS = 3
# A name, the input's shape, and the layer's class and arguments. The last word of a name may ask
# for channels last or for another dtype.
LAYERS = [
    ("3x3 32 channels", (32, 32, 32, 32), "Conv2d", 32, 32, 3, 1, 1),
    ("3x3 128 channels", (32, 128, 8, 8), "Conv2d", 128, 128, 3, 1, 1),
    ("3x3 stride 2", (32, 32, 32, 32), "Conv2d", 32, 64, 3, 2, 1),
    ("3x3 one channel", (64, 1, 28, 28), "Conv2d", 1, 32, 3),
    ("3x3 odd sizes", (7, 37, 29, 31), "Conv2d", 37, 53, 3, 1, 1),
    ("3x3 to 3 channels", (4, 32, 64, 64), "Conv2d", 32, 3, 3, 1, 1),
    ("3x3 dilation 4", (2, 64, 33, 33), "Conv2d", 64, 64, 3, 1, 4, 4),
    ("3x3 32 groups", (8, 128, 28, 28), "Conv2d", 128, 128, 3, 1, 1, 1, 32),
    ("3x3 batch 1 at 56", (1, 64, 56, 56), "Conv2d", 64, 64, 3, 1, 1),
    ("3x3 batch 1 at 7", (1, 512, 7, 7), "Conv2d", 512, 512, 3, 1, 1),
    ("3x3 channels_last", (16, 64, 16, 16), "Conv2d", 64, 64, 3, 1, 1),
    ("3x3 float64", (8, 32, 16, 16), "Conv2d", 32, 32, 3, 1, 1),
    ("5x5 tiny", (64, 6, 14, 14), "Conv2d", 6, 16, 5),
    ("7x7 stride 2", (1, 3, 224, 224), "Conv2d", 3, 64, 7, 2, 3),
    ("16x16 patches", (2, 3, 224, 224), "Conv2d", 3, 192, 16, 16),
    ("1x1", (16, 64, 28, 28), "Conv2d", 64, 128, 1),
    ("1x1 batch 1", (1, 160, 7, 7), "Conv2d", 160, 960, 1),
    ("1x1 stride 2", (32, 32, 32, 32), "Conv2d", 32, 64, 1, 2),
    ("1x1 channels_last", (16, 64, 28, 28), "Conv2d", 64, 128, 1),
    ("depthwise 3x3", (8, 96, 56, 56), "Conv2d", 96, 96, 3, 1, 1, 1, 96),
    ("depthwise stride 2", (1, 96, 112, 112), "Conv2d", 96, 96, 3, 2, 1, 1, 96),
    ("depthwise 7x7", (8, 192, 14, 14), "Conv2d", 192, 192, 7, 1, 3, 1, 192),
    ("depthwise channels_last", (8, 96, 56, 56), "Conv2d", 96, 96, 3, 1, 1, 1, 96),
    ("1d", (8, 64, 1000), "Conv1d", 64, 64, 5, 1, 2),
    ("1d dilation 64", (2, 32, 4000), "Conv1d", 32, 64, 2, 1, 0, 64),
    ("3d", (2, 16, 12, 24, 24), "Conv3d", 16, 32, 3, 1, 1),
    ("transposed 4x4", (16, 128, 8, 8), "ConvTranspose2d", 128, 64, 4, 2, 1),
    ("max pool 2x2", (64, 64, 24, 24), "MaxPool2d", 2),
    ("max pool 3x3", (1, 64, 112, 112), "MaxPool2d", 3, 2, 1),
    ("max pool channels_last", (16, 64, 32, 32), "MaxPool2d", 3, 2, 1),
    ("average pool 2x2", (32, 64, 32, 32), "AvgPool2d", 2),
    ("average pool 3x3", (8, 64, 35, 35), "AvgPool2d", 3, 1, 1),
    ("batch norm", (32, 32, 32, 32), "BatchNorm2d", 32),
    ("batch norm at 7", (32, 256, 7, 7), "BatchNorm2d", 256),
    ("batch norm channels_last", (32, 32, 32, 32), "BatchNorm2d", 32),
    ("ResNet-18", (1, 3, 224, 224), "resnet"),
    ("ResNet-18 channels_last", (1, 3, 224, 224), "resnet"),
    ("MobileNetV2", (1, 3, 224, 224), "mobilenet"),
    ("MobileNetV2 channels_last", (1, 3, 224, 224), "mobilenet"),
]


def conv_norm(nn, takes, gives, size, stride=1, groups=1):
    conv = nn.Conv2d(takes, gives, size, stride, size // 2, groups=groups, bias=False)
    return conv, nn.BatchNorm2d(gives)


def residual(nn, body, skip):
    class Residual(nn.ModuleList):
        def forward(self, x):
            return self[0](x) + self[1](x)

    return Residual([nn.Sequential(*body), nn.Sequential(*skip)])


def classifier(nn, layers, width):
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000))


def resnet(nn):
    layers, takes = [*conv_norm(nn, 3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for gives in 64, 64, 128, 128, 256, 256, 512, 512:
        stride = gives // takes
        body = *conv_norm(nn, takes, gives, 3, stride), nn.ReLU(), *conv_norm(nn, gives, gives, 3)
        skip = conv_norm(nn, takes, gives, 1, stride) if stride > 1 else ()
        layers, takes = [*layers, residual(nn, body, skip), nn.ReLU()], gives
    return classifier(nn, layers, takes)


def mobilenet(nn):
    layers, takes = [*conv_norm(nn, 3, 32, 3, 2), nn.ReLU6()], 32
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for gives, blocks, first_stride in stages:
        for stride in first_stride, *[1] * (blocks - 1):
            wide = takes if gives == 16 else 6 * takes
            body = [] if wide == takes else [*conv_norm(nn, takes, wide, 1), nn.ReLU6()]
            body += *conv_norm(nn, wide, wide, 3, stride, wide), nn.ReLU6()
            body += conv_norm(nn, wide, gives, 1)
            layers += [residual(nn, body, ())] if takes == gives else body
            takes = gives
    return classifier(nn, [*layers, *conv_norm(nn, takes, 1280, 1), nn.ReLU6()], 1280)


NETWORKS = {"resnet": resnet, "mobilenet": mobilenet}


def steps(library, name, shape, kind, *arguments):
    """A step of inference, and one of training."""
    generator, option = np.random.default_rng(0), name.split()[-1]
    form = {
        "channels_last": {"memory_format": library.channels_last},
        "float64": {"dtype": library.float64},
    }.get(option, {})
    x = library.from_numpy(generator.standard_normal(shape, np.float32)).to(**form)
    build = (
        functools.partial(NETWORKS[kind], library.nn)
        if kind in NETWORKS
        else getattr(library.nn, kind)
    )
    layer, frozen = (build(*arguments).to(**form) for _ in range(2))
    inputs = [x.requires_grad_(), *layer.parameters()]
    grad = layer(x).detach()
    infer = library.no_grad()(functools.partial(frozen.eval(), x))
    return infer, lambda: library.autograd.grad(layer(x), inputs, grad)


def measure(step, seconds):
    time.sleep(0.01)  # lets the other library's threads stop spinning
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--seconds", type=float, default=0.05, help="of one round")
    options, ratios = parser.parse_args(), {"inference": [], "training": []}
    for layer in LAYERS:
        if not any(part in layer[0] for part in options.names):
            continue
        line = f"{layer[0]:26}"
        for mode, *pair in zip(ratios, steps(rushlight, *layer), steps(torch, *layer), strict=True):
            rounds = [[measure(step, options.seconds) for step in pair] for _ in range(ROUNDS)]
            ours, theirs = map(statistics.median, zip(*rounds, strict=True))
            ratios[mode].append(theirs / ours)
            line += f"  {mode} {theirs / ours:5.2f}x {ours * 1e3:7.2f} ms"
        print(line, flush=True)
    for mode, found in ratios.items():
        print(f"{mode}: geomean {statistics.geometric_mean(found):.2f}x, worst {min(found):.2f}x")


if __name__ == "__main__":
    main()
