"""Downloading checkpoints into the cache that PyTorch uses, so that the two share it."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from typing import Any, NoReturn
from urllib.parse import urlparse

from rushlight import serialization
from rushlight.serialization._files import replacing

__all__ = ["download_url_to_file", "get_dir", "load", "load_state_dict_from_url", "set_dir"]

#: The start of a file's SHA-256, in a name such as ``resnet18-f37072fd.pth``.
HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")

_PATIENCE = 120  # the seconds for which a server may be silent
_hub_dir: str | None = None


def _get_torch_home() -> str:
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    return os.path.expanduser(os.environ.get("TORCH_HOME", os.path.join(cache, "torch")))


def get_dir() -> str:
    """The cache: what ``set_dir`` chose, or ``hub`` in ``$TORCH_HOME`` or ``~/.cache/torch``."""
    return os.path.join(_get_torch_home(), "hub") if _hub_dir is None else _hub_dir


def set_dir(d: str | os.PathLike[str]) -> None:
    """Choose the folder of the cache."""
    global _hub_dir
    _hub_dir = os.path.expanduser(d)


def download_url_to_file(
    url: str, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Fetch a URL. The file appears only if it is whole and its SHA-256 has that prefix."""
    from urllib.request import Request, urlopen

    request, digest, done = Request(url, headers={"User-Agent": "rushlight"}), hashlib.sha256(), 0
    shows = progress and sys.stderr is not None and sys.stderr.isatty()
    with urlopen(request, timeout=_PATIENCE) as reply, replacing(os.path.expanduser(dst)) as file:
        total = int(reply.headers.get("Content-Length", 0))
        while piece := reply.read(1 << 20):
            done += file.write(piece)
            digest.update(piece)
            if shows:
                print(f"\r{done:,} of {total or done:,} bytes", end="", file=sys.stderr)
        if shows:
            print(file=sys.stderr)
        if done < total:
            raise RuntimeError(f"the download of {url} ended after {done:,} of {total:,} bytes")
        if not digest.hexdigest().startswith(hash_prefix or ""):
            raise RuntimeError(
                f"the SHA-256 of {url} is {digest.hexdigest()}, but should begin {hash_prefix}"
            )


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = True,
) -> Any:
    """``load`` a checkpoint from the cache, downloading it first if it is not there.

    With ``check_hash``, a download must match the hash in its name: see ``HASH_REGEX``.
    """
    folder = os.path.join(get_dir(), "checkpoints") if model_dir is None else model_dir
    name = file_name or os.path.basename(urlparse(url).path)
    if not name:
        raise ValueError(f"load_state_dict_from_url: {url} names no file; pass file_name")
    path = os.path.join(folder, name)
    if not os.path.exists(path):
        os.makedirs(folder, exist_ok=True)
        if progress:
            print(f"Downloading {url} to {path}", file=sys.stderr)
        found = HASH_REGEX.search(name) if check_hash else None
        download_url_to_file(url, path, found[1] if found else None, progress)
    return serialization.load(path, map_location, weights_only=weights_only)


def load(repo_or_dir: str, model: str, *args: Any, **kwargs: Any) -> NoReturn:
    """Refused: it would fetch a repository and run its code."""
    raise NotImplementedError(
        f"hub.load is not supported: install {repo_or_dir} and call {model} from it, "
        "or fetch weights with hub.load_state_dict_from_url"
    )
