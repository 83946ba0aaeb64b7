"""Tables that were read before, kept under a hash of everything that went into them."""

import hashlib
import json
import os
import time
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import platformdirs

import shared_models.flows
from edge_client.ingest import store
from edge_client.ingest.formats.containers import InputFile
from shared_models.flows.table import FlowTable
from shared_models.util.errors import InputError

DEFAULT_GIGABYTES = 50.0

_ABANDONED_AFTER_SECONDS = 24 * 3600
_REMEMBER_DIGESTS_FROM_BYTES = 32 << 20
_CLOCK_TICK_SECONDS = 2


class Cache:
    """Entries appear by one rename, so processes that race see a whole table or none."""

    def __init__(self) -> None:
        root = Path(os.environ.get("FEDIDS_CACHE") or platformdirs.user_cache_dir("fedids"))
        self.tables = root.absolute() / "tables"
        self._digests = root.absolute() / "digests"
        try:
            self._max_bytes = float(os.environ.get("FEDIDS_CACHE_GB") or DEFAULT_GIGABYTES) * 1e9
        except ValueError as error:
            raise InputError("FEDIDS_CACHE_GB must be a number of gigabytes") from error
        try:
            for folder in (root, self.tables, self._digests):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"cannot keep the cache in {root} ({error.strerror}); set FEDIDS_CACHE to a folder"
            ) from error

    def digest(self, file: InputFile) -> str:
        """The file's SHA-256, remembered for large files until they change."""
        status = file.path.stat()
        # A file written within one tick of the clock could change again and keep its times.
        settled = time.time() - status.st_ctime > _CLOCK_TICK_SECONDS
        if file.size < _REMEMBER_DIGESTS_FROM_BYTES or not settled:
            return file.digest()
        memo = self._digests / key_of(
            status.st_dev, status.st_ino, file.size, status.st_mtime_ns, status.st_ctime_ns
        )
        with suppress(FileNotFoundError):
            if digest := memo.read_text(encoding="ascii"):
                return digest
        digest = file.digest()
        memo.write_text(digest, encoding="ascii")
        return digest

    def get(self, key: str) -> FlowTable | None:
        folder = self.tables / key
        if not folder.exists():
            return None
        try:
            table = store.open_table(folder)
        except InputError:
            store.delete_unless_open(folder)
            return None
        os.utime(folder)
        return table

    def put(self, key: str, table: FlowTable, partial: Path) -> FlowTable:
        """Publish a table whose arrays are mapped from the folder ``partial``."""
        store.write_manifest(table, partial)
        folder = self.tables / key
        try:
            partial.rename(folder)
        except OSError:
            if (theirs := self.get(key)) is None:
                raise
            return theirs
        self._evict()
        return replace(table, folder=folder)

    def _evict(self) -> None:
        """Delete the least recently used tables until the rest fit, and what crashes left."""
        abandoned = time.time() - _ABANDONED_AFTER_SECONDS
        entries = []
        for folder in self.tables.iterdir():
            with suppress(FileNotFoundError):
                used = folder.stat().st_mtime
                if not folder.name.startswith(store.PARTIAL_PREFIX):
                    size = sum(path.stat().st_size for path in folder.iterdir())
                    entries.append((used, size, folder))
                elif used < abandoned:
                    store.delete_unless_open(folder)
        excess = sum(size for _, size, _ in entries) - self._max_bytes
        for _, size, folder in sorted(entries):
            if excess > 0 and store.delete_unless_open(folder):
                excess -= size
        for memo in self._digests.iterdir():
            with suppress(FileNotFoundError):
                if memo.stat().st_mtime < abandoned:
                    memo.unlink()


def key_of(*parts: object) -> str:
    """A cache key for these JSON values, under this version of the readers."""
    return hashlib.sha256(json.dumps([_reader_version(), *parts]).encode()).hexdigest()[:32]


@cache
def _reader_version() -> str:
    """A hash of the readers' code and descriptions, so no change can meet a stale entry."""
    package, flows = Path(__file__).parent, Path(shared_models.flows.__file__).parent
    digest = hashlib.sha256()
    for path in sorted([*package.rglob("*.py"), *package.rglob("*.yaml"), *flows.glob("*.py")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()
