"""Train a small character-level transformer, then print a sample of its writing and its loss.

    python examples/train_gpt.py [TEXT_FILE] [--device D] [--steps N]

With no file it learns the Python language reference, which comes with Python.
"""

import argparse
import codecs
import math
import sys
import unicodedata
from pathlib import Path
from pydoc_data.topics import topics
from typing import NoReturn

from tqdm import trange

import rushlight as torch
from rushlight import Tensor, nn
from rushlight.nn import functional as F

CONTEXT = 32  # how many characters the model sees
WIDTH, HEADS, DEPTH = 96, 4, 3
BATCH, STEPS, LEARNING_RATE = 24, 1000, 4e-3
HELD_OUT_PARTS = 10  # the last tenth of the text is never trained on
HELD_OUT_WINDOWS = 256
SHORTEST_TEXT = HELD_OUT_PARTS * (CONTEXT + 1)  # the held-out part must fill one window
SAMPLE_LENGTH, TEMPERATURE = 200, 0.7


class Attention(nn.Module):
    """Each position gathers information from those before it, through several heads."""

    def __init__(self) -> None:
        super().__init__()
        self.query_key_value = nn.Linear(WIDTH, 3 * WIDTH)
        self.output = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        batch, length, _ = x.shape
        query, key, value = (
            part.view(batch, length, HEADS, -1).transpose(1, 2)
            for part in self.query_key_value(x).split(WIDTH, dim=2)
        )
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.output(mixed.transpose(1, 2).reshape(batch, length, WIDTH))


class Block(nn.Module):
    """Attention and then a perceptron, each adding its result to its input."""

    def __init__(self) -> None:
        super().__init__()
        self.attention = nn.Sequential(nn.LayerNorm(WIDTH), Attention())
        self.perceptron = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(x)
        return x + self.perceptron(x)


class GPT(nn.Module):
    """From tokens ``(batch, length)`` to logits for each one's successor."""

    def __init__(self, alphabet_size: int) -> None:
        super().__init__()
        self.token = nn.Embedding(alphabet_size, WIDTH)
        self.position = nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(*[Block() for _ in range(DEPTH)])
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, alphabet_size))
        for embedding in (self.token, self.position):
            nn.init.normal_(embedding.weight, std=0.2)

    def forward(self, tokens: Tensor) -> Tensor:
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        return self.head(self.blocks(self.token(tokens) + self.position(positions)))


def loss_on(model: GPT, tokens: Tensor, starts: Tensor) -> Tensor:
    """The mean loss in predicting each next token, over the windows that begin at ``starts``."""
    windows = tokens[starts[:, None] + torch.arange(CONTEXT + 1, device=tokens.device)]
    logits = model(windows[:, :-1])
    return F.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


def learning_rate(step: int, steps: int) -> float:
    """A short warm-up, and then half a cosine down to zero."""
    return LEARNING_RATE * min(1, (step + 1) / 30) * (1 + math.cos(math.pi * step / steps)) / 2


def train(model: GPT, tokens: Tensor, steps: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.99), weight_decay=0.1)
    progress = trange(steps, desc="training", unit="step")
    for step in progress:
        optimizer.param_groups[0]["lr"] = learning_rate(step, steps)
        starts = torch.randint(len(tokens) - CONTEXT, (BATCH,), device=tokens.device)
        loss = loss_on(model, tokens, starts)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)


@torch.no_grad()
def evaluate(model: GPT, tokens: Tensor) -> float:
    """The loss over windows spread evenly through the text."""
    stride = max(CONTEXT, len(tokens) // HELD_OUT_WINDOWS)
    starts = torch.arange(0, len(tokens) - CONTEXT, stride, device=tokens.device)
    return float(loss_on(model, tokens, starts))


@torch.no_grad()
def generate(model: GPT, prompt: Tensor) -> list[int]:
    """Continue the prompt, drawing one token at a time."""
    tokens = prompt
    for _ in range(SAMPLE_LENGTH):
        logits = model(tokens[None, -CONTEXT:])[0, -1]
        drawn = torch.multinomial(F.softmax(logits / TEMPERATURE, dim=0), 1)
        tokens = torch.cat([tokens, drawn])
    return list(tokens[len(prompt) :].tolist())


def language_reference() -> str:
    """Python's help topics. They overlap, so each paragraph is kept only the first time it comes:
    otherwise the model would have trained on some of the held-out text.
    """
    paragraphs: dict[str, str] = {}
    for paragraph in "\n\n".join(topics.values()).split("\n\n"):
        paragraphs.setdefault(" ".join(paragraph.split()), paragraph.strip("\n"))
    return "\n\n".join(paragraphs.values())


def read_text(path: Path) -> str:
    """Read UTF-8, or what a byte order mark announces, with any kind of line ending."""
    data = path.read_bytes()
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    else:
        encoding = "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise ValueError(f"cannot decode byte {error.start}; save the file as UTF-8") from None
    if "\0" in text:
        raise ValueError("binary data, or UTF-16 with no byte order mark; save the file as UTF-8")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = unicodedata.normalize("NFC", text)  # a letter and its accent are one character
    if len(text) < SHORTEST_TEXT:
        raise ValueError(f"too short: it has {len(text)} characters, and needs {SHORTEST_TEXT}")
    return text


def printable(text: str) -> str:
    """The text with "?" for control codes, and for whatever the terminal cannot encode."""
    encoding = sys.stdout.encoding or "utf-8"
    text = "".join(each if each.isprintable() or each.isspace() else "?" for each in text)
    return text.encode(encoding, "replace").decode(encoding)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Exit with one line, and without the usage."""
        self.exit(2, f"{self.prog}: error: {' '.join(message.splitlines())}\n")


def parse_arguments() -> tuple[str, torch.device, int]:
    """The text, the device and the number of steps."""
    parser = Parser(description="Train a small character-level transformer.")
    parser.add_argument("text_file", nargs="?", type=Path, help="default: the Python reference")
    parser.add_argument("--device", default="cpu", help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=STEPS, help="default: %(default)s")
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error(f"--steps must be 1 or more, got {arguments.steps}")
    try:
        probe = torch.empty(1, device=arguments.device)
    except RuntimeError as error:
        parser.error(str(error))
    if probe.is_meta:
        parser.error(f"the device {arguments.device!r} holds no data, so it cannot learn")
    try:
        text = read_text(arguments.text_file) if arguments.text_file else language_reference()
    except OSError as error:
        parser.error(f"{arguments.text_file}: {error.strerror}")
    except ValueError as error:
        parser.error(f"{arguments.text_file}: {error}")
    return text, probe.device, arguments.steps


def main() -> None:
    text, device, steps = parse_arguments()
    alphabet = sorted(set(text))
    number = {character: index for index, character in enumerate(alphabet)}
    tokens = torch.tensor([number[character] for character in text], device=device)
    boundary = len(tokens) - len(tokens) // HELD_OUT_PARTS
    training, held_out = tokens[:boundary], tokens[boundary:]

    torch.manual_seed(0)
    model = GPT(len(alphabet)).to(device)
    train(model, training, steps)

    model.eval()
    print(printable("".join(alphabet[index] for index in generate(model, held_out[:CONTEXT]))))
    print(f"held-out loss {evaluate(model, held_out):.4f}")


if __name__ == "__main__":
    main()
