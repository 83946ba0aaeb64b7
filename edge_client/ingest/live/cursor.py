"""Tracks how far each file of a log has been read.

A file is identified by hashes of its first bytes (the *head*) and of the bytes before the read
offset (the *tail*). Its name and inode are only hints, because rotation changes the name, and
compressing or copying changes the inode.
"""

import os
import re
from typing import NamedTuple, Self

from edge_client.ingest.live.chunks import Chunk, LineCutter
from edge_client.ingest.live.log_file import LogFile, short_hash
from edge_client.ingest.live.names import NameParts
from shared_models.config.settings import Section

HEAD_BYTES = 4096
"""The head must be longer than a CSV header, which all files of a log share."""
TAIL_BYTES = 256
FILE_START_PREFIXES = (b"#", b'{"')
_EVE_TIME = re.compile(rb'\{"timestamp": ?"([^"]*)"')


class FileStamp(NamedTuple):
    """A file's inode, size and time. While they are unchanged, it need not be opened."""

    inode: int
    size: int
    modified: int

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


class FilePosition(Section):
    """The stored state of one file: what identifies it, and how far it has been read."""

    offset: int = 0
    """The end of the last whole line that was returned."""
    line: int = 1
    head: str
    head_bytes: int
    tail: str = ""
    thread: str = ""
    stamp: FileStamp
    at_end: bool = False
    """Whether the file had been read to its end when it had this ``stamp``."""
    is_finished: bool = False
    """Whether the sensor had also moved on to another file."""
    is_skipped: bool = False
    """Whether the file was rotated before the first start, and so is never read."""

    @classmethod
    def skipped(cls, head: str, head_bytes: int, stamp: FileStamp) -> Self:
        flags = {"at_end": True, "is_finished": True, "is_skipped": True}
        return cls.model_validate({"head": head, "head_bytes": head_bytes, "stamp": stamp} | flags)


class LogPosition(Section):
    """The stored state of a whole log."""

    places: tuple[FilePosition, ...] = ()
    since: int = 0
    """Files modified before this time, in nanoseconds, are ignored unless in ``places``."""
    carried: dict[str, str] = {}
    """For each thread, the first part of a line that a truncation cut in two."""


class FileCursor:
    """Reads one file and advances its `FilePosition`. The file is not always open."""

    def __init__(self, position: FilePosition) -> None:
        self.position = position
        self.file: LogFile | None = None
        self.head = b""
        """The file's first bytes, once it has been opened."""
        self.time = b""
        """The timestamp of the latest Suricata event that was seen in the file."""
        self._offset, self._tail, self._cutter = position.offset, b"", LineCutter(position.line)

    @classmethod
    def of(cls, head: bytes, stamp: FileStamp) -> Self:
        """Make a cursor at the start of a new file."""
        cursor = cls(FilePosition(head=short_hash(head), head_bytes=len(head), stamp=stamp))
        cursor.head, cursor.time = head, eve_time(head)
        return cursor

    @property
    def rest(self) -> bytes:
        """The last line that was read, if it has no end yet."""
        return self._cutter.rest

    def update(self, **changes: object) -> None:
        self.position = self.position.model_copy(update=changes)

    def try_attach(self, file: LogFile, head: bytes, name: NameParts) -> bool:
        """Return whether this is the cursor's file. If so, keep it open or, if done, close it."""
        position, stamp = self.position, FileStamp.of(file.status())
        may_be_rotated = name.is_rotated or bool(name.date)
        if short_hash(head[: position.head_bytes]) != position.head or (
            position.is_skipped and not may_be_rotated
        ):
            return False
        # Compressors keep a file's time, so a finished file is known without unpacking it.
        is_same = (
            file.is_compressed
            and position.is_finished
            and stamp.modified == position.stamp.modified
        )
        size = min(position.offset, TAIL_BYTES)
        tail = b"" if is_same else file.read(position.offset - size, size)
        # After copytruncate, the copy lacks the lines written between copying and truncating.
        if is_same or position.is_skipped or (len(tail) < size and name.is_rotated):
            file.close()
            self.abandon(stamp)
            return True
        if size and short_hash(tail) != position.tail:
            return False
        self.file, self.head = file, head
        self._offset, self._tail, self._cutter = position.offset, tail, LineCutter(position.line)
        return True

    def read(self, size: int) -> Chunk | None:
        """Return the next lines, or None at the end. A truncated file is closed and gives None."""
        assert self.file is not None
        while True:
            stamp = FileStamp.of(self.file.status())
            data = self.file.read(self._offset, size)
            if self.close_if_truncated():
                return None
            if not data:
                if (stamp, True) != (self.position.stamp, self.position.at_end):
                    self.update(stamp=stamp, at_end=True)
                return None
            self.update(stamp=stamp, at_end=False, is_finished=False)
            if chunk := self._consume(data):
                return chunk

    def close_if_truncated(self) -> bool:
        file, tail = self.file, self._tail
        if file is None or file.is_compressed:
            return False
        is_intact = file.read(self._offset - len(tail), len(tail)) == tail
        if is_intact and file.read(0, len(self.head)) == self.head:
            return False
        self.close()
        self.invalidate_stamp()
        return True

    def invalidate_stamp(self) -> None:
        """Make the next scan identify the file by its content."""
        self.update(stamp=self.position.stamp._replace(size=0))

    def finish(self) -> Chunk | None:
        """Mark the file as finished, and return its last line if that has no end."""
        last = self._cutter.finish()
        if last:
            self._move_to(self._offset, self._tail)
        self.update(is_finished=True)
        return last

    def continues_in(self, following: "FileCursor") -> bool:
        """Whether the following file begins in the middle of a line."""
        top = self.head.partition(b"\n")[0]
        starts = (
            (*FILE_START_PREFIXES, top) if b"," in top else FILE_START_PREFIXES
        )  # a CSV's header
        return not following.position.offset and not following.head.startswith(starts)

    def abandon(self, stamp: FileStamp) -> None:
        self.close()
        self._cutter.rest = b""
        self.update(stamp=stamp, at_end=True, is_finished=True)

    def bytes_left(self) -> int:
        if self.file:
            return self.file.bytes_left(self._offset)
        return (
            0 if self.position.at_end else max(self.position.stamp.size - self.position.offset, 0)
        )

    def close(self) -> None:
        if self.file:
            self.file.close()
        self.file = None

    def _consume(self, data: bytes) -> Chunk | None:
        start, before = self._offset, self._tail
        if start <= len(self.head) < HEAD_BYTES:
            self.head = (self.head[:start] + data[:HEAD_BYTES])[:HEAD_BYTES]
        self._offset, self._tail = start + len(data), (before + data[-TAIL_BYTES:])[-TAIL_BYTES:]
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
    """Return the timestamp that begins a line of eve.json, or nothing for any other line."""
    return found[1] if (found := _EVE_TIME.match(lines, start)) else b""
