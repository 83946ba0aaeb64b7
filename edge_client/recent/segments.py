"""Stores lines on disk in segments: numbered files that each begin with their header."""

import os
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from shared_models.util.atomic import sync_folder, write_atomically

RECENT_FOLDER = "recent"
"""The folder of a node's state that holds its stores."""
_SEGMENTS = 16
_MIN_SIZE_IN_HEADERS = 8
"""A segment may always grow to this many times the size of its header."""


class Segments:
    """The segments of one store. A joined segment is named for the first and last that it holds."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.folder, self.max_bytes = folder, max_bytes
        self.segment_bytes = max_bytes // _SEGMENTS
        self.last = (0, 0)
        """The number and size of the segment that is being filled."""
        self.checksums: dict[str, int] = {}
        self._fields: bytes | None = None

    def paths(self) -> list[Path]:
        found = self.folder.glob("[0-9]*.log")
        return sorted(found, key=lambda path: (_number_range(path)[0], -_number_range(path)[1]))

    def size(self) -> int:
        return sum(path.stat().st_size for path in self.paths())

    def is_full(self) -> bool:
        """Whether there is no room for a segment of new lines and a temporary copy of one."""
        return self.size() > self.max_bytes - 2 * self.segment_bytes

    def restore(self, last: tuple[int, int] | None, checksums: dict[str, int]) -> None:
        """Undo what was written after ``last``, and finish a join that a crash interrupted."""
        self.checksums, newest = dict(checksums), -1
        for draft in self.folder.glob(".*.log.draft"):
            draft.unlink()
        for path in self.paths():
            number = _number_range(path)[1]
            if number <= newest or (last and (number, 0) >= last):
                path.unlink()
            elif last and number == last[0] and path.stat().st_size > last[1]:
                os.truncate(path, last[1])
            elif last and number == last[0] and path.stat().st_size < last[1]:
                self.checksums.setdefault(path.name, -1)  # format 1 stored no checksums
            newest = max(newest, number)
        self.last, self._fields = last or (newest + 1, 0), None

    def seal(self) -> None:
        """Send later lines to a new segment, so that the existing ones may be rewritten."""
        number, size = self.last
        self.last = (number + bool(size), 0)

    def append(self, header: bytes, lines: Sequence[bytes]) -> None:
        path = self._path(self.last[0])
        if self._fields is None and self.last[1] and path.exists():
            with path.open("rb") as file:
                top = file.read(2 * len(header) + 1)
            has_same_fields = fields_of(header) in top.splitlines() if header else top == b"{"
            self._fields = fields_of(header) if has_same_fields else None
        if self._fields != fields_of(header) or not path.exists():
            self.seal()
        self._fields, room, start = fields_of(header), self._segment_limit(header), 0
        while start < len(lines):
            if self.last[1] >= room:
                self.seal()
            pieces = [] if self.last[1] else [header]
            size = self.last[1] or len(header)
            while start < len(lines) and size < room:
                pieces += [lines[start], b"\n"]
                size, start = size + len(lines[start]) + 1, start + 1
            self._write(b"".join(pieces))

    def rewrite(self, kept: Iterable[tuple[Path, bytes, bytes]]) -> None:
        """Give each segment, in order, a new header and lines, and join the small ones."""
        joined: list[Path] = []
        header = text = b""
        for path, own_header, lines in kept:
            fits = len(header) + len(text) + len(lines) <= self._segment_limit(header)
            if text and lines and not (fits and fields_of(own_header) == fields_of(header)):
                self.replace(joined, header + text)
                joined, text = [], b""
            if not text:
                header = own_header
            joined, text = [*joined, path], text + lines
        self.replace(joined, header + text if text else b"")

    def replace(self, paths: Sequence[Path], content: bytes) -> None:
        """Replace adjacent segments with one, or delete them if there is no ``content``."""
        new = None
        if content:
            new = self._path(_number_range(paths[0])[0], _number_range(paths[-1])[1])
            if not new.exists() or new.read_bytes() != content:
                write_atomically(new, content)
            self.checksums[new.name] = zlib.crc32(content)
        for path in paths:
            if path != new:
                path.unlink()
                self.checksums.pop(path.name, None)

    def _write(self, text: bytes) -> None:
        number, size = self.last
        with (path := self._path(number)).open("ab" if size else "wb") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
            self.last = number, file.tell()
        if not size:
            sync_folder(self.folder)
        self.checksums[path.name] = zlib.crc32(text, self.checksums[path.name] if size else 0)

    def _segment_limit(self, header: bytes) -> int:
        return max(self.segment_bytes, _MIN_SIZE_IN_HEADERS * len(header))

    def _path(self, first: int, last: int | None = None) -> Path:
        end = "" if last in (None, first) else f"-{last:09}"
        return self.folder / f"{first:09}{end}.log"


def fields_of(header: bytes) -> bytes:
    """The line of a header that names the columns. A JSON log has none."""
    lines = header.splitlines()
    return next((line for line in lines if line.startswith(b"#fields")), b"".join(lines[-1:]))


def _number_range(path: Path) -> tuple[int, int]:
    numbers = path.stem.split("-")
    return int(numbers[0]), int(numbers[-1])
