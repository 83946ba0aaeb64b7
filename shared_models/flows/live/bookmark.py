"""A follower's place in a log, on disk."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from shared_models.atomic import folder_lock, write_atomically
from shared_models.errors import InputError
from shared_models.flows.live.following import Position
from shared_models.flows.live.names import Log
from shared_models.flows.live.rotation import mark
from shared_models.settings import Section
from shared_models.stored import parse_stored

_log = logging.getLogger(__name__)


class Bookmark(Section):
    format_version: int = 1
    position: Position
    header: str
    """Of the log, which may have lost it to a truncation. One character is one byte."""
    owed: tuple[dict[str, Any], ...] = ()
    """A detector's summaries of alerts, which a crash must not lose."""
    stored: tuple[int, int] = (0, 0)
    """The number and size of a store's last segment."""

    @classmethod
    def of(cls, position: Position, header: bytes) -> Self:
        return cls(position=position, header=header.decode("latin-1"))

    @property
    def header_bytes(self) -> bytes:
        return self.header.encode("latin-1")


class BookmarkFile:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._path = folder / ".bookmark.json"
        self._written: Bookmark | None = None
        self._is_failing = False

    def read(self) -> Bookmark | None:
        if self._path.exists():
            self._written = parse_stored(Bookmark, self._path.read_bytes(), self._path)
        return self._written

    def write(self, bookmark: Bookmark) -> None:
        """Only if it has moved, so that a quiet link does not wear out an SD card."""
        if bookmark == self._written:
            return
        try:
            write_atomically(self._path, bookmark.model_dump_json(), private=True)
            self._written, self._is_failing = bookmark, False
        except OSError as error:
            if not self._is_failing:
                _log.warning("cannot keep its place in %s: %s", self.folder, error.strerror)
            self._is_failing = True


@contextmanager
def bookmark_file(root: Path, log: Log, purpose: str = "") -> Iterator[BookmarkFile]:
    """In a folder of its own under ``root``, which one process holds at a time."""
    folder = root / f"{log.path.name}-{mark(f'{log} {purpose}'.encode(errors='replace'))}"
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    with folder_lock(folder) as is_ours:
        if not is_ours:
            raise InputError(f"another process already follows {log}, from {folder}")
        yield BookmarkFile(folder)
