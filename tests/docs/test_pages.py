"""The code in the README and the docs runs and prints what they say; the reference is complete."""

import re
from pathlib import Path

import pytest

from rushlight import plugin
from rushlight.cli._new_device import write_device
from rushlight.cli.template.device import KERNELS
from rushlight.dispatch.operator import operators

ROOT = Path(__file__).parents[2]
TUTORIAL = ROOT / "docs" / "writing-a-device.md"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def run_session(run_python, tmp_path):
    def run(text, **environment):
        (path := tmp_path / "session.txt").write_text(text)
        code = f"import doctest; doctest.testfile({str(path)!r}, module_relative=False)"
        return run_python(code, **environment)

    return run


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if p != TUTORIAL and "```pycon" in p.read_text()],
    ids=lambda p: p.name,
)
def test_a_pages_sessions_are_true(page, run_session):
    assert run_session("\n".join(text for kind, text in blocks(page) if kind == "pycon")) == ""


def test_the_tutorial_works_step_by_step(run_session, tmp_path):
    folder = write_device("toy", tmp_path)
    (info := folder / "rushlight_toy-0.1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: rushlight-toy\nVersion: 0.1.0\n")
    (info / "entry_points.txt").write_text("[rushlight.devices]\ntoy = rushlight_toy\n")
    outputs = []
    for kind, text in blocks(TUTORIAL):
        if kind == "python":
            with (folder / "rushlight_toy" / "__init__.py").open("a") as module:
                module.write(text)
        elif kind == "pycon":
            outputs.append(run_session(text, PYTHONPATH=folder))
    assert outputs == [""] * 4


def test_the_reference_names_all_of_the_interface_and_every_primitive():
    text = (ROOT / "docs" / "plugin-reference.md").read_text()
    classes = plugin.Runtime, plugin.Registry, plugin.Renderer, plugin.Stream, plugin.Event
    classes += (plugin.Collectives,)
    members = [name for kind in classes for name in vars(kind) if name[0] != "_"]
    primitives = [op.name for op in operators.values() if op.schema.namespace == "prims"]
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", text))))
    assert {*plugin.__all__, *members, *primitives} - words == set()
    assert f"Those {len(KERNELS)} are required" in text


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+\.md)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
