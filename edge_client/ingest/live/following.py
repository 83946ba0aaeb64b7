"""Follows a log through rotation, truncation and our own restarts, giving each line once."""

import time
from contextlib import suppress

from edge_client.ingest.live.chunks import CHUNK_BYTES, Chunk
from edge_client.ingest.live.cursor import STARTS_A_FILE, FileCursor, LogPosition
from edge_client.ingest.live.file_tracker import FileTracker
from edge_client.ingest.live.log_file import UNREADABLE
from edge_client.ingest.live.names import Log
from shared_models.util.logs import DATA_LOSS

_FILES_REMEMBERED = 32
_LINGER_SECONDS = 300
"""How long a rotated file stays open: a writer may go on with it even after it is deleted."""


class Follower:
    def __init__(self, log: Log, position: LogPosition | None = None) -> None:
        """Without a ``position`` it starts at the top of the log, and leaves rotated files be."""
        self._log, self._finder = log, FileTracker(log, position or LogPosition())
        self._carried = dict(position.carried) if position else {}
        self._lingering: dict[str, tuple[FileCursor, float]] = {}
        if position is None:
            self._finder.skip_history()
            with suppress(OSError):  # the first read will tell of it
                self._look()
                self._tidy()

    @property
    def position(self) -> LogPosition:
        """After the last chunk given."""
        places = (reading.place for reading in self._finder.readings)
        begun = tuple(place for place in places if place.offset or place.is_finished)
        return LogPosition(places=begun, since=self._finder.since, carried=dict(self._carried))

    @property
    def threads(self) -> int:
        """How many of the sensor's threads write the log."""
        return len({reading.place.thread for reading in self._finder.entries})

    def read(self, size: int = CHUNK_BYTES) -> Chunk | None:
        """None when there is no whole new line for now."""
        self._look()
        read_out: set[FileCursor] = set()
        while reading := self._next(read_out):
            if chunk := self._read(reading, size):
                return chunk
            if not reading.file and not reading.place.is_finished:
                return None  # it was truncated or moved just now, and the next look finds it
            read_out.add(reading)
        self._tidy()
        return None

    def backlog(self) -> int:
        """Bytes yet to read."""
        return sum(
            r.bytes_left() for r in self._finder.readings if r.file or r in self._finder.entries
        )

    def close(self) -> None:
        for reading in self._finder.readings:
            reading.close()

    def _next(self, read_out: set[FileCursor]) -> FileCursor | None:
        """Each thread's oldest file that has news, and of those the one furthest behind."""
        firsts: dict[str, FileCursor] = {}
        for reading in self._finder.readings:
            place = reading.place
            is_due = reading.file or (reading in self._finder.entries and not place.is_finished)
            if is_due and reading not in read_out:
                firsts.setdefault(place.thread, reading)
        return min(firsts.values(), key=lambda reading: reading.time, default=None)

    def _read(self, reading: FileCursor, size: int) -> Chunk | None:
        entry, thread = self._finder.entries.get(reading), reading.place.thread
        if not reading.file and not (entry and self._finder.open(entry, [reading])):
            reading.lose_track()
            return None
        try:
            chunk = reading.read(size)
        except UNREADABLE as error:
            if not (entry and reading.file and reading.file.is_packed):
                raise
            DATA_LOSS.warning(
                "lost the rest of %s after line %d: %s", entry.path, reading.place.line - 1, error
            )
            reading.give_up(entry.stamp)
            return None
        if chunk is None:
            return self._finish(reading) if reading.file else None
        carried = self._carried.pop(thread, "") if chunk.first_line == 1 else ""
        if carried and not chunk.lines.startswith(STARTS_A_FILE):
            return chunk._replace(lines=carried.encode("latin-1") + chunk.lines)
        return chunk

    def _finish(self, reading: FileCursor) -> Chunk | None:
        """At a file's end, if the sensor has gone on. An empty new file is no proof of that."""
        assert reading.file is not None
        if reading.place.is_finished:
            if reading not in (lingering for lingering, _ in self._lingering.values()):
                reading.close()
            return None
        following, thread = self._following(reading), reading.place.thread
        if not (following or reading.file.is_packed or not reading.file.status().st_nlink):
            return None
        last = reading.finish()
        if reading.file.is_packed:
            reading.close()
        else:
            self._lingering[thread] = reading, time.monotonic() + _LINGER_SECONDS
        # A truncation may cut a line in two, and its other half then begins the next file.
        if last and following and reading.goes_on_in(following):
            self._carried[thread] = last.lines[:-1].decode("latin-1")
            return None
        return last

    def _following(self, reading: FileCursor) -> FileCursor | None:
        entry, earliest = self._finder.entries.get(reading), 0
        if entry and not entry.name.is_rotated:
            if not entry.name.date:
                return None
            earliest = entry.stamp.modified
        for later in self._finder.readings[self._finder.readings.index(reading) + 1 :]:
            is_ours = later.place.thread == reading.place.thread and later in self._finder.entries
            if is_ours and self._finder.entries[later].stamp.modified >= earliest:
                return later
        return None

    def _look(self) -> None:
        for reading in self._finder.look():
            place = reading.place
            # A thread that has long been silent is not missed.
            if not (place.at_end and place.stamp.modified < self._finder.since):
                DATA_LOSS.warning(
                    "lost any lines after line %d of a file of %s, which was deleted or truncated;"
                    " let rotation keep its old files beside the log, and for longer",
                    place.line - 1,
                    self._log,
                )
            if rest := reading.rest:
                self._carried[place.thread] = rest.decode("latin-1")
            reading.give_up(place.stamp)

    def _tidy(self) -> None:
        """So that neither descriptors nor the position grow."""
        for thread, (_, until) in list(self._lingering.items()):
            if time.monotonic() > until:
                del self._lingering[thread]
        self._finder.forget_all_but(_FILES_REMEMBERED + 2 * self.threads)
