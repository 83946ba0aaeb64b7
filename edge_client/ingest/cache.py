"""Caches tables on disk, under a hash of the files, options and code that produced them."""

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

_STALE_AFTER_SECONDS = 24 * 3600
_MIN_BYTES_TO_CACHE_DIGEST = 32 << 20
_CLOCK_TICK_SECONDS = 2


class Cache:
    """The cache folder. An entry appears by one rename, so no process sees a partial table."""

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
        """Return the file's SHA-256. For a large file, it is cached until the file changes."""
        status = file.path.stat()
        # A file written within one tick of the clock could change again and keep its times.
        settled = time.time() - status.st_ctime > _CLOCK_TICK_SECONDS
        if file.size < _MIN_BYTES_TO_CACHE_DIGEST or not settled:
            return file.digest()
        digest_path = self._digests / cache_key(
            status.st_dev, status.st_ino, file.size, status.st_mtime_ns, status.st_ctime_ns
        )
        with suppress(FileNotFoundError):
            if digest := digest_path.read_text(encoding="ascii"):
                return digest
        digest = file.digest()
        digest_path.write_text(digest, encoding="ascii")
        return digest

    def get(self, key: str) -> FlowTable | None:
        """Open a cached table. A damaged one is deleted and counts as missing."""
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
        """Add a table whose arrays are mapped from the folder ``partial``, and return it."""
        store.write_manifest(table, partial)
        folder = self.tables / key
        try:
            partial.rename(folder)
        except OSError:
            if (existing := self.get(key)) is None:
                raise
            return existing
        self._evict()
        return replace(table, folder=folder)

    def _evict(self) -> None:
        """Delete the least recently used tables until the rest fit, and any stale leftovers."""
        stale_before = time.time() - _STALE_AFTER_SECONDS
        entries = []
        for folder in self.tables.iterdir():
            with suppress(FileNotFoundError):
                last_used = folder.stat().st_mtime
                if not folder.name.startswith(store.PARTIAL_PREFIX):
                    size = sum(path.stat().st_size for path in folder.iterdir())
                    entries.append((last_used, size, folder))
                elif last_used < stale_before:
                    store.delete_unless_open(folder)
        excess = sum(size for _, size, _ in entries) - self._max_bytes
        for _, size, folder in sorted(entries):
            if excess > 0 and store.delete_unless_open(folder):
                excess -= size
        for digest_path in self._digests.iterdir():
            with suppress(FileNotFoundError):
                if digest_path.stat().st_mtime < stale_before:
                    digest_path.unlink()


def cache_key(*parts: object) -> str:
    """Hash these JSON values together with the version of the readers."""
    return hashlib.sha256(json.dumps([_reader_version(), *parts]).encode()).hexdigest()[:32]


@cache
def _reader_version() -> str:
    """Hash the readers' code and descriptions, so that any change invalidates the cache."""
    package, flows = Path(__file__).parent, Path(shared_models.flows.__file__).parent
    digest = hashlib.sha256()
    for path in sorted([*package.rglob("*.py"), *package.rglob("*.yaml"), *flows.glob("*.py")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()
