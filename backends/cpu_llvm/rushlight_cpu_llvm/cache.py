"""Object code on disk. A damaged, full or read-only cache costs time and nothing else."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
from pathlib import Path

LIMIT_BYTES = 256 << 20
_DIGEST_BYTES = 32


def directory() -> Path:
    if chosen := os.environ.get("RUSHLIGHT_CACHE_DIR"):
        return Path(chosen, "cpu")
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(root, "rushlight", "cpu")


def _digest(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def read(name: str) -> bytes | None:
    """The code stored under ``name``, if it is there and whole."""
    try:
        entry = (directory() / name).read_bytes()
    except OSError:
        return None
    digest, code = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
    return code if digest == _digest(name, code) else None


def write(name: str, code: bytes) -> None:
    folder = directory()
    partial = folder / f"{name}.{os.urandom(8).hex()}"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _trim(folder)
        partial.write_bytes(_digest(name, code) + code)
        partial.replace(folder / name)
    except OSError:
        with contextlib.suppress(OSError):
            partial.unlink()


@functools.cache
def _trim(folder: Path) -> None:
    """Drop the oldest entries beyond the limit, once in a process."""
    entries = []
    for path in folder.glob("kernel_*"):
        with contextlib.suppress(OSError):
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > LIMIT_BYTES:
            path.unlink(missing_ok=True)
