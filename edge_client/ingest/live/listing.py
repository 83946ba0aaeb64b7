"""Lists a log's current files, without reading a large folder on every scan."""

import time
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from edge_client.ingest.live.cursor import FileStamp
from edge_client.ingest.live.names import Log, NameParts

CLOCK_SLACK = 2 * 10**9
"""The margin for coarse file times. All file times here are in nanoseconds."""
_RELIST_SECONDS = 10
_HOUR = 3600 * 10**9


class ListedFile(NamedTuple):
    path: Path
    name: NameParts
    stamp: FileStamp


class Listing:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._files: list[tuple[Path, NameParts]] = []
        self._folder_time: int | None = None
        self._listed_at = 0.0

    def invalidate(self) -> None:
        self._folder_time = None

    def entries(self, since: int, inodes: Container[int]) -> list[ListedFile]:
        """List the files modified ``since`` that time or with these inodes, rotated ones first."""
        now, folder_time = time.time_ns(), None
        with suppress(OSError):
            folder_time = self._log.path.parent.stat().st_mtime_ns
        is_stale = time.monotonic() - self._listed_at > _RELIST_SECONDS
        if is_stale or folder_time is None or folder_time != self._folder_time:
            self._files, self._listed_at = list(self._log.files(since)), time.monotonic()
            # A folder that has just changed may change again and keep its time.
            is_settled = folder_time is not None and abs(now - folder_time) > CLOCK_SLACK
            self._folder_time = folder_time if is_settled else None
        found: dict[int, ListedFile] = {}
        for path, name in self._files:
            with suppress(OSError):
                stamp = FileStamp.of(path.stat())
                # The second condition covers a system clock that was set far back.
                is_new = stamp.modified >= since or now - _HOUR < stamp.modified <= now < since
                if path == self._log.path:  # it may be a link to a dated file
                    found.setdefault(stamp.inode, ListedFile(path, name, stamp))
                elif is_new or stamp.inode in inodes:
                    found[stamp.inode] = ListedFile(path, name, stamp)
        self._files = [file for file in self._files if file[0] == self._log.path]
        self._files += [(e.path, e.name) for e in found.values() if e.path != self._log.path]
        return sorted(
            (entry for entry in found.values() if entry.stamp.size),
            key=lambda entry: (not entry.name.is_rotated, entry.stamp.modified, entry.path),
        )


def old_files(entries: list[ListedFile], log: Log) -> list[ListedFile]:
    """Return the files that a first start skips: rotated ones, and those of earlier dates."""
    dated = [entry for entry in entries if entry.name.date and not entry.name.is_rotated]
    earlier = []
    if log.first_date:
        named = [entry.stamp.modified for entry in dated if entry.name.date == log.first_date]
        earlier = [
            entry
            for entry in dated
            if entry.name.date != log.first_date
            and (entry.stamp.modified < min(named) if named else entry.name.date < log.first_date)
        ]
    else:
        with suppress(OSError):  # beside a log without a date, dated files are rotated ones
            status = log.path.stat()
            earlier = [
                entry
                for entry in dated
                if entry.stamp.modified <= status.st_mtime_ns and entry.stamp.inode != status.st_ino
            ]
    return [entry for entry in entries if entry.name.is_rotated] + earlier
