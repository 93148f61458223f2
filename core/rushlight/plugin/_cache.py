"""Compiled code on disk. A damaged, full or read-only cache costs time and nothing else."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from rushlight.dispatch.profiling import span

_DIGEST_BYTES = 32


class DiskCache:
    """A folder of its own under ``RUSHLIGHT_CACHE_DIR``, of about ``limit`` bytes at most."""

    def __init__(self, name: str, limit: int = 256 << 20) -> None:
        self._name, self._limit = name, limit
        self._trimmed: set[Path] = set()

    def fetch(self, identity: str, build: Callable[[], bytes]) -> bytes:
        """What ``build`` gives, which ``identity`` must determine completely."""
        path = self._folder() / f"kernel_{hashlib.sha256(identity.encode()).hexdigest()[:40]}"
        with contextlib.suppress(OSError):
            entry = path.read_bytes()
            if entry[:_DIGEST_BYTES] == _digest(path, entry[_DIGEST_BYTES:]):
                return entry[_DIGEST_BYTES:]
        with span(f"[JIT {self._name}]", "jit"):
            code = build()
        self._write(path, code)
        return code

    def _folder(self) -> Path:
        if chosen := os.environ.get("RUSHLIGHT_CACHE_DIR"):
            return Path(chosen, self._name)
        root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        return Path(root, "rushlight", self._name)

    def _write(self, path: Path, code: bytes) -> None:
        partial = path.with_suffix(f".{os.urandom(8).hex()}")
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if path.parent not in self._trimmed:
                self._trim(path.parent)
            partial.write_bytes(_digest(path, code) + code)
            partial.replace(path)
        except OSError:
            with contextlib.suppress(OSError):
                partial.unlink()

    def _trim(self, folder: Path) -> None:
        """Drop the oldest entries beyond the limit, once in a process."""
        self._trimmed.add(folder)
        entries, total = [], 0
        for path in folder.glob("kernel_*"):
            with contextlib.suppress(OSError):
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > self._limit:
                path.unlink(missing_ok=True)


def _digest(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()
