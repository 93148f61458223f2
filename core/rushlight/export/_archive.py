"""The file of a frozen model: a zip of a JSON description, the weights, and any extra files."""

from __future__ import annotations

import contextlib
import io
import json
import os
import pickle
import zipfile
import zlib
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, TypeVar

from rushlight import serialization
from rushlight.export import _encoding
from rushlight.export._module import KINDS, FrozenModule, State
from rushlight.nn.parameter import Parameter
from rushlight.serialization import _files
from rushlight.tensors.tensor import Tensor
from rushlight.version import __version__

FORMAT = "rushlight.program"
#: Every release reads all the versions up to its own.
VERSION = 1
_DESCRIPTION, _WEIGHTS, _EXTRA = "program.json", "weights.pt", "extra/"
_AGAIN = "trace or export the model again with rushlight"
#: How other zip files are told apart: by the end of a member's name.
_FOREIGN = {
    "/constants.pkl": f"a TorchScript archive, which holds PyTorch's code; {_AGAIN}",
    "archive_format": f"a program that PyTorch exported; {_AGAIN}",
    "serialized_exported_program.json": f"a program that PyTorch exported; {_AGAIN}",
    "data.pkl": "a checkpoint, with no graph; read it with rushlight.load",
    ".npy": "an archive of NumPy arrays; read it with numpy.load",
}
_Module = TypeVar("_Module", bound=FrozenModule)


def _describe(tensor: Tensor) -> dict[str, Any]:
    return {"dtype": tensor.dtype._name, "shape": list(tensor.shape)}


def _member(name: str) -> zipfile.ZipInfo:
    return zipfile.ZipInfo(name)  # with no date, so that equal models give equal files


def write(module: FrozenModule, f: Any, extra_files: Mapping[str, str | bytes] | None) -> None:
    if not _files.is_path(f) and not hasattr(f, "write"):
        raise TypeError(f"save: expected a path or a binary file, got {type(f).__name__}")
    state = module._state()
    distinct = {id(held.tensor): held.tensor for held in state.values()}
    places = {key: place for place, key in enumerate(distinct)}
    description = {
        "format": FORMAT,
        "version": VERSION,
        "writer": __version__,
        "name": module._class_name,
        "training": module._was_training,
        "weights": [_describe(x) | {"requires_grad": x.requires_grad} for x in distinct.values()],
        "tensors": {path: [kind, places[id(tensor)]] for path, (tensor, kind) in state.items()},
        "methods": {name: _encoding.encode(method) for name, method in module._methods.items()},
    }
    weights = [x.detach().as_subclass(Tensor) for x in distinct.values()]
    with (
        _files.replacing(f) if _files.is_path(f) else contextlib.nullcontext(f) as file,
        zipfile.ZipFile(file, "w") as archive,
    ):
        archive.writestr(_member(_DESCRIPTION), json.dumps(description, allow_nan=False))
        with archive.open(_member(_WEIGHTS), "w", force_zip64=True) as member:
            serialization.save(weights, member)
        for name, content in (extra_files or {}).items():
            archive.writestr(_member(_EXTRA + name), content)


def _open(source: _files.Source) -> zipfile.ZipFile:
    head = source.read(512)
    if head.startswith(b"PK") or b"PK".startswith(head or b"?"):
        archive = zipfile.ZipFile(source)
        if _DESCRIPTION in (names := archive.namelist()):
            return archive
        kinds = (kind for end, kind in _FOREIGN.items() if any(x.endswith(end) for x in names))
        kind = next(kinds, f"a zip file with no {_DESCRIPTION}")
    elif head.startswith(pickle.PROTO):
        kind = "a pickle or an old checkpoint; try rushlight.load"
    else:
        unknown = f"of no known kind, and begins {head[:16]!r}" if head else "empty"
        kind = _files.foreign_kind(head) or unknown
    raise RuntimeError(f"load: {source.name} is not a saved program: it is {kind}")


def _state(description: dict[str, Any], weights: Any) -> State:
    claims, state = description["weights"], State()
    if not isinstance(weights, list) or len(weights) != len(claims):
        raise ValueError(f"it does not have the {len(claims)} weights that it lists")
    for tensor, claim in zip(weights, claims, strict=True):
        if type(tensor) is not Tensor or not _describe(tensor).items() <= claim.items():
            raise ValueError(f"a weight is not the tensor that is listed for it, {claim}")
    for path, (kind, place) in description["tensors"].items():
        if kind not in KINDS or place not in range(len(weights)):
            raise ValueError(f"the entry of the tensor {path!r} is wrong")
        if kind == "parameter" and not isinstance(weights[place], Parameter):
            weights[place] = Parameter(weights[place], claims[place]["requires_grad"] is True)
        state.add(path, weights[place], kind)
    return state


def _description(archive: zipfile.ZipFile, name: str) -> dict[str, Any]:
    description: dict[str, Any] = json.loads(archive.read(_DESCRIPTION))
    if description["format"] != FORMAT or (version := description["version"]) < 1:
        raise ValueError(f"its format is not {FORMAT}")
    if version > VERSION:
        raise RuntimeError(
            f"load: {name} has version {version} of the format, and this release reads up to "
            f"{VERSION}; install rushlight {description['writer']} or later"
        )
    return description


def read(
    kind: type[_Module], f: Any, map_location: Any, extra_files: MutableMapping[str, Any] | None
) -> _Module:
    """The entries of ``extra_files`` are filled in with bytes."""
    with open(f, "rb") if _files.is_path(f) else contextlib.nullcontext(f) as file:
        source = _files.Source(file, os.fsdecode(f) if _files.is_path(f) else "the file")
        with _blaming(source), _open(source) as archive:
            description, names = _description(archive, source.name), archive.namelist()
            stored = io.BytesIO(archive.read(_WEIGHTS))  # which checks its CRC
            extras = {x: archive.read(_EXTRA + x) for x in extra_files or () if _EXTRA + x in names}
    if missing := [name for name in extra_files or () if name not in extras]:
        raise RuntimeError(f"load: {source.name} has no extra file {missing[0]!r}")
    try:
        weights = serialization.load(stored, map_location, weights_only=True)
    except (pickle.UnpicklingError, EOFError) as error:
        raise source.damaged(f"{_WEIGHTS} holds something other than tensors") from error
    with _blaming(source):
        state, methods = _state(description, weights), description["methods"].items()
        decoded = {name: _encoding.decode(data, state) for name, data in methods}
        if not decoded:
            raise ValueError("it has no graph")
        module = kind(decoded, state, description["training"], str(description["name"]))
    if extra_files:
        extra_files.update(extras)
    return module


@contextlib.contextmanager
def _blaming(source: _files.Source) -> Iterator[None]:
    """Turn whatever a malformed file leads to into an error that names the file."""
    try:
        yield
    except _encoding.Unknown as error:
        raise RuntimeError(
            f"load: {source.name} calls {str(error)!r}, which is not a registered public operator; "
            "import the library that defines it, or install a later rushlight"
        ) from None
    except KeyError as error:
        raise source.damaged(f"an entry is missing or wrong: {error}") from error
    except (
        *(zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError, RecursionError),
        *(ValueError, TypeError, AttributeError, SyntaxError, OverflowError),
    ) as error:
        raise source.damaged(str(error)) from error
