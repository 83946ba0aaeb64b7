"""Stores a follower's position in a log, so that it can resume after a restart."""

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
from edge_client.ingest.live.names import Log, base_path
from shared_models.config.settings import Section
from shared_models.util.atomic import folder_lock, write_atomically
from shared_models.util.errors import InputError
from shared_models.util.logs import DATA_LOSS
from shared_models.util.versioned_json import parse_stored

_LATEST, _PREVIOUS = ".bookmark.json", ".bookmark.previous.json"
_CHECKSUM_KEY = b',"check":"'
_V1_HEAD_BYTES = 1024

_log = logging.getLogger(__name__)


class Bookmark(Section):
    """A position in a log, with the state that must be saved atomically with it."""

    format_version: int = 2
    position: LogPosition
    header: str
    """The log's header, in Latin-1. It is kept because truncation removes it from the file."""
    owed: tuple[dict[str, Any], ...] = ()
    """The alert summaries that a detector has yet to send, and that a crash must not lose."""
    stored: tuple[int, int] = (0, 0)
    """For a store of recent flows, the number and size of its last segment."""
    checksums: dict[str, int] = {}
    """The checksum of each of that store's segments."""
    reads_again: bool = False
    """Whether that store may already have some of the lines after ``position``."""

    @classmethod
    def at(cls, position: LogPosition, header: bytes) -> Self:
        return cls(position=position, header=header.decode("latin-1"))

    @property
    def header_bytes(self) -> bytes:
        return self.header.encode("latin-1")


class _PositionV1(Section):
    """Format 1's position: an offset in one file, and the hashes of the finished files."""

    offset: int
    line: int
    head: str
    tail: str
    carried: str
    modified: int
    finished: tuple[str, ...]

    def upgrade(self) -> LogPosition:
        stamp = FileStamp(0, 0, self.modified)
        places = [FilePosition.skipped(head, _V1_HEAD_BYTES, stamp) for head in self.finished]
        if self.offset:
            known = self.model_dump(include={"offset", "line", "head", "tail"})
            size = min(self.offset, _V1_HEAD_BYTES)
            places.append(FilePosition(**known, head_bytes=size, stamp=stamp))
        carried = {"": self.carried} if self.carried else {}
        return LogPosition(places=tuple(places), since=self.modified - CLOCK_SLACK, carried=carried)


class _AnyVersion(BaseModel, extra="allow"):
    format_version: int
    position: Any = None


class BookmarkFile:
    """Reads and writes one log's bookmark. The previous one is kept in case of damage."""

    def __init__(self, folder: Path, log: Log) -> None:
        self.folder, self._log = folder, log
        self._written: Bookmark | None = None
        self._is_failing = False
        self.was_damaged = False
        """Whether the last read fell back to the previous bookmark, or to the log's start."""

    def read(self) -> Bookmark | None:
        latest, previous = self.folder / _LATEST, self.folder / _PREVIOUS
        self._written = found = _read_bookmark(latest)
        self.was_damaged = found is None and (latest.exists() or previous.exists())
        if not self.was_damaged:
            return found
        if found := _read_bookmark(previous):
            outcome = "resumes from the previous one, and reads the lines since then again"
        else:
            found = Bookmark.at(LogPosition(), b"")
            outcome = "reads all its files again; any summaries of alerts that it held are lost"
        DATA_LOSS.warning("the bookmark of %s was damaged: it %s", self._log, outcome)
        return found

    def write(self, bookmark: Bookmark) -> bool:
        """Return False if writing failed. An unchanged bookmark is skipped, to spare SD cards."""
        if bookmark == self._written:
            return True
        latest, previous = self.folder / _LATEST, self.folder / _PREVIOUS
        text = _with_checksum(bookmark.model_dump_json().encode()[:-1])
        try:
            if self._written is None:
                write_atomically(latest, text, private=True)
                write_atomically(previous, text, private=True)
            else:
                with suppress(OSError):  # not every file system has hard links
                    previous.unlink(missing_ok=True)
                    os.link(latest, previous)
                write_atomically(latest, text, private=True)
            self._written, self._is_failing = bookmark, False
        except OSError as error:
            if not self._is_failing:
                _log.warning("cannot save the bookmark in %s: %s", self.folder, error.strerror)
            self._is_failing = True
        return not self._is_failing


def bookmark_folder(root: Path, log: Log, purpose: str) -> Path:
    return root / _folder_name(log.path, purpose)


@contextmanager
def bookmark_file(root: Path, log: Log, purpose: str = "") -> Iterator[BookmarkFile]:
    """Open the log's bookmark in its own folder under ``root``, locked against other processes."""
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
            if is_of_a_file and base_path(path) == log.path:
                _merge_v1_folder(earlier, file, log)
        yield file


def _merge_v1_folder(earlier: Path, file: BookmarkFile, log: Log) -> None:
    """Merge in and delete a folder of format 1, which had one for each dated or numbered file."""
    with folder_lock(earlier) as is_ours:
        if not is_ours:
            raise InputError(f"another process already follows {log}, from {earlier}")
        if old := BookmarkFile(earlier, log).read():
            current = file.read() or Bookmark.at(old.position, old.header_bytes)
            numbers = [int(path.stem) for path in file.folder.glob("[0-9]*.log")]
            number, size = max(numbers, default=0), 0
            for segment in sorted(earlier.glob("[0-9]*.log")):
                if int(segment.stem) <= old.stored[0]:
                    if int(segment.stem) == old.stored[0]:
                        os.truncate(segment, min(old.stored[1], segment.stat().st_size))
                    number, size = number + 1, segment.stat().st_size
                    segment.rename(file.folder / f"{number:09}.log")
            places = tuple(dict.fromkeys((*current.position.places, *old.position.places)))
            since = min(current.position.since, old.position.since)
            changes = {
                "position": current.position.model_copy(update={"places": places, "since": since}),
                "owed": (*current.owed, *old.owed),
                "stored": (number, size) if size else current.stored,
            }
            file.write(current.model_copy(update=changes))
        for path in earlier.iterdir():
            path.unlink()
        earlier.rmdir()


def _folder_name(log: Path, purpose: str) -> str:
    return f"{log.name}-{short_hash(f'{log} {purpose}'.encode(errors='replace'))}"


def _with_checksum(unclosed: bytes) -> bytes:
    """Close a JSON object with a checksum. A corrupt digit would still parse, and skip lines."""
    return unclosed + _CHECKSUM_KEY + short_hash(unclosed).encode() + b'"}'


def _read_bookmark(path: Path) -> Bookmark | None:
    """Return None if the file is missing or damaged. One from a newer fedids is refused."""
    try:
        text = path.read_bytes()
        found = _AnyVersion.model_validate_json(text)
        if found.format_version == 1:
            position = _PositionV1.model_validate(found.position).upgrade()
            fields = found.model_dump(exclude={"format_version"}) | {"position": position}
            return Bookmark.model_validate(fields)
        if found.format_version > Bookmark.model_fields["format_version"].default:
            return parse_stored(Bookmark, text, path)
        unclosed = text.rpartition(_CHECKSUM_KEY)[0]
        return (
            Bookmark.model_validate_json(unclosed + b"}")
            if text == _with_checksum(unclosed)
            else None
        )
    except (FileNotFoundError, ValidationError):
        return None
