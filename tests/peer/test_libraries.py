"""Libraries that are written for PyTorch run unmodified, and give PyTorch's results."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from rushlight.cli._new_device import write_device

HERE = Path(__file__).parent
MODEL = "distilbert/distilgpt2"
RUN = "-m", "rushlight", "run"

pytestmark = pytest.mark.usefixtures("torch")


def python(*arguments, path=None):
    folders = filter(None, [path and str(path), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
    command = [sys.executable, *arguments]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_a_pretrained_model_generates_trains_and_saves_on_the_cpu_and_a_new_device(tmp_path):
    site, program = tmp_path / "site", (HERE / "pretrained.py", MODEL, "float32")
    offline = "--no-deps", "--no-index", "--no-build-isolation"
    python("-m", "pip", "install", *offline, "--target", site, write_device("toy", tmp_path))
    expected = json.loads(python(*program, "cpu", tmp_path / "saved"))
    assert expected["losses"][1] < expected["losses"][0] - 0.1
    for device in ("cpu", "toy"):
        report = json.loads(python(*RUN, *program, device, tmp_path / "saved", path=site))
        assert "rushlight" in report["version"] and "rushlight" not in expected["version"]
        assert report["tokens"] == expected["tokens"]
        assert report["losses"] == pytest.approx(expected["losses"], abs=1e-3)


def test_the_example_continues_a_prompt():
    example = HERE.parents[1] / "examples" / "generate_text.py"
    printed = python(*RUN, example, "One, two, three,", "--model", MODEL, "--tokens", "5")
    assert printed.startswith("One, two, three, four, five") and "\n5 tokens in" in printed


SMALL_LIBRARIES = """
import sys, torch, einops, safetensors.torch as st
from einops.layers.torch import EinMix, Rearrange

x = torch.arange(24.0).reshape(2, 3, 4).requires_grad_()
mix = EinMix("b c w -> b d w", weight_shape="c d", c=3, d=2)
torch.nn.init.ones_(mix.weight)
y = einops.reduce(Rearrange("b d (h w) -> b h w d", h=2)(mix(x)), "b h w d -> b d", "max")
einops.einsum(y, einops.repeat(y, "b d -> b d r", r=2), "b d, b d r ->").backward()
tensors = {"y": y.detach().bfloat16(), "grad": x.grad, "mask": x > 7, "none": torch.ones(0, 2)}
st.save_file(tensors, sys.argv[1])
for loaded in (st.load_file(sys.argv[1]), st.load(st.save(tensors))):
    print(sorted(loaded.items()))
with st.safe_open(sys.argv[1], "pt") as file:
    print(file.get_slice("grad")[1:, :2])
"""


def test_einops_and_safetensors(tmp_path):
    (script := tmp_path / "script.py").write_text(SMALL_LIBRARIES)
    assert python(*RUN, script, tmp_path / "ours") == python(script, tmp_path / "theirs")
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()


COMPILED_GPT2 = """
import torch
from transformers import GPT2Config, GPT2LMHeadModel

def run(wrap):
    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=99, n_embd=32, n_layer=2, n_head=2))
    model.forward = wrap(model.forward)
    optimizer, tokens = torch.optim.AdamW(model.parameters(), 1e-2), torch.randint(99, (2, 9))
    losses = []
    for _ in range(3):
        optimizer.zero_grad()
        losses.append(model(tokens, labels=tokens).loss)
        losses[-1].backward()
        optimizer.step()
    generated = model.eval().generate(tokens[:1], max_new_tokens=12, do_sample=False)
    return losses, generated

ours, eager = run(torch.compile), run(lambda forward: forward)
torch.testing.assert_close(ours, eager, rtol=1e-4, atol=1e-4)
print(ours[0][-1].grad_fn.name())
"""


def test_gpt2_trains_with_dropout_and_generates_under_compile_as_without(tmp_path):
    (script := tmp_path / "script.py").write_text(COMPILED_GPT2)
    assert python(*RUN, script) == "CompiledFunctionBackward\n"
