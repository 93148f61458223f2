"""The type stubs and the operator reference."""

import pydoc
import subprocess
import sys
from pathlib import Path

import rushlight as rl

ROOT = Path(__file__).parents[1]

PROGRAM = """\
from typing import assert_type
import rushlight as torch

x = torch.zeros(2, 3, dtype=torch.float32)
assert_type(x.softmax(dim=-1).view(3, 2).to("cpu") + 1, torch.Tensor)
assert_type(torch.cat([x, x]).max(0).values, torch.Tensor)
assert_type(x.equal(x), bool)
x.softmax(dim="last")
x.sofmax(0)
torch.zeroes(2)
"""


def test_the_generated_files_are_up_to_date():
    command = [sys.executable, ROOT / "tools" / "generate.py", "--check"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, f"{result.stderr}; run make generate"


def test_mypy_accepts_right_calls_and_finds_wrong_ones(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "program.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    errors = [line.split(":")[:2] for line in output.splitlines() if ": error:" in line]
    assert errors == [["program.py", line] for line in ("8", "9", "10")], output


def test_help_shows_the_schema_and_the_description():
    for form in (rl.softmax, rl.Tensor.softmax):
        text = pydoc.render_doc(form)
        assert "Tensor self, int dim" in text and "scaled to sum to 1" in text
