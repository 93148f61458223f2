"""Clean environments, with nothing of this checkout on their path, made without a network."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DEPENDENCIES = ("numpy", "pluggy", "ml_dtypes", "llvmlite", "scipy", "threadpoolctl", "tqdm")


def pip(command, *arguments):
    offline = "--quiet", "--no-deps", "--no-index", "--no-build-isolation"
    subprocess.run([sys.executable, "-m", "pip", command, *offline, *arguments], check=True)


class Environment:
    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder, self.python = folder, folder / "bin" / "python"
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        for name in DEPENDENCIES:
            distribution = importlib.metadata.distribution(name)
            for top in {file.parts[0] for file in distribution.files} - {".."}:
                (self.site / top).symlink_to(distribution.locate_file(top))
        self.example = shutil.copy(ROOT / "examples" / "train_gpt.py", folder)

    def install(self, *requirements):
        pip("install", "--upgrade", "--target", self.site, *requirements)

    def run(self, *arguments):
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [self.python, *arguments]
        return subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True
        )


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "environment")


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """A git repository of the sources as they are now, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("pyproject.toml", "README.md", "plugins_spec.py"):
        shutil.copy(ROOT / name, folder)
    for name in ("core", "backends"):
        junk = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=junk)
    settings = (
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    )
    for command in (["init"], ["add", "."], [*settings, "commit", "--message=Sources"]):
        subprocess.run(["git", *command], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="session")
def wheels(repository, tmp_path_factory):
    """Each project's wheel, by its name."""
    folder = tmp_path_factory.mktemp("wheels")
    pip("wheel", "--wheel-dir", folder, repository, *(repository / "backends").iterdir())
    return {path.name.partition("-")[0]: path for path in folder.iterdir()}
