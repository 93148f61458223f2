"""A program for either library: run small models of transformers, and store what they give.

The first run, under PyTorch, leaves the weights in the folder, and the second loads them.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers

RANDOM = np.random.default_rng(0)
TOKENS, IMAGES = RANDOM.integers(3, 50, (2, 6)), RANDOM.normal(size=(2, 3, 16, 16)).astype("f")
TEXT = {"input_ids": TOKENS, "attention_mask": np.tri(2, 6, 4, int), "labels": TOKENS}
PICTURES = {"pixel_values": IMAGES, "labels": np.arange(2)}
SOUND = {"input_values": IMAGES.reshape(2, -1), "labels": TOKENS}

SMALL = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
HEADS = dict(SMALL, num_attention_heads=2)
STAGES = {"depths": [2, 1], "image_size": 16, "patch_size": 2}
MODELS = {
    "mixtral": ("CausalLM", TEXT, dict(HEADS, num_key_value_heads=1, num_local_experts=3)),
    "fnet": ("MaskedLM", {"input_ids": TOKENS, "labels": TOKENS}, SMALL),  # Fourier transforms
    "llama4_text": (  # rotary embeddings in complex numbers
        "CausalLM",
        TEXT,
        dict(HEADS, num_key_value_heads=1, head_dim=8, intermediate_size_mlp=24),
    ),
    "mamba": ("CausalLM", TEXT, dict(SMALL, state_size=4)),
    "deberta-v2": ("MaskedLM", TEXT, dict(HEADS, relative_attention=True, pos_att_type=["c2p"])),
    "t5": ("Seq2SeqLM", TEXT, dict(HEADS, num_decoder_layers=1, d_ff=24, decoder_start_token_id=0)),
    "swin": ("ImageClassification", PICTURES, dict(STAGES, num_heads=[2, 2], window_size=4)),
    "bit": (
        "ImageClassification",
        PICTURES,
        dict(STAGES, hidden_sizes=[32, 32], num_groups=2),
    ),
    "wav2vec2": ("CTC", SOUND, dict(HEADS, conv_dim=[8], conv_stride=[16], conv_kernel=[20])),
}


def run(name, folder):
    task, inputs, options = MODELS[name]
    auto = getattr(transformers, f"AutoModelFor{task}")
    if not folder.exists():
        auto.from_config(transformers.AutoConfig.for_model(name, **options)).save_pretrained(folder)
    model, inputs = auto.from_pretrained(folder), {k: torch.tensor(x) for k, x in inputs.items()}
    output = model(**inputs)
    output.loss.backward()
    gradients = [x.grad.flatten() for x in model.parameters() if x.grad is not None]
    found = {"logits": output.logits, "loss": output.loss, "gradients": torch.cat(gradients)}
    if task in ("CausalLM", "Seq2SeqLM"):
        found["beams"] = model.generate(inputs["input_ids"], max_new_tokens=4, num_beams=2)
        # The new rows are drawn very close to the mean of the old.
        found["grown"] = model.resize_token_embeddings(52).weight
    return {f"{name}.{key}": x.detach().numpy() for key, x in found.items()}


if __name__ == "__main__":
    torch.manual_seed(0)
    results = Path(sys.argv[1])
    found = {key: x for name in MODELS for key, x in run(name, results.parent / name).items()}
    np.savez(results, version=str(torch.__version__), **found)
