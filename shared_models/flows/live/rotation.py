"""Where a log goes when it is rotated, and how it is known again under any name."""

import gzip
import hashlib
import io
import os
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Self, cast

HEAD_BYTES = 1024
UNREADABLE = (OSError, EOFError, zlib.error)
_DAY_FOLDER = re.compile(r"\d{4}-\d\d-\d\d")


def mark(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=8).hexdigest()


class LogFile:
    """An open log, plain or gzipped. It stays readable when it is renamed or deleted."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._raw = io.FileIO(path)
        self.is_packed = os.pread(self._raw.fileno(), 2, 0) == b"\x1f\x8b"
        self._text: IO[bytes] = self._raw
        if self.is_packed:
            self._text = cast(IO[bytes], gzip.GzipFile(fileobj=self._raw))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._text.close()
        self._raw.close()

    def read(self, offset: int, size: int) -> bytes:
        self._text.seek(offset)
        return self._text.read(size)

    def status(self) -> os.stat_result:
        return os.fstat(self._raw.fileno())

    def bytes_left(self, offset: int) -> int:
        """On disk."""
        return max(self.status().st_size - (self._raw.tell() if self.is_packed else offset), 0)


def rotated_files(log: Path, since: int) -> list[Path]:
    """Those written to since that time in nanoseconds, oldest first.

    They are named as logrotate, Suricata and Zeek name them, and lie beside the log or, as
    zeekctl has it, in a folder for each day beside the log's folder.
    """
    names = "|".join(map(re.escape, (log.name, log.stem)))
    is_rotated = re.compile(rf"({names})([-._]+\d.*|\.old|\.gz)").fullmatch
    found: list[tuple[Path, int]] = []
    for folder in (log.parent, *_entries(log.parent.parent, _DAY_FOLDER.fullmatch, since)):
        found += _entries(folder, is_rotated, since).items()
    # While a file is being packed both forms exist, and only the plain one is whole.
    return [path for path, _ in sorted(found, key=lambda f: (f[1], f[0].suffix == ".gz", f[0]))]


def _entries(folder: Path, fits: Callable[[str], object], since: int) -> dict[Path, int]:
    found = {}
    with suppress(OSError):
        for path in (path for path in folder.iterdir() if fits(path.name)):
            with suppress(OSError):
                if (modified := path.stat().st_mtime_ns) >= since:
                    found[path] = modified
    return found
