"""How far each file of a log is read.

A file is known by its first bytes and by those before our place in it. Its name and inode are
only hints: rotation changes the one, and packing or copying the other.
"""

import os
import re
from typing import NamedTuple, Self

from edge_client.ingest.live.chunks import Chunk, LineCutter
from edge_client.ingest.live.log_file import LogFile, short_hash
from edge_client.ingest.live.names import Name
from shared_models.config.settings import Section

HEAD_BYTES = 4096
"""More than a CSV's header, which all files of a log share."""
TAIL_BYTES = 256
STARTS_A_FILE = (b"#", b'{"')
_EVE_TIME = re.compile(rb'\{"timestamp": ?"([^"]*)"')


class FileStamp(NamedTuple):
    """While this stays the same, a file need not be opened."""

    inode: int
    size: int
    modified: int

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


class FilePosition(Section):
    offset: int = 0
    """The end of the last whole line that was given."""
    line: int = 1
    head: str
    head_bytes: int
    tail: str = ""
    thread: str = ""
    stamp: FileStamp
    at_end: bool = False
    """Whether the file, as it was at the ``stamp``, has no more to give."""
    is_finished: bool = False
    """Whether the sensor had also gone on to another file."""
    is_skipped: bool = False
    """It was rotated before the first start, and is not read."""

    @classmethod
    def skipped(cls, head: str, head_bytes: int, stamp: FileStamp) -> Self:
        flags = {"at_end": True, "is_finished": True, "is_skipped": True}
        return cls.model_validate({"head": head, "head_bytes": head_bytes, "stamp": stamp} | flags)


class LogPosition(Section):
    places: tuple[FilePosition, ...] = ()
    since: int = 0
    """Older files that have no place are done with. In nanoseconds."""
    carried: dict[str, str] = {}
    """By thread, the first half of a line that a truncation cut in two."""


class FileCursor:
    """A place that moves, and its file while that is open."""

    def __init__(self, place: FilePosition) -> None:
        self.place = place
        self.file: LogFile | None = None
        self.head = b""
        """The file's first bytes, once it has been opened."""
        self.time = b""
        """Of the latest Suricata event that was seen in it."""
        self._offset, self._recent, self._cutter = place.offset, b"", LineCutter(place.line)

    @classmethod
    def of(cls, head: bytes, stamp: FileStamp) -> Self:
        """Of a new file."""
        reading = cls(FilePosition(head=short_hash(head), head_bytes=len(head), stamp=stamp))
        reading.head, reading.time = head, eve_time(head)
        return reading

    @property
    def rest(self) -> bytes:
        """A line that has no end yet."""
        return self._cutter.rest

    def update(self, **changes: object) -> None:
        self.place = self.place.model_copy(update=changes)

    def take_up(self, file: LogFile, head: bytes, name: Name) -> bool:
        """If it is this reading's file. It is then kept open, or closed if it has no news."""
        place, stamp = self.place, FileStamp.of(file.status())
        may_be_old = name.is_rotated or bool(name.date)
        if short_hash(head[: place.head_bytes]) != place.head or (
            place.is_skipped and not may_be_old
        ):
            return False
        # Packers keep a file's time, which saves unpacking it to see that it is the same.
        is_same = file.is_packed and place.is_finished and stamp.modified == place.stamp.modified
        size = min(place.offset, TAIL_BYTES)
        tail = b"" if is_same else file.read(place.offset - size, size)
        # A copy lacks the lines that came between the copying and the truncation.
        if is_same or place.is_skipped or (len(tail) < size and name.is_rotated):
            file.close()
            self.give_up(stamp)
            return True
        if size and short_hash(tail) != place.tail:
            return False
        self.file, self.head = file, head
        self._offset, self._recent, self._cutter = place.offset, tail, LineCutter(place.line)
        return True

    def read(self, size: int) -> Chunk | None:
        """None at the end of the file, or if it was truncated, which closes it."""
        assert self.file is not None
        while True:
            stamp = FileStamp.of(self.file.status())
            data = self.file.read(self._offset, size)
            if self.close_if_truncated():
                return None
            if not data:
                if (stamp, True) != (self.place.stamp, self.place.at_end):
                    self.update(stamp=stamp, at_end=True)
                return None
            self.update(stamp=stamp, at_end=False, is_finished=False)
            if chunk := self._take(data):
                return chunk

    def close_if_truncated(self) -> bool:
        file, recent = self.file, self._recent
        if file is None or file.is_packed:
            return False
        is_intact = file.read(self._offset - len(recent), len(recent)) == recent
        if is_intact and file.read(0, len(self.head)) == self.head:
            return False
        self.close()
        self.lose_track()
        return True

    def lose_track(self) -> None:
        """The file must be found anew by its content."""
        self.update(stamp=self.place.stamp._replace(size=0))

    def finish(self) -> Chunk | None:
        """Gives a last line that has no end."""
        last = self._cutter.finish()
        if last:
            self._move_to(self._offset, self._recent)
        self.update(is_finished=True)
        return last

    def goes_on_in(self, following: "FileCursor") -> bool:
        """Whether that file begins in the middle of a line."""
        top = self.head.partition(b"\n")[0]
        starts = (*STARTS_A_FILE, top) if b"," in top else STARTS_A_FILE  # a CSV's header
        return not following.place.offset and not following.head.startswith(starts)

    def give_up(self, stamp: FileStamp) -> None:
        self.close()
        self._cutter.rest = b""
        self.update(stamp=stamp, at_end=True, is_finished=True)

    def bytes_left(self) -> int:
        if self.file:
            return self.file.bytes_left(self._offset)
        return 0 if self.place.at_end else max(self.place.stamp.size - self.place.offset, 0)

    def close(self) -> None:
        if self.file:
            self.file.close()
        self.file = None

    def _take(self, data: bytes) -> Chunk | None:
        start, before = self._offset, self._recent
        if start <= len(self.head) < HEAD_BYTES:
            self.head = (self.head[:start] + data[:HEAD_BYTES])[:HEAD_BYTES]
        self._offset, self._recent = start + len(data), (before + data[-TAIL_BYTES:])[-TAIL_BYTES:]
        if chunk := self._cutter.cut(data):
            end = data.rfind(b"\n") + 1
            self._move_to(start + end, before + data[max(end - TAIL_BYTES, 0) : end])
            self.time = eve_time(chunk.lines, chunk.lines.rfind(b"\n", 0, -1) + 1) or self.time
        return chunk

    def _move_to(self, offset: int, before: bytes) -> None:
        head, tail, line = self.head[:offset], short_hash(before[-TAIL_BYTES:]), self._cutter.line
        self.update(
            offset=offset, line=line, head=short_hash(head), head_bytes=len(head), tail=tail
        )


def eve_time(lines: bytes, start: int = 0) -> bytes:
    """As Suricata begins each line with it. Empty for other lines."""
    return found[1] if (found := _EVE_TIME.match(lines, start)) else b""
