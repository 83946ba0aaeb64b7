"""Follows a log through rotation, truncation and our own restarts, giving each line once.

A file is known by its first bytes and by those before our place in it, never by its name or
inode: rotation changes the one, and packing or copying the other.
"""

import logging
import os
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from shared_models.flows.live.chunks import CHUNK_BYTES, Chunk, LineCutter
from shared_models.flows.live.names import Log
from shared_models.flows.live.rotation import HEAD_BYTES, UNREADABLE, LogFile, mark, rotated_files
from shared_models.settings import Section

_TAIL_BYTES = 256
_FILES_REMEMBERED = 32
_CLOCK_SLACK = 2 * 10**9
"""File times are coarse, and a copy may be made just before the last write."""
_LINGER_SECONDS = 300
_STARTS_A_FILE = (b"#", b'{"')

_log = logging.getLogger(__name__)


class Position(Section):
    offset: int = 0
    """The end of the last whole line. At 0, no file is begun."""
    line: int = 1
    head: str = ""
    tail: str = ""
    carried: str = ""
    """The first half of a line that a truncation cut in two."""
    modified: int
    """Rotated files from before this time, in nanoseconds, are not ours to read."""
    finished: tuple[str, ...]
    """The marks of files that are read to their end."""


@dataclass
class _Lingering:
    """The last file, kept open a while, since a second writer may not have let go of it."""

    file: LogFile
    offset: int
    cutter: LineCutter
    until: float


