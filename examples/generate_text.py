"""Continue a prompt with a pretrained language model, through the transformers library.

    rushlight run examples/generate_text.py [PROMPT] [--model NAME] [--device D] [--tokens N]

This is an ordinary PyTorch program: ``rushlight run`` makes ``torch`` mean rushlight, here and in
transformers. NAME is a folder, or a model on the Hugging Face hub, which is downloaded once.
"""

import argparse
import time
from typing import NoReturn

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "In two sentences, what is a candle?"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Exit with one line, and without the usage."""
        self.exit(2, f"{self.prog}: error: {' '.join(message.splitlines())}\n")


def main() -> None:
    parser = Parser(description="Continue a prompt with a pretrained language model.")
    parser.add_argument("prompt", nargs="?", default=PROMPT, help="default: %(default)r")
    parser.add_argument("--model", default=MODEL, help="default: %(default)s")
    parser.add_argument("--device", default="cpu", help="default: %(default)s")
    parser.add_argument("--tokens", type=int, default=80, help="at most; default: %(default)s")
    arguments = parser.parse_args()
    if arguments.tokens < 1 or not arguments.prompt:
        parser.error("the prompt must not be empty, and --tokens must be 1 or more")
    try:
        device = torch.empty(1, device=arguments.device).device
        tokenizer = AutoTokenizer.from_pretrained(arguments.model)
        model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    except (OSError, RuntimeError, ValueError) as error:
        parser.error(str(error))

    if tokenizer.chat_template:
        chat = [{"role": "user", "content": arguments.prompt}]
        inputs = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
    else:
        inputs = tokenizer(arguments.prompt, return_tensors="pt")
    given = inputs["input_ids"].shape[1]
    if given + arguments.tokens > (limit := tokenizer.model_max_length):
        parser.error(f"the model holds {limit} tokens, and the prompt takes {given} of them")

    model.to(device)
    start = time.perf_counter()
    tokens = model.generate(
        **inputs.to(device),
        max_new_tokens=arguments.tokens,
        do_sample=False,
        pad_token_id=tokenizer.eos_token_id,
        streamer=TextStreamer(tokenizer, bool(tokenizer.chat_template), skip_special_tokens=True),
    )
    count, seconds = tokens.shape[1] - given, time.perf_counter() - start
    print(f"{count} tokens in {seconds:.1f} s, on torch {torch.__version__}")


if __name__ == "__main__":
    main()
