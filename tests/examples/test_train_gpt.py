"""The example that trains a transformer."""

import importlib.util
import io
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "examples" / "train_gpt.py"
TEXT = "the quick brown fox\njumps over the lazy café\n" * 10


@pytest.fixture
def example():
    spec = importlib.util.spec_from_file_location("train_gpt", SCRIPT)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.SAMPLE_LENGTH = 20
    return module


@pytest.fixture
def text_file(tmp_path):
    path = tmp_path / "text.txt"
    path.write_text(TEXT, encoding="utf-8")
    return path


@pytest.fixture
def run(example, monkeypatch):
    """Run the example on a terminal that shows only ASCII, and return its sample and its loss."""

    def run(*arguments):
        terminal = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["train_gpt.py", *map(str, arguments)])
            patch.setattr(sys, "stdout", terminal)
            example.main()
        sample, _, last = terminal.buffer.getvalue().decode().rstrip().rpartition("\n")
        assert last.startswith("held-out loss ")
        return sample, float(last.split()[-1])

    return run


@pytest.fixture
def refusal(run, capsys):
    """Run the example, require that it fails with one line, and return that line."""

    def refusal(*arguments):
        with pytest.raises(SystemExit) as stop:
            run(*arguments)
        assert stop.value.code
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return refusal


def test_it_learns_a_repeating_text_and_shows_progress(run, text_file, capsys):
    sample, loss = run(text_file, "--steps", 40)
    assert loss < 0.5 and len(sample) == 20
    assert "40/40" in capsys.readouterr().err


def test_it_is_seeded_and_agrees_across_devices(run, text_file, reference_device):
    sample, loss = run(text_file, "--steps", 2)
    assert run(text_file, "--steps", 2) == (sample, loss)
    _, elsewhere = run(text_file, "--steps", 2, "--device", reference_device)
    assert elsewhere == pytest.approx(loss, abs=1e-3)


def test_it_needs_no_file(run):
    assert 3 < run("--steps", 1)[1] < 6


def test_no_held_out_paragraph_of_the_default_text_is_trained_on(example):
    text = example.language_reference()
    boundary = len(text) - len(text) // example.HELD_OUT_PARTS
    training = " ".join(text[:boundary].split())
    held_out = [" ".join(paragraph.split()) for paragraph in text[boundary:].split("\n\n")[1:]]
    assert len(held_out) > 50
    assert not [each for each in held_out if len(each) > 100 and each in training]


def test_the_shortest_text_runs_though_the_terminal_cannot_show_it(run, example, text_file):
    text_file.write_text("語" * example.SHORTEST_TEXT, encoding="utf-8")
    assert run(text_file, "--steps", 1) == ("?" * 20, 0)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_byte_order_marks_and_line_endings_do_not_change_the_text(
    example, text_file, encoding, newline
):
    text_file.write_bytes(("\ufeff" + TEXT.replace("\n", newline)).encode(encoding))
    assert example.read_text(text_file) == TEXT


def test_a_separate_accent_joins_its_letter(example, text_file):
    text_file.write_text(TEXT.replace("é", "e\u0301"), encoding="utf-8")
    assert example.read_text(text_file) == TEXT


def test_control_codes_do_not_reach_the_terminal(example):
    assert example.printable("\x1b[31m\tred\n") == "?[31m\tred\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "too short"),
        (b"brief", "too short"),
        (TEXT.encode("latin-1"), "UTF-8"),
        (("plain " * 100).encode("utf-16-le"), "UTF-16"),
    ],
    ids=["empty", "short", "latin-1", "unmarked utf-16"],
)
def test_an_unusable_file_is_refused_in_one_line(refusal, text_file, content, message):
    text_file.write_bytes(content)
    line = refusal(text_file)
    assert message in line and text_file.name in line


def test_a_missing_file_or_a_directory_is_refused_in_one_line(refusal, tmp_path):
    for path in (tmp_path / "missing.txt", tmp_path):
        assert str(path) in refusal(path)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *[("--steps", value) for value in ("0", "-3", "many")],
        *[("--device", value) for value in ("abacus", "meta", "no such thing", "cpu:9")],
    ],
)
def test_a_bad_option_is_refused_in_one_line(refusal, option, value):
    assert value in refusal("--steps", 1, option, value)
