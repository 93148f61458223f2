"""A PyTorch program: load a pretrained model, generate, train a step and save, and report as JSON.

python pretrained.py NAME DTYPE DEVICE FOLDER
"""

import json
import sys

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer

name, dtype, device, folder = sys.argv[1:]
is_masked = AutoConfig.from_pretrained(name).model_type == "bert"
kind = AutoModelForMaskedLM if is_masked else AutoModelForCausalLM
tokenizer = AutoTokenizer.from_pretrained(name)
model = kind.from_pretrained(name, dtype=getattr(torch, dtype)).to(device)
inputs = tokenizer("The capital of France is", return_tensors="pt").to(device)
with torch.no_grad():
    if is_masked:
        tokens = model(**inputs).logits.argmax(-1)
    else:
        tokens = model.generate(**inputs, max_new_tokens=8, do_sample=False)

# The model stays in eval mode, since the two libraries' dropout draws differ.
loss = model(**inputs, labels=inputs["input_ids"]).loss
loss.backward()
torch.optim.SGD(model.parameters(), lr=1e-4).step()
model.save_pretrained(folder)
with torch.no_grad():
    again = kind.from_pretrained(folder).to(device)(**inputs, labels=inputs["input_ids"]).loss
losses = [loss.item(), again.item()]
print(json.dumps({"version": torch.__version__, "tokens": tokens.tolist(), "losses": losses}))
