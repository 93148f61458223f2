"""``rushlight new-device``: a project folder around the template device."""

from __future__ import annotations

import importlib.resources
import importlib.util
import re
import shutil
from pathlib import Path

from rushlight.cli import CommandError
from rushlight.dispatch import plugins
from rushlight.version import __version__

_PLACEHOLDER = "mydevice"

_PROJECT = f"""\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "rushlight-mydevice"
version = "0.1.0"
description = "The mydevice device for rushlight"
requires-python = ">=3.11"
dependencies = ["rushlight>={__version__}", "numpy"]

# The entry point's name is the device type. Its value is the module with the hooks.
[project.entry-points."rushlight.devices"]
mydevice = "rushlight_mydevice"

[tool.hatch.build.targets.wheel]
packages = ["rushlight_mydevice"]
"""

_README = """\
# rushlight-mydevice

The `mydevice` device for rushlight. With rushlight installed:

    pip install -e .
    rushlight conformance mydevice    # or: pytest

Then `rushlight.ones(3, device="mydevice")` and `model.to("mydevice")` use it.
"""

_TEST = '''\
"""The conformance kit, one test for each operator."""

import pytest

from rushlight.testing import conformance


@pytest.mark.parametrize("check", conformance.checks("mydevice"), ids=str)
def test_conformance(check):
    check()
'''


def _check_name(name: str) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name):
        raise CommandError(
            f"{name!r} cannot name a device: use lower-case letters and digits, starting with a "
            "letter, and single underscores between them"
        )
    owners = [plugins.wheel_of(point) for point in plugins.entry_points() if point.name == name]
    if owners or name in plugins.KNOWN_WHEELS:
        owner = owners[0] if owners else plugins.KNOWN_WHEELS[name]
        raise CommandError(f"the name {name!r} is taken by {owner}")
    if importlib.util.find_spec(f"rushlight_{name}") is not None:
        raise CommandError(f"the module rushlight_{name} exists already; choose another name")


def write_device(name: str, parent: Path) -> Path:
    """Write the folder, whole or not at all, and never over anything."""
    _check_name(name)
    source = importlib.resources.files("rushlight.cli.template").joinpath("device.py")
    files = {
        "pyproject.toml": _PROJECT,
        "README.md": _README,
        f"rushlight_{name}/__init__.py": source.read_text(encoding="utf-8"),
        "tests/test_conformance.py": _TEST,
    }
    folder = parent / f"rushlight-{name}"
    try:
        folder.mkdir()
    except OSError as error:
        raise CommandError(f"cannot create {folder}: {error.strerror}") from None
    try:
        for path, text in files.items():
            (folder / path).parent.mkdir(exist_ok=True)
            (folder / path).write_text(text.replace(_PLACEHOLDER, name), encoding="utf-8")
    except OSError as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise CommandError(f"cannot write {folder}: {error.strerror}") from None
    return folder
