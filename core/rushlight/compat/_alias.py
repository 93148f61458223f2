"""Making ``torch`` mean rushlight, in one process and in its ``multiprocessing`` workers."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from multiprocessing import forkserver, spawn
from pathlib import Path
from types import ModuleType
from typing import Any

import rushlight
from rushlight.torch_version import TorchVersion
from rushlight.version import __version__

#: The release of PyTorch whose behaviour is ours, with our own as its local part.
VERSION = TorchVersion(f"2.13.0+rushlight.{__version__}")


def _renamed(name: str, old: str, new: str) -> str | None:
    root, dot, rest = name.partition(".")
    return f"{new}{dot}{rest}" if root == old else None


class _Distribution(importlib.metadata.Distribution):
    """What ``importlib.metadata`` finds under the name "torch"."""

    def read_text(self, filename: str) -> str | None:
        metadata = f"Metadata-Version: 2.1\nName: torch\nVersion: {VERSION}\n"
        return {"METADATA": metadata, "top_level.txt": "torch\n"}.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(rushlight.__file__).parents[1] / path


class _Alias:
    """Gives the very same module objects, so that no class comes to exist twice."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        ours = _renamed(name, "torch", "rushlight")
        real = ours and importlib.util.find_spec(ours)
        if not real:
            return None
        spec = ModuleSpec(name, self, origin=real.origin, loader_state=ours)  # type: ignore[arg-type]
        spec.submodule_search_locations = real.submodule_search_locations
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        """Importing returns what ``sys.modules`` holds afterwards, and drops this blank module."""
        assert module.__spec__ is not None
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.loader_state)
        # Imported one by one, each would be set on its package again, and hide a function of the
        # same name, such as nn.utils.weight_norm.
        for name, loaded in list(sys.modules.items()):
            alias = _renamed(name, "rushlight", "torch")
            if alias and not getattr(loaded.__spec__, "_initializing", False):
                sys.modules.setdefault(alias, loaded)

    def find_distributions(self, context: Any = None) -> Iterator[_Distribution]:
        if (getattr(context, "name", None) or "torch").lower() == "torch":
            yield _Distribution()


class _Installer:
    """Installs the alias in whichever process unpickles it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return install, ()


def _reach_workers() -> None:
    """A spawned worker reads its preparation before it imports the program again.

    An environment variable would also reach unrelated programs that this one starts.
    """
    prepare = spawn.get_preparation_data
    spawn.get_preparation_data = lambda name: {**prepare(name), "rushlight": _Installer()}
    # By default the fork server would import the program, and with it PyTorch, before that.
    forkserver.set_forkserver_preload(["rushlight"])


def install() -> None:
    """From now on, ``import torch`` and its submodules give rushlight."""
    if any(isinstance(finder, _Alias) for finder in sys.meta_path):
        return
    if sys.modules.get("torch", rushlight) is not rushlight:
        raise RuntimeError("torch cannot mean rushlight here: PyTorch has been imported already")
    sys.meta_path.insert(0, _Alias())
    vars(rushlight).update(__version__=VERSION, torch=rushlight)  # programs do say torch.torch
    _reach_workers()
