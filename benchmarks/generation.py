#!/usr/bin/env python3
"""Time greedy generation through transformers, under ``rushlight run`` and under PyTorch.

    python generation.py [--model openai-community/gpt2] [--tokens 48] [--least 1.2]

The two processes take turns. The ratio is of tokens a second, so above 1 is a lead. Each round has
a longer prompt than the last, as a user's would differ. Tokens that differ fail the run.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time

PROMPT = "The keeper of the lighthouse trimmed the wick, climbed the stairs and"


def serve(name, dtype, tokens):
    """Generate once for each line read, and report the seconds and the tokens."""
    del sys.path[0]  # transformers would take this folder's files for optional packages
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    replies, sys.stdout = sys.stdout, sys.stderr
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype))
    lengths = dict.fromkeys(["min_new_tokens", "max_new_tokens"], int(tokens))
    for prompt in sys.stdin:
        inputs = tokenizer(prompt.strip(), return_tensors="pt")
        start = time.perf_counter()
        result = model.generate(
            **inputs, **lengths, do_sample=False, pad_token_id=tokenizer.eos_token_id
        )
        print(json.dumps([time.perf_counter() - start, result.tolist()]), file=replies, flush=True)


def generate(process, prompt):
    time.sleep(0.05)  # lets the other process's idle threads stop spinning
    print(prompt, file=process.stdin, flush=True)
    line = process.stdout.readline()
    if not line:
        raise RuntimeError(f"{process.args} exited with status {process.wait()}")
    return json.loads(line)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--tokens", type=int, default=48)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--least", type=float, default=0, help="least ratio")
    options = parser.parse_args()
    served = [__file__, "--serve", options.model, options.dtype, str(options.tokens)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    times = []
    with (
        subprocess.Popen([sys.executable, "-m", "rushlight", "run", *served], **pipes) as ours,
        subprocess.Popen([sys.executable, *served], **pipes) as theirs,
    ):
        for turn in range(1 + options.rounds):
            prompt = PROMPT + " then" * turn
            seconds, tokens = zip(*[generate(each, prompt) for each in (ours, theirs)], strict=True)
            # In a half type, one rounding may decide between two tokens.
            if tokens[0] != tokens[1] and options.dtype in ("float32", "float64"):
                raise RuntimeError(f"the tokens differ: {tokens[0]} against {tokens[1]}")
            times.append(seconds)
    del times[0]  # that round warmed up
    ratio = statistics.median(peer / own for own, peer in times)
    own, peer = (options.tokens / statistics.median(side) for side in zip(*times, strict=True))
    print(f"{options.model}: {ratio:.2f}x  rushlight {own:.1f} | torch {peer:.1f} tokens a second")
    return int(ratio < options.least)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(*sys.argv[2:])
    else:
        sys.exit(main())
