#!/usr/bin/env python3
"""Generate text in float32 and after ``quantize_dynamic``, under rushlight and under PyTorch.

    python quantized.py [--model HuggingFaceTB/SmolLM2-135M-Instruct] [--least 1.7] [--most 1.05]

The four models take turns. Perplexity is measured on the Python language reference, by the Python
Software Foundation, as Python itself ships it in ``pydoc_data.topics``: the start of each of its
longest topics. That text varies a little with the version of Python.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import time
import warnings
from pydoc_data.topics import topics

from generation import PROMPT, generate

KINDS = ("float32", "int8")
PASSAGE = 256  # tokens


def serve(name, tokens):
    """For each line read, report a model's perplexity, or the seconds that it takes to generate."""
    del sys.path[0]  # transformers would take this folder's files for optional packages
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    replies, sys.stdout = sys.stdout, sys.stderr
    tokenizer = AutoTokenizer.from_pretrained(name)
    models = {"float32": AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)}
    with warnings.catch_warnings(action="ignore"):  # PyTorch says that it is deprecated
        models["int8"] = torch.ao.quantization.quantize_dynamic(
            models["float32"], {torch.nn.Linear}
        )

    @torch.no_grad()
    def perplexity(model, passages):
        losses = []
        for text in sorted(set(topics.values()), key=lambda text: (-len(text), text))[:passages]:
            ids = tokenizer(text[: 8 * PASSAGE], return_tensors="pt").input_ids[:, :PASSAGE]
            losses.append(model(ids, labels=ids).loss.item())
        return math.exp(statistics.mean(losses))

    def seconds(model, prompt):
        inputs = tokenizer(prompt, return_tensors="pt")
        lengths = dict.fromkeys(["min_new_tokens", "max_new_tokens"], int(tokens))
        start = time.perf_counter()
        model.generate(**inputs, **lengths, do_sample=False, pad_token_id=tokenizer.eos_token_id)
        return time.perf_counter() - start

    for line in sys.stdin:
        measure, kind, argument = json.loads(line)
        result = {"perplexity": perplexity, "seconds": seconds}[measure](models[kind], argument)
        print(json.dumps(result), file=replies, flush=True)


def ask(processes, measure, argument):
    """The answers of our two models, and then of PyTorch's."""
    requests = [json.dumps([measure, kind, argument]) for kind in KINDS]
    return [generate(process, request) for process in processes for request in requests]


def report(label, figures, ratios):
    ours, theirs = (
        f"float32 {figures[2 * at]:.2f}, int8 {figures[2 * at + 1]:.2f} ({ratios[at]:.3f}x)"
        for at in range(2)
    )
    print(f"{label:16} rushlight {ours} | torch {theirs}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=5, help="of timing; 0 for none")
    parser.add_argument("--passages", type=int, default=8, help="for perplexity; 0 for none")
    parser.add_argument("--least", type=float, default=0, help="least ratio of speeds")
    parser.add_argument("--most", type=float, default=math.inf, help="most ratio of perplexities")
    options = parser.parse_args()
    served = [__file__, "--serve", options.model, str(options.tokens)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    failed = False
    with (
        subprocess.Popen([sys.executable, "-m", "rushlight", "run", *served], **pipes) as ours,
        subprocess.Popen([sys.executable, *served], **pipes) as theirs,
    ):
        if options.rounds:
            prompts = [PROMPT + " then" * turn for turn in range(1 + options.rounds)]
            times = [ask((ours, theirs), "seconds", prompt) for prompt in prompts][1:]  # when warm
            speeds = [options.tokens / statistics.median(each) for each in zip(*times, strict=True)]
            ratios = [statistics.median(row[at] / row[at + 1] for row in times) for at in (0, 2)]
            report("tokens a second", speeds, ratios)
            failed |= ratios[0] < options.least
        if options.passages:
            found = ask((ours, theirs), "perplexity", options.passages)
            report("perplexity", found, [found[1] / found[0], found[3] / found[2]])
            failed |= not found[1] / found[0] <= options.most
    return int(failed)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(*sys.argv[2:])
    else:
        sys.exit(main())
