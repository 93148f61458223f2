"""The command's answers to good and bad requests."""

import pytest

from rushlight.cli import main


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_new_device_is_at_most_300_lines_in_all(tmp_path):
    assert main(["new-device", "tpu_2"]) == 0
    texts = [
        path.read_text() for path in (tmp_path / "rushlight-tpu_2").rglob("*") if path.is_file()
    ]
    assert len(texts) == 4 and sum(text.count("\n") for text in texts) <= 300
    assert not any("mydevice" in text for text in texts)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["new-device", "../up"], "cannot name a device"),
        (["new-device", "My-Device"], "cannot name a device"),
        (["new-device", "cpu"], "taken by rushlight-cpu-llvm"),
        (["new-device", "cpu_llvm"], "exists already"),
        (["new-device", "mine"], "cannot create rushlight-mine"),
        (["conformance", "absent"], "not installed"),
        (["conformance", "no such!"], "is not a name"),
        (["conformance", "cpu:3"], "no device cpu:3"),
        (["conformance", "cpu", "prims.expp"], "prims.expp"),
    ],
)
def test_a_bad_request_gets_one_line_and_changes_nothing(arguments, message, tmp_path, capsys):
    (tmp_path / "rushlight-mine").mkdir()
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert [path.name for path in tmp_path.rglob("*")] == ["rushlight-mine"]


def test_conformance_can_be_narrowed(capsys):
    assert main(["conformance", "cpu", "prims.exp", "--dtypes", "float32"]) == 0
    assert "pass" in capsys.readouterr().out
