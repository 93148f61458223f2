"""A model of transformers is frozen, and then run where its library is not imported."""

import pytest

pytestmark = pytest.mark.usefixtures("torch")

FREEZE = """
from rushlight.compat import _alias; _alias.install()
import torch, transformers

config = transformers.GPT2Config(n_layer=2, n_embd=16, n_head=2, vocab_size=50, use_cache=False)
model = transformers.GPT2LMHeadModel(config).eval()

def inputs(*shape):
    mask = torch.ones(shape, dtype=torch.long)
    mask[0, -1] = 0
    return dict(input_ids=torch.randint(50, shape), attention_mask=mask)

torch.export.save(torch.export.export(model, (), inputs(2, 5)), "{folder}/exported")
torch.jit.trace(model, example_kwarg_inputs=inputs(2, 5)).save("{folder}/traced")
others = inputs(3, 7)
torch.save((others, model(**others).logits), "{folder}/expected")
"""
RUN = """
import sys, rushlight

inputs, expected = rushlight.load("{folder}/expected")
program = rushlight.export.load("{folder}/exported")
for module in (program.module(), rushlight.jit.load("{folder}/traced")):
    rushlight.testing.assert_close(module(**inputs).logits, expected)
print("transformers" in sys.modules)
"""


def test_gpt2_is_exported_saved_and_run_at_other_sizes(run_python, tmp_path):
    run_python(FREEZE.format(folder=tmp_path))
    assert run_python(RUN.format(folder=tmp_path)) == "False"
