"""A follower's place in a log, on disk."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from edge_client.ingest.live.cursor import FilePosition, FileStamp, LogPosition
from edge_client.ingest.live.listing import CLOCK_SLACK
from edge_client.ingest.live.log_file import short_hash
from edge_client.ingest.live.names import Log, plain_path
from shared_models.config.settings import Section
from shared_models.util.atomic import folder_lock, write_atomically
from shared_models.util.errors import InputError
from shared_models.util.logs import DATA_LOSS
from shared_models.util.versioned_json import parse_stored

_LATEST, _PREVIOUS = ".bookmark.json", ".bookmark.previous.json"
_CHECK = b',"check":"'
_FIRST_HEAD_BYTES = 1024

_log = logging.getLogger(__name__)


class Bookmark(Section):
    format_version: int = 2
    position: LogPosition
    header: str
    """Of the log, which may have lost it to a truncation. One character is one byte."""
    owed: tuple[dict[str, Any], ...] = ()
    """A detector's summaries of alerts, which a crash must not lose."""
    stored: tuple[int, int] = (0, 0)
    """The number and size of a store's last segment."""
    checksums: dict[str, int] = {}
    """Of a store's segments."""
    reads_again: bool = False
    """Whether a store may already have some of the lines after the ``position``."""

    @classmethod
    def at(cls, position: LogPosition, header: bytes) -> Self:
        return cls(position=position, header=header.decode("latin-1"))

    @property
    def header_bytes(self) -> bytes:
        return self.header.encode("latin-1")


class _FirstPosition(Section):
    """Format 1 had a place in one file, and the marks of those that were read to their end."""

    offset: int
    line: int
    head: str
    tail: str
    carried: str
    modified: int
    finished: tuple[str, ...]

    def upgraded(self) -> LogPosition:
        stamp = FileStamp(0, 0, self.modified)
        places = [FilePosition.skipped(head, _FIRST_HEAD_BYTES, stamp) for head in self.finished]
        if self.offset:
            known = self.model_dump(include={"offset", "line", "head", "tail"})
            size = min(self.offset, _FIRST_HEAD_BYTES)
            places.append(FilePosition(**known, head_bytes=size, stamp=stamp))
        carried = {"": self.carried} if self.carried else {}
        return LogPosition(places=tuple(places), since=self.modified - CLOCK_SLACK, carried=carried)


class _AnyBookmark(BaseModel, extra="allow"):
    format_version: int
    position: Any = None


class BookmarkFile:
    """It keeps the previous bookmark too, to fall back on."""

    def __init__(self, folder: Path, log: Log) -> None:
        self.folder, self._log = folder, log
        self._written: Bookmark | None = None
        self._is_failing = False
        self.was_damaged = False
        """Whether the last read gave an older bookmark, or one from before all lines."""

    def read(self) -> Bookmark | None:
        latest, previous = self.folder / _LATEST, self.folder / _PREVIOUS
        self._written = found = _read(latest)
        self.was_damaged = found is None and (latest.exists() or previous.exists())
        if not self.was_damaged:
            return found
        if found := _read(previous):
            outcome = "goes on from the one before, and reads the lines since then again"
        else:
            found = Bookmark.at(LogPosition(), b"")
            outcome = "reads all its files again; any summaries of alerts that it held are lost"
        DATA_LOSS.warning("the bookmark of %s was damaged: it %s", self._log, outcome)
        return found

    def write(self, bookmark: Bookmark) -> bool:
        """False if it failed. It is written only if it has moved, to spare an SD card."""
        if bookmark == self._written:
            return True
        latest, previous = self.folder / _LATEST, self.folder / _PREVIOUS
        text = _checked(bookmark.model_dump_json().encode()[:-1])
        try:
            if self._written is None:
                write_atomically(latest, text, private=True)
                write_atomically(previous, text, private=True)
            else:
                with suppress(OSError):  # not every file system has links
                    previous.unlink(missing_ok=True)
                    os.link(latest, previous)
                write_atomically(latest, text, private=True)
            self._written, self._is_failing = bookmark, False
        except OSError as error:
            if not self._is_failing:
                _log.warning("cannot keep its place in %s: %s", self.folder, error.strerror)
            self._is_failing = True
        return not self._is_failing


def bookmark_folder(root: Path, log: Log, purpose: str) -> Path:
    return root / _folder_name(log.path, purpose)


@contextmanager
def bookmark_file(root: Path, log: Log, purpose: str = "") -> Iterator[BookmarkFile]:
    """In a folder of its own under ``root``, which one process holds at a time."""
    folder = bookmark_folder(root, log, purpose)
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    with folder_lock(folder) as is_ours:
        if not is_ours:
            raise InputError(f"another process already follows {log}, from {folder}")
        file = BookmarkFile(folder, log)
        for earlier in sorted(root.iterdir()):
            path = log.path.parent / earlier.name.rpartition("-")[0]
            is_of_a_file = earlier != folder and earlier.name == _folder_name(path, purpose)
            if is_of_a_file and plain_path(path) == log.path:
                _take_over(earlier, file, log)
        yield file


def _take_over(earlier: Path, file: BookmarkFile, log: Log) -> None:
    """Format 1 had a folder for each dated or numbered file that was named."""
    with folder_lock(earlier) as is_ours:
        if not is_ours:
            raise InputError(f"another process already follows {log}, from {earlier}")
        if theirs := BookmarkFile(earlier, log).read():
            ours = file.read() or Bookmark.at(theirs.position, theirs.header_bytes)
            numbers = [int(path.stem) for path in file.folder.glob("[0-9]*.log")]
            number, size = max(numbers, default=0), 0
            for segment in sorted(earlier.glob("[0-9]*.log")):
                if int(segment.stem) <= theirs.stored[0]:
                    if int(segment.stem) == theirs.stored[0]:
                        os.truncate(segment, min(theirs.stored[1], segment.stat().st_size))
                    number, size = number + 1, segment.stat().st_size
                    segment.rename(file.folder / f"{number:09}.log")
            places = tuple(dict.fromkeys((*ours.position.places, *theirs.position.places)))
            since = min(ours.position.since, theirs.position.since)
            changes = {
                "position": ours.position.model_copy(update={"places": places, "since": since}),
                "owed": (*ours.owed, *theirs.owed),
                "stored": (number, size) if size else ours.stored,
            }
            file.write(ours.model_copy(update=changes))
        for path in earlier.iterdir():
            path.unlink()
        earlier.rmdir()


def _folder_name(log: Path, purpose: str) -> str:
    return f"{log.name}-{short_hash(f'{log} {purpose}'.encode(errors='replace'))}"


def _checked(unclosed: bytes) -> bytes:
    """A changed digit would still parse, and could skip lines."""
    return unclosed + _CHECK + short_hash(unclosed).encode() + b'"}'


def _read(path: Path) -> Bookmark | None:
    """None if it is missing or damaged. One from a newer fedids is refused."""
    try:
        text = path.read_bytes()
        found = _AnyBookmark.model_validate_json(text)
        if found.format_version == 1:
            position = _FirstPosition.model_validate(found.position).upgraded()
            fields = found.model_dump(exclude={"format_version"}) | {"position": position}
            return Bookmark.model_validate(fields)
        if found.format_version > Bookmark.model_fields["format_version"].default:
            return parse_stored(Bookmark, text, path)
        unclosed = text.rpartition(_CHECK)[0]
        return Bookmark.model_validate_json(unclosed + b"}") if text == _checked(unclosed) else None
    except (FileNotFoundError, ValidationError):
        return None
