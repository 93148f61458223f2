"""Train a convolutional classifier, plot its curves and some predictions, and print its accuracy.

    python examples/train_classifier.py [FOLDER] [--device D] [--epochs N] [--plot FILE]

FOLDER holds Fashion-MNIST's four idx files, gzipped or not. With no folder it learns scikit-learn's
handwritten digits. The plot needs matplotlib.
"""

import argparse
import gzip
import importlib.util
import math
import os
import struct
import zlib
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from tqdm import tqdm

import rushlight as torch
from rushlight import Tensor, nn
from rushlight.nn import functional as F
from rushlight.utils.data import DataLoader, TensorDataset

SEED, WIDTH, BATCH, LEARNING_RATE = 0, 32, 64, 3e-3
FASHION_EPOCHS, DIGITS_EPOCHS = 3, 10
CLOTHES = (
    "T-shirt",
    "trousers",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "boot",
)
SMALLEST_SIDE = 4  # the network halves an image twice
SHOWN_ROWS, SHOWN_COLUMNS = 3, 8


class Task(NamedTuple):
    training: TensorDataset
    test: TensorDataset
    classes: tuple[str, ...]


class Score(NamedTuple):
    loss: float
    accuracy: float


def classifier(height: int, width: int, classes: int) -> nn.Module:
    """From images ``(batch, 1, height, width)`` to a logit for each class."""

    def stage(inputs: int, outputs: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return nn.Sequential(convolution, nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU())

    return nn.Sequential(
        stage(1, WIDTH),
        stage(WIDTH, 2 * WIDTH),
        nn.Flatten(),
        nn.Linear(2 * WIDTH * (height // 4) * (width // 4), 4 * WIDTH),
        nn.ReLU(),
        nn.Dropout(0.2),
        nn.Linear(4 * WIDTH, classes),
    )


def score(logits: Tensor, labels: Tensor) -> Score:
    right = logits.argmax(1) == labels
    return Score(float(F.cross_entropy(logits, labels)), int(right.sum()) / len(labels))


@torch.no_grad()
def predict(model: nn.Module, images: Tensor, device: torch.device) -> Tensor:
    model.eval()
    return torch.cat([model(batch.to(device)).cpu() for batch in images.split(4 * BATCH)])


def learning_rate(progress: float) -> float:
    """Up in a line for the first fifth of training, and then down to zero."""
    return LEARNING_RATE * min(progress / 0.2, (1 - progress) / 0.8)


def train(
    model: nn.Module, task: Task, device: torch.device, epochs: int
) -> dict[str, list[Score]]:
    """Return each epoch's scores. Those on the test images are only reported."""
    loader = DataLoader(task.training, BATCH, shuffle=True, drop_last=True)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    history: dict[str, list[Score]] = {"training": [], "test": []}
    test_images, test_labels = task.test.tensors
    progress = tqdm(total=epochs * len(loader), desc="training", unit="step")
    for epoch in range(epochs):
        model.train()
        scores = []
        for step, (images, labels) in enumerate(loader):
            done = (epoch + (step + 0.5) / len(loader)) / epochs
            optimizer.param_groups[0]["lr"] = learning_rate(done)
            logits, labels = model(images.to(device)), labels.to(device)
            optimizer.zero_grad()
            F.cross_entropy(logits, labels).backward()
            optimizer.step()
            scores.append(score(logits.detach(), labels))
            progress.update()
        history["training"].append(Score(*np.mean(scores, axis=0)))
        history["test"].append(score(predict(model, test_images, device), test_labels))
        progress.set_postfix(test=f"{history['test'][-1].accuracy:.1%}", refresh=False)
    progress.close()
    return history


def plot(history: dict[str, list[Score]], task: Task, guesses: list[int], path: Path) -> None:
    """The curves, above the first test images. Mistakes are red, with the truth in brackets."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 8), layout="constrained")
    layout = figure.add_gridspec(2, 1, height_ratios=(2, 3))
    top, bottom = figure.add_subfigure(layout[0]), figure.add_subfigure(layout[1])
    for axes, measure in zip(top.subplots(1, 2), Score._fields, strict=True):
        for name, scores in history.items():
            values = [getattr(each, measure) for each in scores]
            axes.plot(range(1, len(values) + 1), values, marker="o", label=name)
        axes.set(xlabel="epoch", ylabel=measure)
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.legend()
    bottom.suptitle("Predictions for the first test images (mistakes in red, truth in brackets)")
    for index, axes in enumerate(bottom.subplots(SHOWN_ROWS, SHOWN_COLUMNS).flat):
        axes.set_axis_off()
        if index < len(guesses):
            image, label = task.test[index]
            guess, truth = task.classes[guesses[index]], task.classes[int(label)]
            axes.imshow(image[0].numpy(), cmap="gray_r")
            title, color = (guess, "black") if guess == truth else (f"{guess} ({truth})", "red")
            axes.set_title(title, color=color, fontsize=10)
    figure.savefig(path)


def dataset(images: Any, labels: Any, white: int) -> TensorDataset:
    pixels = torch.tensor(images, dtype=torch.float32)[:, None] / white
    return TensorDataset(pixels, torch.tensor(labels, dtype=torch.int64))


def digits() -> Task:
    """1,797 images of 8 by 8 pixels. Every fifth is kept for the test."""
    from sklearn.datasets import load_digits

    source = load_digits()
    held_out = np.arange(len(source.target)) % 5 == 0
    training, test = (
        dataset(source.images[part], source.target[part], 16) for part in (~held_out, held_out)
    )
    return Task(training, test, tuple("0123456789"))


def read_idx(folder: Path, name: str, rank: int) -> Any:
    """The array of bytes in an idx file: a type code, the rank, the sizes, and the elements."""
    path = next(filter(Path.exists, (folder / name, folder / f"{name}.gz")), None)
    if path is None:
        raise ValueError(f"found neither {name} nor {name}.gz")
    try:
        data = path.read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"cannot read {path.name}: {error}") from None
    start = 4 + 4 * rank
    if len(data) < start or data[:4] != bytes([0, 0, 8, rank]):
        raise ValueError(f"{path.name} is not an idx file of bytes in {rank} dimensions")
    shape = struct.unpack(f">{rank}I", data[4:start])
    if len(data) - start != math.prod(shape):
        raise ValueError(f"{path.name} has {len(data) - start} bytes for the shape {shape}")
    return np.frombuffer(data, np.uint8, offset=start).reshape(shape)


def fashion(folder: Path) -> Task:
    parts = []
    for prefix, fewest in (("train", BATCH), ("t10k", 1)):
        images = read_idx(folder, f"{prefix}-images-idx3-ubyte", 3)
        labels = read_idx(folder, f"{prefix}-labels-idx1-ubyte", 1)
        if len(images) != len(labels):
            raise ValueError(f"{prefix} has {len(images)} images but {len(labels)} labels")
        if len(images) < fewest or min(images.shape[1:]) < SMALLEST_SIDE:
            raise ValueError(f"{prefix}'s images are too few or too small: {images.shape}")
        if labels.max() >= len(CLOTHES):
            raise ValueError(f"{prefix} has the label {labels.max()}, but {len(CLOTHES)} classes")
        parts.append(dataset(images, labels, 255))
    training, test = parts
    if training[0][0].shape != test[0][0].shape:
        raise ValueError("the training and test images differ in size")
    return Task(training, test, CLOTHES)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Exit with one line, and without the usage."""
        self.exit(2, f"{self.prog}: error: {' '.join(message.splitlines())}\n")


def check_plot(parser: Parser, path: Path) -> None:
    """Find out before training whether the plot can be saved."""
    if importlib.util.find_spec("matplotlib") is None:
        parser.error("the plot needs matplotlib: pip install matplotlib")
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg", ".pdf", ".svg"):
        parser.error(f"{path}: the plot's name must end in .png, .jpg, .pdf or .svg")
    target = path if path.exists() else path.parent
    if path.is_dir() or not path.parent.is_dir() or not os.access(target, os.W_OK):
        parser.error(f"{path}: cannot write there")


def parse_arguments() -> tuple[Task, torch.device, int, Path]:
    """The images, the device, the number of epochs and the plot's file."""
    parser = Parser(description="Train a convolutional classifier.")
    parser.add_argument("folder", nargs="?", type=Path, help="of Fashion-MNIST; default: digits")
    parser.add_argument("--device", default="cpu", help="default: %(default)s")
    parser.add_argument(
        "--epochs", type=int, help=f"default: {FASHION_EPOCHS}, digits {DIGITS_EPOCHS}"
    )
    parser.add_argument("--plot", type=Path, default="classifier.png", help="default: %(default)s")
    arguments = parser.parse_args()
    folder, epochs = arguments.folder, arguments.epochs
    if epochs is None:
        epochs = FASHION_EPOCHS if folder else DIGITS_EPOCHS
    elif epochs < 1:
        parser.error(f"--epochs must be 1 or more, got {epochs}")
    try:
        probe = torch.empty(1, device=arguments.device)
    except RuntimeError as error:
        parser.error(str(error))
    if probe.is_meta:
        parser.error(f"the device {arguments.device!r} holds no data, so it cannot learn")
    try:
        task = fashion(folder) if folder else digits()
    except ImportError:
        parser.error("the digits need scikit-learn: pip install scikit-learn, or give a folder")
    except (OSError, ValueError) as error:
        parser.error(f"{folder}: {error}")
    check_plot(parser, arguments.plot)
    return task, probe.device, epochs, arguments.plot


def main() -> None:
    task, device, epochs, path = parse_arguments()
    images = task.test.tensors[0]

    torch.manual_seed(SEED)
    model = classifier(images.size(2), images.size(3), len(task.classes)).to(device)
    history = train(model, task, device, epochs)

    guesses = predict(model, images[: SHOWN_ROWS * SHOWN_COLUMNS], device).argmax(1)
    plot(history, task, guesses.tolist(), path)
    print(f"saved {path}")
    print(f"test accuracy {history['test'][-1].accuracy:.4f}")


if __name__ == "__main__":
    main()