class Follower:
    def __init__(self, log: Log, position: Position | None = None) -> None:
        """Without a ``position`` it starts at the top of the log, and leaves rotated files be."""
        self.path = path = log.path
        self._file: LogFile | None = None
        self._lingering: _Lingering | None = None
        self._carried = b"" if position is None else position.carried.encode("latin-1")
        self._begin(None)
        self._modified = time.time_ns() if position is None else position.modified
        self._finished: list[str] = [] if position is None else list(position.finished)
        if position is None:
            with suppress(OSError):
                self._modified = path.stat().st_mtime_ns
            self._finished = [mark(head) for _, head in self._unread_files()]
        elif position.offset:
            self._find_again(position)

    @property
    def position(self) -> Position:
        """After the last chunk given."""
        offset = self._offset - len(self._cutter.rest)
        return Position(
            offset=offset,
            line=self._cutter.line,
            head=mark(self._head[:offset]),
            tail=mark(self._recent[: len(self._recent) - len(self._cutter.rest)]),
            carried=self._carried.decode("latin-1"),
            modified=self._modified,
            finished=tuple(self._finished),
        )

    def read(self) -> Chunk | None:
        """None when there is no whole new line for now."""
        if late := self._read_late_lines():
            return late
        while file := self._file or self._open_next():
            # Asked before reading, since a writer ends the old file before it begins the next.
            is_replaced = self._is_replaced(file)
            try:
                data = file.read(self._offset, CHUNK_BYTES)
            except UNREADABLE as error:
                _log.warning("cannot read the rest of %s: %s", file.path, error)
                data, is_replaced = b"", True
            if not file.is_packed and not self._is_unchanged(file):
                self._recover_from_truncation()
            elif data:
                if chunk := self._take(file, data):
                    return chunk
            elif not is_replaced:
                break
            elif last := self._finish_file():
                return last
        return None

    def backlog(self) -> int:
        """Bytes yet to read, in the file at hand and in the log itself."""
        left = self._file.bytes_left(self._offset) if self._file else 0
        with suppress(OSError):
            if self._file is None or not os.path.samestat(self._file.status(), self.path.stat()):
                left += self.path.stat().st_size
        return left

    def close(self) -> None:
        self._begin(None)
        self._linger(None)

    def _linger(self, lingering: _Lingering | None) -> None:
        if self._lingering:
            self._lingering.file.close()
        self._lingering = lingering

    def _read_late_lines(self) -> Chunk | None:
        if (old := self._lingering) is None:
            return None
        data = old.file.read(old.offset, CHUNK_BYTES)
        if not data and time.monotonic() > old.until:
            self._linger(None)
            return None
        if data and old.offset < HEAD_BYTES:
            self._finished.append(mark(old.file.read(0, HEAD_BYTES)))
        old.offset += len(data)
        return old.cutter.cut(data)

    def _begin(self, file: LogFile | None) -> None:
        if self._file:
            self._file.close()
        self._file, self._cutter = file, LineCutter()
        self._offset, self._head, self._recent = 0, b"", b""

    def _take(self, file: LogFile, data: bytes) -> Chunk | None:
        carried, self._carried = self._carried, b""
        self._offset += len(data)
        self._head += data[: HEAD_BYTES - len(self._head)]
        chunk = self._cutter.cut(data)
        self._recent = (self._recent + data)[-_TAIL_BYTES - len(self._cutter.rest) :]
        with suppress(OSError):
            if os.path.samestat(status := file.status(), self.path.stat()):
                self._modified = status.st_mtime_ns
                del self._finished[:-_FILES_REMEMBERED]
        if chunk is None:
            self._carried = carried
        elif carried and not chunk.lines.startswith(_STARTS_A_FILE):
            return chunk._replace(lines=carried + chunk.lines)
        return chunk

    def _is_unchanged(self, file: LogFile) -> bool:
        recent = file.read(self._offset - len(self._recent), len(self._recent))
        return recent == self._recent and file.read(0, len(self._head)) == self._head

    def _is_replaced(self, file: LogFile) -> bool:
        """An empty new log is no proof: the writer may not have let go of the old one."""
        with suppress(OSError):
            if os.path.samestat(file.status(), status := self.path.stat()):
                return False
            if status.st_size:
                return True
        return any(not head.startswith(self._head) for _, head in self._unread_files())

    def _finish_file(self) -> Chunk | None:
        cutter, top = self._cutter, self._head.partition(b"\n")[0]
        starts = (*_STARTS_A_FILE, top) if b"," in top else _STARTS_A_FILE  # a CSV's header
        self._finished.append(mark(self._head))
        if self._file and not self._file.is_packed:
            until = time.monotonic() + _LINGER_SECONDS
            self._linger(
                _Lingering(self._file, self._offset, LineCutter(max(cutter.line, 2)), until)
            )
            self._file = None
        self._begin(None)
        file = self._open_next() if cutter.rest else None
        # A truncation may cut a line in two, and its other half then begins the next file.
        if file and not file.read(0, HEAD_BYTES).startswith(starts):
            self._carried += cutter.rest
            return None
        return cutter.finish()

    def _recover_from_truncation(self) -> None:
        position, rest = self.position, self._cutter.rest
        self._begin(None)
        if position.offset and not self._find_again(position):
            self._carried += rest

    def _find_again(self, position: Position) -> bool:
        head_size, tail_size = min(position.offset, HEAD_BYTES), min(position.offset, _TAIL_BYTES)
        for path in (self.path, *rotated_files(self.path, position.modified - _CLOCK_SLACK)):
            with suppress(*UNREADABLE), ExitStack() as stack:
                file = stack.enter_context(LogFile(path))
                if mark(head := file.read(0, head_size)) != position.head:
                    continue
                if mark(tail := file.read(position.offset - tail_size, tail_size)) == position.tail:
                    stack.pop_all()
                    self._begin(file)
                    self._offset, self._head, self._recent = position.offset, head, tail
                    self._cutter.line = position.line
                    return True
        _log.warning(
            "%s was truncated or replaced after line %d, and there is no copy to read the rest of",
            self.path,
            position.line - 1,
        )
        self._finished.append(position.head)
        return False

    def _open_next(self) -> LogFile | None:
        """The log is opened before the search, so that a rotation in between loses no file."""
        with ExitStack() as stack:
            live, live_head = None, b""
            with suppress(FileNotFoundError):
                live = stack.enter_context(LogFile(self.path))
                live_head = live.read(0, HEAD_BYTES)
            for path, head in self._unread_files():
                if not live_head.startswith(head):
                    with suppress(OSError):
                        self._begin(LogFile(path))
                        return self._file
            if live_head:
                stack.pop_all()
                self._begin(live)
        return self._file

    def _unread_files(self) -> list[tuple[Path, bytes]]:
        """Rotated files, each with its first bytes."""
        found = []
        for path in rotated_files(self.path, self._modified - _CLOCK_SLACK):
            with suppress(*UNREADABLE), LogFile(path) as file:
                head = file.read(0, HEAD_BYTES)
                if head and mark(head) not in self._finished:
                    found.append((path, head))
        return found
