"""Keeps track of which file of a log is which, through renaming, copying and compression."""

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
from edge_client.ingest.live.listing import ListedFile, Listing, old_files
from edge_client.ingest.live.log_file import READ_ERRORS, LogFile, short_hash
from edge_client.ingest.live.names import COMPRESSED_SUFFIX, Log
from shared_models.util.logs import DATA_LOSS

_COMPRESSING_SECONDS = 60
"""An unreadable file that changed more recently than this may still be being compressed."""


class FileTracker:
    def __init__(self, log: Log, position: LogPosition) -> None:
        self.cursors = [FileCursor(one) for one in position.places]
        """One cursor for each file, in the order in which the sensor began them."""
        self.entries: dict[FileCursor, ListedFile] = {}
        """Each cursor's file, as the last scan found it."""
        self.since = position.since
        self._log, self._listing = log, Listing(log)
        self._missing: set[FileCursor] = set()
        self._copies: set[FileStamp] = set()
        self._unreadable: set[FileStamp] = set()

    def scan(self) -> list[FileCursor]:
        """Match cursors to the files on disk. Return the unfinished ones whose files are gone."""
        self._match()
        if any(not cursor.position.is_finished for cursor in self._missing):
            self._listing.invalidate()  # it may have been moved while the folder was read
            self._match()
        return [cursor for cursor in self._missing if not cursor.position.is_finished]

    def skip_old_files(self) -> None:
        for entry in old_files(self._listing.entries(0, ()), self._log):
            head = b""
            with suppress(*READ_ERRORS), LogFile(entry.path) as file:
                head = file.read(0, HEAD_BYTES)
            self.cursors.append(
                FileCursor(FilePosition.skipped(short_hash(head), HEAD_BYTES, entry.stamp))
            )
        self.cursors.sort(key=lambda cursor: cursor.position.stamp.modified)

    def forget_old_files(self, count: int) -> None:
        """Keep the latest ``count`` finished files. ``since`` moves past only those forgotten."""
        done = [c for c in self.cursors if c.position.is_finished and not c.file]
        done.sort(key=lambda cursor: cursor.position.stamp.modified)
        now, others = time.time_ns(), [c for c in self.cursors if not c.position.at_end]
        limit = min([now, *(c.position.stamp.modified for c in (*done[-count:], *others))])
        forgotten = set()
        for cursor in done[:-count]:
            if cursor in self.entries:
                if cursor.position.stamp.modified >= limit or self.since > now:
                    continue
                self.since = max(self.since, cursor.position.stamp.modified + 1)
            forgotten.add(cursor)
        self.cursors = [cursor for cursor in self.cursors if cursor not in forgotten]

    def _match(self) -> None:
        """Find each cursor's file, and add a cursor for each new file."""
        for cursor in self.cursors:
            cursor.close_if_truncated()
        inodes = {cursor.position.stamp.inode for cursor in self.cursors}
        entries = self._listing.entries(self.since, inodes)
        open_by_inode = {c.file.status().st_ino: c for c in self.cursors if c.file}
        closed_by_stamp = {c.position.stamp: c for c in self.cursors if not c.file}
        self.entries, unknown = {}, []
        for entry in entries:
            if known := open_by_inode.get(entry.stamp.inode) or closed_by_stamp.get(entry.stamp):
                self._assign(known, entry)
            else:
                unknown.append(entry)
        missing = [c for c in self.cursors if not c.file and c not in self.entries]
        if not self._missing.issuperset(missing):
            self._copies.clear()
        for stamps in (self._copies, self._unreadable):
            stamps.intersection_update(entry.stamp for entry in unknown)
        unknown = [e for e in unknown if e.stamp not in self._copies | self._unreadable]
        # While a file is being compressed, both forms exist and only the plain one is complete.
        for entry in sorted(
            unknown, key=lambda e: (e.stamp.inode not in inodes, _is_compressed(e))
        ):
            if missing and (found := self.open(entry, missing)):
                missing.remove(found)
                unknown.remove(entry)
        self._missing = set(missing)
        self._add_cursors(unknown)

    def _assign(self, cursor: FileCursor, entry: ListedFile) -> None:
        self.entries[cursor] = entry
        if cursor.position.thread != entry.name.thread:
            cursor.update(thread=entry.name.thread)

    def open(self, entry: ListedFile, cursors: list[FileCursor]) -> FileCursor | None:
        """Open the file for whichever of these cursors it belongs to, and return that cursor."""
        with suppress(*READ_ERRORS), ExitStack() as unless_found:
            file = unless_found.enter_context(LogFile(entry.path))
            head = file.read(0, HEAD_BYTES)
            for cursor in sorted(cursors, key=lambda cursor: -cursor.position.offset):
                if cursor.try_attach(file, head, entry.name):
                    unless_found.pop_all()
                    self._assign(cursor, entry)
                    return cursor
        return None

    def _add_cursors(self, entries: list[ListedFile]) -> None:
        added: dict[ListedFile, FileCursor] = {}
        for entry in sorted(entries, key=_originals_first):
            if not (head := self._head_of(entry)):
                continue
            is_original = not entry.name.is_rotated and not entry.name.date
            # Different files can begin with a hole of zeros, so that does not make one a copy.
            if not is_original and head[0] and any(h.startswith(head) for h in self._heads(added)):
                self._copies.add(entry.stamp)
            else:
                added[entry] = FileCursor.of(head, entry.stamp)
                self._assign(added[entry], entry)
        self.cursors += [added[entry] for entry in entries if entry in added]

    def _heads(self, added: dict[ListedFile, FileCursor]) -> Iterator[bytes]:
        for cursor in (*self.cursors, *added.values()):
            if cursor.file and not cursor.file.is_compressed:
                yield cursor.file.read(0, HEAD_BYTES)
            elif entry := self.entries.get(cursor):
                cursor.head = cursor.head or self._head_of(entry)
                yield cursor.head

    def _head_of(self, entry: ListedFile) -> bytes:
        try:
            with LogFile(entry.path) as file:
                return file.read(0, HEAD_BYTES)
        except FileNotFoundError:
            return b""
        except READ_ERRORS as error:
            if not entry.name.is_rotated:
                raise
            if abs(time.time() - entry.stamp.modified / 1e9) > _COMPRESSING_SECONDS:
                self._unreadable.add(entry.stamp)
                cause = getattr(error, "strerror", None) or error
                DATA_LOSS.warning("lost any unread lines of %s: %s", entry.path, cause)
            return b""


def _originals_first(entry: ListedFile) -> tuple[bool, ...]:
    return entry.name.is_rotated, bool(entry.name.date), _is_compressed(entry)


def _is_compressed(entry: ListedFile) -> bool:
    return bool(COMPRESSED_SUFFIX.search(entry.path.name))
