"""Atomic writes, which a crash or a full disk cannot leave half done, and folder locks."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def atomic_writer(path: Path, *, private: bool = False) -> Iterator[IO[bytes]]:
    """Open a temporary file that replaces ``path`` if the block ends without an error.

    With ``private``, only the file's owner can read it.
    """
    draft = path.with_name(f".{path.name}.draft")
    mode = 0o600 if private else 0o666
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def write_atomically(path: Path, content: bytes | str, *, private: bool = False) -> None:
    with atomic_writer(path, private=private) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def sync_folder(folder: Path) -> None:
    """Make the folder's renames survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def folder_lock(folder: Path, *, wait: bool = False, shared: bool = False) -> Iterator[bool]:
    """Lock a folder, and yield whether the lock was acquired.

    The system releases the lock when the process ends, even if it is killed.
    """
    descriptor = os.open(folder, os.O_RDONLY)
    mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
    try:
        try:
            fcntl.flock(descriptor, mode)
            is_acquired = True
        except BlockingIOError:
            is_acquired = False
        yield is_acquired
    finally:
        os.close(descriptor)
