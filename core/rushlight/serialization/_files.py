"""Writing a file all or not at all, reading one within its bounds, and telling what it is."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import re
import stat
from collections.abc import Iterator
from typing import IO, Any

_DESCRIPTORS = ("/dev/std", "/dev/fd/", "/proc/")  # paths that stand for a file that is open
_FOREIGN = {
    rb"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml|!--)": (
        "an HTML or XML page, as a failed download leaves; fetch the file itself"
    ),
    rb"(?s).{4}\0{4}\{": "a safetensors file; read it with safetensors.torch.load_file",
    rb"\x93NUMPY": "a NumPy array; read it with numpy.load",
    rb"GGUF": "a GGUF file; read it with the gguf package",
    rb"\x89HDF": "an HDF5 file; read it with h5py",
    rb"\x1f\x8b": "compressed with gzip; unpack it, or open it with gzip.open",
    rb"(?s).{257}ustar": "a tar archive; unpack it, unless PyTorch 0.1 wrote it",
    rb"\s*[{\[]\s*[\"{\[]": "JSON text",
}


def foreign_kind(head: bytes) -> str | None:
    """What a file that begins so is, if it is something that is mistaken for a checkpoint."""
    return next((kind for start, kind in _FOREIGN.items() if re.match(start, head)), None)


def is_path(f: Any) -> bool:
    return isinstance(f, (str, bytes, os.PathLike))


def check_binary(name: str, f: Any) -> None:
    """Refuse what is mistaken for a path or a binary file, before it fails obscurely."""
    if isinstance(f, io.TextIOBase):
        raise TypeError(f"{name}: the file must be opened in binary mode, with 'b'")
    if isinstance(f, bytes) and b"\0" in f:
        raise ValueError(f"{name}: bytes are taken for a path; put a file's own in an io.BytesIO")


@contextlib.contextmanager
def replacing(path: Any) -> Iterator[IO[bytes]]:
    """A file that takes the path's place once it is whole. A pipe or a device is just opened."""
    try:
        old = os.stat(path)
    except FileNotFoundError:
        old = None
    is_special = old is not None and not stat.S_ISREG(old.st_mode)
    if is_special or os.path.abspath(os.fsdecode(path)).startswith(_DESCRIPTORS):
        with open(path, "wb") as file:
            yield file
        return
    target = os.path.realpath(os.fsdecode(path))
    if old is not None and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), target)
    temporary = os.path.join(os.path.dirname(target), f".{os.urandom(8).hex()}.partial")
    try:
        with open(temporary, "xb") as file:
            if old is not None:
                with contextlib.suppress(OSError):  # not all users and file systems can
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                with contextlib.suppress(OSError):
                    os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        if error.filename == temporary:
            error.filename = target
        raise
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)


class Sink:
    """Counts what is written to an object that need have no more than ``write``."""

    def __init__(self, file: Any) -> None:
        self._file, self._count = file, 0

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data)
        while rest and self._file is not None:
            done = self._file.write(rest)
            # Only an unbuffered file takes less than it is given.
            rest = rest[(done or 0) if isinstance(self._file, io.RawIOBase) else len(rest) :]
        self._count += len(whole)
        return len(whole)

    def tell(self) -> int:
        return self._count

    def flush(self) -> None:
        if hasattr(self._file, "flush"):
            self._file.flush()

    def abandon(self) -> None:
        """Drop all further writes, so that a file that failed is not given a proper end."""
        self._file = None


class Source:
    """A file from where it stands to its end. No read asks for more than there is."""

    def __init__(self, file: Any, name: str) -> None:
        self.file, self.name = file, name
        try:
            self._start = file.tell()
            file.seek(0, os.SEEK_END)
            self.size = file.tell() - self._start
            file.seek(self._start)
        except (AttributeError, OSError) as error:
            raise type(error)(
                f"load: expected a path, or a file that can seek ({error}); "
                "put the bytes of a stream in an io.BytesIO"
            ) from None
        self._position = 0

    def damaged(self, how: str) -> RuntimeError:
        return RuntimeError(f"load: {self.name} is truncated or corrupted: {how}")

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position: int = offset + (0, self._position, self.size)[whence]
        if not 0 <= position <= self.size:
            raise OSError(errno.EINVAL, "a position is outside the file")
        self.file.seek(self._start + position)
        self._position = position
        return position

    def read(self, count: int = -1) -> bytes:
        left = self.size - self._position
        data: bytes = self.file.read(left if count < 0 else min(count, left))
        if not isinstance(data, bytes):
            raise TypeError(f"load: {self.name} must be opened in binary mode, 'rb'")
        self._position += len(data)
        return data

    def readline(self) -> bytes:
        line: bytes = self.file.readline()
        self._position += len(line)
        return line

    def readinto(self, buffer: Any) -> int:
        if not hasattr(self.file, "readinto"):
            data = self.read(len(buffer))
            buffer[: len(data)] = data
            return len(data)
        count: int = self.file.readinto(buffer)
        self._position += count
        return count
