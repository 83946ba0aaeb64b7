"""Tells which file of a log is which, whatever has become of their names."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from edge_client.ingest.live.cursor import (
    HEAD_BYTES,
    FileCursor,
    FilePosition,
    FileStamp,
    LogPosition,
)
from edge_client.ingest.live.listing import Entry, Listing, history_in
from edge_client.ingest.live.log_file import UNREADABLE, LogFile, short_hash
from edge_client.ingest.live.names import PACKED, Log
from shared_models.util.logs import DATA_LOSS

_PACKING_SECONDS = 60
"""An unreadable file that changed less long ago may still be being packed."""


class FileTracker:
    def __init__(self, log: Log, position: LogPosition) -> None:
        self.readings = [FileCursor(place) for place in position.places]
        """In the order that the sensor began them."""
        self.entries: dict[FileCursor, Entry] = {}
        """Where the last look found them."""
        self.since = position.since
        self._log, self._listing = log, Listing(log)
        self._missing: set[FileCursor] = set()
        self._copies: set[FileStamp] = set()
        self._unreadable: set[FileStamp] = set()

    def look(self) -> list[FileCursor]:
        """Gives the unfinished readings whose files are gone."""
        self._match()
        if any(not reading.place.is_finished for reading in self._missing):
            self._listing.forget()  # it may have been moved while the folder was read
            self._match()
        return [reading for reading in self._missing if not reading.place.is_finished]

    def skip_history(self) -> None:
        for entry in history_in(self._listing.entries(0, ()), self._log):
            head = b""
            with suppress(*UNREADABLE), LogFile(entry.path) as file:
                head = file.read(0, HEAD_BYTES)
            self.readings.append(
                FileCursor(FilePosition.skipped(short_hash(head), HEAD_BYTES, entry.stamp))
            )
        self.readings.sort(key=lambda reading: reading.place.stamp.modified)

    def forget_all_but(self, count: int) -> None:
        """Of the finished files. ``since`` moves past those that are forgotten, and no other."""
        done = [r for r in self.readings if r.place.is_finished and not r.file]
        done.sort(key=lambda reading: reading.place.stamp.modified)
        now, others = time.time_ns(), [r for r in self.readings if not r.place.at_end]
        limit = min([now, *(r.place.stamp.modified for r in (*done[-count:], *others))])
        forgotten = set()
        for reading in done[:-count]:
            if reading in self.entries:
                if reading.place.stamp.modified >= limit or self.since > now:
                    continue
                self.since = max(self.since, reading.place.stamp.modified + 1)
            forgotten.add(reading)
        self.readings = [reading for reading in self.readings if reading not in forgotten]

    def _match(self) -> None:
        """Finds each reading's file, and begins a reading for each file that is new."""
        for reading in self.readings:
            reading.close_if_truncated()
        inodes = {reading.place.stamp.inode for reading in self.readings}
        entries = self._listing.entries(self.since, inodes)
        held = {r.file.status().st_ino: r for r in self.readings if r.file}
        closed = {r.place.stamp: r for r in self.readings if not r.file}
        self.entries, unknown = {}, []
        for entry in entries:
            if known := held.get(entry.stamp.inode) or closed.get(entry.stamp):
                self._settle(known, entry)
            else:
                unknown.append(entry)
        missing = [r for r in self.readings if not r.file and r not in self.entries]
        if not self._missing.issuperset(missing):
            self._copies.clear()
        for stamps in (self._copies, self._unreadable):
            stamps.intersection_update(entry.stamp for entry in unknown)
        unknown = [e for e in unknown if e.stamp not in self._copies | self._unreadable]
        # While a file is being packed both forms exist, and only the plain one is whole.
        for entry in sorted(unknown, key=lambda e: (e.stamp.inode not in inodes, _is_packed(e))):
            if missing and (found := self.open(entry, missing)):
                missing.remove(found)
                unknown.remove(entry)
        self._missing = set(missing)
        self._begin(unknown)

    def _settle(self, reading: FileCursor, entry: Entry) -> None:
        self.entries[reading] = entry
        if reading.place.thread != entry.name.thread:
            reading.update(thread=entry.name.thread)

    def open(self, entry: Entry, readings: list[FileCursor]) -> FileCursor | None:
        """For the one of these readings whose file it is."""
        with suppress(*UNREADABLE), ExitStack() as unless_found:
            file = unless_found.enter_context(LogFile(entry.path))
            head = file.read(0, HEAD_BYTES)
            for reading in sorted(readings, key=lambda reading: -reading.place.offset):
                if reading.take_up(file, head, entry.name):
                    unless_found.pop_all()
                    self._settle(reading, entry)
                    return reading
        return None

    def _begin(self, entries: list[Entry]) -> None:
        begun: dict[Entry, FileCursor] = {}
        for entry in sorted(entries, key=_originals_first):
            if not (head := self._head_of(entry)):
                continue
            is_original = not entry.name.is_rotated and not entry.name.date
            # Holes of zeros begin many files alike.
            if not is_original and head[0] and any(h.startswith(head) for h in self._heads(begun)):
                self._copies.add(entry.stamp)
            else:
                begun[entry] = FileCursor.of(head, entry.stamp)
                self._settle(begun[entry], entry)
        self.readings += [begun[entry] for entry in entries if entry in begun]

    def _heads(self, begun: dict[Entry, FileCursor]) -> Iterator[bytes]:
        for reading in (*self.readings, *begun.values()):
            if reading.file and not reading.file.is_packed:
                yield reading.file.read(0, HEAD_BYTES)
            elif entry := self.entries.get(reading):
                reading.head = reading.head or self._head_of(entry)
                yield reading.head

    def _head_of(self, entry: Entry) -> bytes:
        try:
            with LogFile(entry.path) as file:
                return file.read(0, HEAD_BYTES)
        except FileNotFoundError:
            return b""
        except UNREADABLE as error:
            if not entry.name.is_rotated:
                raise
            if abs(time.time() - entry.stamp.modified / 1e9) > _PACKING_SECONDS:
                self._unreadable.add(entry.stamp)
                cause = getattr(error, "strerror", None) or error
                DATA_LOSS.warning("lost any unread lines of %s: %s", entry.path, cause)
            return b""


def _originals_first(entry: Entry) -> tuple[bool, ...]:
    return entry.name.is_rotated, bool(entry.name.date), _is_packed(entry)


def _is_packed(entry: Entry) -> bool:
    return bool(PACKED.search(entry.path.name))
