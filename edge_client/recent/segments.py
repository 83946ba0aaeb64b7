"""Lines on disk, in numbered files that each begin with their header."""

import os
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from shared_models.util.atomic import sync_folder, write_atomically

_SEGMENTS = 16
_HEADERS_IN_A_SEGMENT = 8
"""A segment may be at least this many times as large as its header."""


class Segments:
    """One that was joined from several is named for the first and the last of them."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        self.folder, self.most_bytes = folder, most_bytes
        self.segment_bytes = most_bytes // _SEGMENTS
        self.last = (0, 0)
        """The number and size of the segment that is being filled."""
        self.checksums: dict[str, int] = {}
        self._fields: bytes | None = None

    def paths(self) -> list[Path]:
        found = self.folder.glob("[0-9]*.log")
        return sorted(found, key=lambda path: (_numbers(path)[0], -_numbers(path)[1]))

    def size(self) -> int:
        return sum(path.stat().st_size for path in self.paths())

    def is_full(self) -> bool:
        """It leaves room for a segment of new lines, and for the draft of one."""
        return self.size() > self.most_bytes - 2 * self.segment_bytes

    def take_up(self, last: tuple[int, int] | None, checksums: dict[str, int]) -> None:
        """Undoes what came after ``last``, and finishes a join that a crash cut short."""
        self.checksums, newest = dict(checksums), -1
        for draft in self.folder.glob(".*.log.draft"):
            draft.unlink()
        for path in self.paths():
            number = _numbers(path)[1]
            if number <= newest or (last and (number, 0) >= last):
                path.unlink()
            elif last and number == last[0] and path.stat().st_size > last[1]:
                os.truncate(path, last[1])
            elif last and number == last[0] and path.stat().st_size < last[1]:
                self.checksums.setdefault(path.name, -1)  # format 1 has only its size to tell by
            newest = max(newest, number)
        self.last, self._fields = last or (newest + 1, 0), None

    def seal(self) -> None:
        """Later lines go to a new segment, so the present ones may be rewritten."""
        number, size = self.last
        self.last = (number + bool(size), 0)

    def append(self, header: bytes, lines: Sequence[bytes]) -> None:
        path = self._path(self.last[0])
        if self._fields is None and self.last[1] and path.exists():
            with path.open("rb") as file:
                top = file.read(2 * len(header) + 1)
            is_alike = fields_of(header) in top.splitlines() if header else top == b"{"
            self._fields = fields_of(header) if is_alike else None
        if self._fields != fields_of(header) or not path.exists():
            self.seal()
        self._fields, room, start = fields_of(header), self._room(header), 0
        while start < len(lines):
            if self.last[1] >= room:
                self.seal()
            pieces = [] if self.last[1] else [header]
            size = self.last[1] or len(header)
            while start < len(lines) and size < room:
                pieces += [lines[start], b"\n"]
                size, start = size + len(lines[start]) + 1, start + 1
            self._add(b"".join(pieces))

    def rewrite(self, kept: Iterable[tuple[Path, bytes, bytes]]) -> None:
        """Gives each segment, in order, this header and these lines, and joins small ones."""
        joined: list[Path] = []
        header = text = b""
        for path, own_header, lines in kept:
            fits = len(header) + len(text) + len(lines) <= self._room(header)
            if text and lines and not (fits and fields_of(own_header) == fields_of(header)):
                self.replace(joined, header + text)
                joined, text = [], b""
            if not text:
                header = own_header
            joined, text = [*joined, path], text + lines
        self.replace(joined, header + text if text else b"")

    def replace(self, paths: Sequence[Path], content: bytes) -> None:
        """Neighbours by one segment, or by none if there is no ``content``."""
        new = None
        if content:
            new = self._path(_numbers(paths[0])[0], _numbers(paths[-1])[1])
            if not new.exists() or new.read_bytes() != content:
                write_atomically(new, content)
            self.checksums[new.name] = zlib.crc32(content)
        for path in paths:
            if path != new:
                path.unlink()
                self.checksums.pop(path.name, None)

    def _add(self, text: bytes) -> None:
        number, size = self.last
        with (path := self._path(number)).open("ab" if size else "wb") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
            self.last = number, file.tell()
        if not size:
            sync_folder(self.folder)
        self.checksums[path.name] = zlib.crc32(text, self.checksums[path.name] if size else 0)

    def _room(self, header: bytes) -> int:
        return max(self.segment_bytes, _HEADERS_IN_A_SEGMENT * len(header))

    def _path(self, first: int, last: int | None = None) -> Path:
        end = "" if last in (None, first) else f"-{last:09}"
        return self.folder / f"{first:09}{end}.log"


def fields_of(header: bytes) -> bytes:
    """The line that names the columns. JSON has none."""
    lines = header.splitlines()
    return next((line for line in lines if line.startswith(b"#fields")), b"".join(lines[-1:]))


def _numbers(path: Path) -> tuple[int, int]:
    numbers = path.stem.split("-")
    return int(numbers[0]), int(numbers[-1])
