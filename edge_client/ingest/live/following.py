"""Follows a log through rotation, truncation and restarts, returning each line once."""

import time
from contextlib import suppress

from edge_client.ingest.live.chunks import CHUNK_BYTES, Chunk
from edge_client.ingest.live.cursor import FILE_START_PREFIXES, FileCursor, LogPosition
from edge_client.ingest.live.file_tracker import FileTracker
from edge_client.ingest.live.log_file import READ_ERRORS
from edge_client.ingest.live.names import Log
from shared_models.util.logs import DATA_LOSS

_FILES_REMEMBERED = 32
_LINGER_SECONDS = 300
"""How long a rotated file stays open. A writer may still append to it, even once it is deleted."""


class Follower:
    def __init__(self, log: Log, position: LogPosition | None = None) -> None:
        """Without a ``position``, start at the top of the log and ignore rotated files."""
        self._log, self._tracker = log, FileTracker(log, position or LogPosition())
        self._carried = dict(position.carried) if position else {}
        self._lingering: dict[str, tuple[FileCursor, float]] = {}
        if position is None:
            self._tracker.skip_old_files()
            with suppress(OSError):  # the first read will report it
                self._scan()
                self._release_old_files()

    @property
    def position(self) -> LogPosition:
        """The position after the last chunk that was returned."""
        positions = (cursor.position for cursor in self._tracker.cursors)
        begun = tuple(one for one in positions if one.offset or one.is_finished)
        return LogPosition(places=begun, since=self._tracker.since, carried=dict(self._carried))

    @property
    def threads(self) -> int:
        """The number of the sensor's threads that write the log."""
        return len({cursor.position.thread for cursor in self._tracker.entries})

    def read(self, size: int = CHUNK_BYTES) -> Chunk | None:
        """Return the next lines, or None if there is no whole new line yet."""
        self._scan()
        exhausted: set[FileCursor] = set()
        while cursor := self._next_cursor(exhausted):
            if chunk := self._read(cursor, size):
                return chunk
            if not cursor.file and not cursor.position.is_finished:
                return None  # it was truncated or moved just now, and the next scan finds it
            exhausted.add(cursor)
        self._release_old_files()
        return None

    def backlog(self) -> int:
        """Return the number of bytes that remain to be read."""
        return sum(
            c.bytes_left() for c in self._tracker.cursors if c.file or c in self._tracker.entries
        )

    def close(self) -> None:
        for cursor in self._tracker.cursors:
            cursor.close()

    def _next_cursor(self, exhausted: set[FileCursor]) -> FileCursor | None:
        """Take each thread's oldest unread file, and choose the one furthest behind in time."""
        oldest: dict[str, FileCursor] = {}
        for cursor in self._tracker.cursors:
            position = cursor.position
            is_due = cursor.file or (cursor in self._tracker.entries and not position.is_finished)
            if is_due and cursor not in exhausted:
                oldest.setdefault(position.thread, cursor)
        return min(oldest.values(), key=lambda cursor: cursor.time, default=None)

    def _read(self, cursor: FileCursor, size: int) -> Chunk | None:
        entry, thread = self._tracker.entries.get(cursor), cursor.position.thread
        if not cursor.file and not (entry and self._tracker.open(entry, [cursor])):
            cursor.invalidate_stamp()
            return None
        try:
            chunk = cursor.read(size)
        except READ_ERRORS as error:
            if not (entry and cursor.file and cursor.file.is_compressed):
                raise
            DATA_LOSS.warning(
                "lost the rest of %s after line %d: %s", entry.path, cursor.position.line - 1, error
            )
            cursor.abandon(entry.stamp)
            return None
        if chunk is None:
            return self._finish(cursor) if cursor.file else None
        carried = self._carried.pop(thread, "") if chunk.first_line == 1 else ""
        if carried and not chunk.lines.startswith(FILE_START_PREFIXES):
            return chunk._replace(lines=carried.encode("latin-1") + chunk.lines)
        return chunk

    def _finish(self, cursor: FileCursor) -> Chunk | None:
        """At a file's end, finish it if the sensor has moved on. An empty new file is no proof."""
        assert cursor.file is not None
        if cursor.position.is_finished:
            if cursor not in (lingering for lingering, _ in self._lingering.values()):
                cursor.close()
            return None
        successor, thread = self._successor(cursor), cursor.position.thread
        if not (successor or cursor.file.is_compressed or not cursor.file.status().st_nlink):
            return None
        last = cursor.finish()
        if cursor.file.is_compressed:
            cursor.close()
        else:
            self._lingering[thread] = cursor, time.monotonic() + _LINGER_SECONDS
        # A truncation may cut a line in two, and its other half then begins the next file.
        if last and successor and cursor.continues_in(successor):
            self._carried[thread] = last.lines[:-1].decode("latin-1")
            return None
        return last

    def _successor(self, cursor: FileCursor) -> FileCursor | None:
        """Return the file that the same thread began after this one, if there is one."""
        entry, earliest = self._tracker.entries.get(cursor), 0
        if entry and not entry.name.is_rotated:
            if not entry.name.date:
                return None
            earliest = entry.stamp.modified
        for later in self._tracker.cursors[self._tracker.cursors.index(cursor) + 1 :]:
            is_ours = (
                later.position.thread == cursor.position.thread and later in self._tracker.entries
            )
            if is_ours and self._tracker.entries[later].stamp.modified >= earliest:
                return later
        return None

    def _scan(self) -> None:
        for cursor in self._tracker.scan():
            position = cursor.position
            # Do not warn about the fully read file of a thread that has long been idle.
            if not (position.at_end and position.stamp.modified < self._tracker.since):
                DATA_LOSS.warning(
                    "lost any lines after line %d of a file of %s, which was deleted or truncated;"
                    " make log rotation keep old files beside the log, and for longer",
                    position.line - 1,
                    self._log,
                )
            if rest := cursor.rest:
                self._carried[position.thread] = rest.decode("latin-1")
            cursor.abandon(position.stamp)

    def _release_old_files(self) -> None:
        """Keep the number of open files and the size of the position bounded."""
        for thread, (_, until) in list(self._lingering.items()):
            if time.monotonic() > until:
                del self._lingering[thread]
        self._tracker.forget_old_files(_FILES_REMEMBERED + 2 * self.threads)
