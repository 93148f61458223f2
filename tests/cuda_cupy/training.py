"""Short training runs, which give their losses."""

import importlib.util
import sys
import types
from pathlib import Path
from unittest import mock

import rushlight as rl
from rushlight import nn

ROOT, STEPS = Path(__file__).parents[2], 5


def gpt(device):
    """The example's own model and loop. Its progress bar, which needs tqdm, is left out."""
    spec = importlib.util.spec_from_file_location("train_gpt", ROOT / "examples" / "train_gpt.py")
    example, losses = importlib.util.module_from_spec(spec), []
    progress = mock.MagicMock()
    progress.__iter__.return_value = range(STEPS)
    sys.modules.setdefault("tqdm", types.SimpleNamespace(trange=None))
    spec.loader.exec_module(example)
    loss_on = example.loss_on

    def recording(*arguments):
        losses.append(loss_on(*arguments))
        return losses[-1]

    example.trange, example.loss_on = lambda *args, **kwargs: progress, recording
    tokens = rl.tensor(list(example.language_reference()[:20_000].encode("ascii", "replace")))
    rl.manual_seed(0)
    example.train(example.GPT(128).to(device), tokens.to(device), STEPS)
    return [loss.item() for loss in losses]


def convolutional(device):
    rl.manual_seed(0)
    model = nn.Sequential(
        *[nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)],
        *[nn.Conv2d(8, 16, 3, stride=2, groups=2), nn.ReLU(), nn.AdaptiveAvgPool2d(2)],
        *[nn.Flatten(), nn.Dropout(0.1), nn.Linear(64, 10)],
    ).to(device)
    images, labels = rl.randn(8, 3, 16, 16).to(device), rl.randint(10, (8,)).to(device)
    optimizer, losses = rl.optim.SGD(model.parameters(), lr=0.05, momentum=0.9), []
    for _ in range(STEPS):
        optimizer.zero_grad()
        losses.append(nn.functional.cross_entropy(model(images), labels))
        losses[-1].backward()
        optimizer.step()
    return [loss.item() for loss in losses]
