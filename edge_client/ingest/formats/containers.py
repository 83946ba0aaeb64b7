"""Finds the files in folders and globs, and opens the streams inside gzip and zip files."""

import codecs
import glob
import gzip
import hashlib
import io
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, cast

from edge_client.ingest import limits
from shared_models.util.errors import InputError

_GZIP, _ZIP = b"\x1f\x8b", b"PK\x03\x04"
_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_NEVER_FLOWS = re.compile(
    r"\.(md|rst|pdf|html?|docx?|xlsx?|png|jpe?g|ya?ml|py|ipynb|md5|sha\d*|names)$"
    r"|^(readme|licen[cs]e)|^~\$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class InputFile:
    """A file as it was when it was found. Bytes that are appended later are not read."""

    path: Path
    size: int
    modified: int
    named: bool
    """Whether the user named this file, and not just a folder that holds it."""

    def digest(self) -> str:
        """Return the SHA-256 of the first ``size`` bytes."""
        with self.path.open("rb") as file:
            stream, digest = Stream(file, self.size, file.tell), hashlib.sha256()
            while chunk := stream.read(1 << 20):
                digest.update(chunk)
        return digest.hexdigest()

    def was_touched(self) -> bool:
        return self.path.stat().st_mtime_ns != self.modified


class Stream:
    """Reads at most ``limit`` bytes. If ``too_long`` is given, more bytes raise that message."""

    def __init__(
        self, file: IO[bytes], limit: int, position: Callable[[], int], too_long: str | None = None
    ) -> None:
        self._file, self._left, self._too_long = file, limit, too_long
        self.position = position
        """Returns how many bytes of the file on disk have been read."""

    def read(self, size: int = io.DEFAULT_BUFFER_SIZE, /) -> bytes:
        chunk = self._file.read(size if self._too_long else min(size, self._left))
        self._left -= len(chunk)
        if self._left < 0:
            raise InputError(self._too_long)
        return chunk


@dataclass(frozen=True)
class Member:
    """One stream of flows: a file, or one entry of a zip."""

    file: InputFile
    entry: str | None = None
    named: bool = True
    """Whether the user asked for exactly this stream, so that it must not be skipped."""

    @property
    def name(self) -> str:
        return str(self.file.path) if self.entry is None else f"{self.file.path}/{self.entry}"

    @contextmanager
    def open(self) -> Iterator[Stream]:
        """Open the unpacked bytes. UTF-16 text is converted to UTF-8."""
        with _translate_archive_errors(self.name), ExitStack() as stack:
            raw = stack.enter_context(self.file.path.open("rb"))
            file: IO[bytes] = raw
            if self.entry is not None:
                archive = stack.enter_context(zipfile.ZipFile(raw))
                file = stack.enter_context(archive.open(self.entry))
            if _peek_magic(file) == _GZIP:
                file = cast(IO[bytes], stack.enter_context(gzip.GzipFile(fileobj=file)))
            if _peek_magic(file) in _UTF_16:
                file = cast(IO[bytes], codecs.EncodedFile(file, "utf-8", "utf-16", "replace"))
            if file is raw:
                yield Stream(raw, self.file.size, raw.tell)
            else:
                limit = limits.max_unpacked_bytes(self.file.size)
                yield Stream(file, limit, raw.tell, _too_large_message(self.name, limit))

    @contextmanager
    def as_plain_file(self) -> Iterator[Path]:
        """Give an unpacked file on disk, for readers that need a path or random access."""
        if self.entry is None and not _starts_with(self.file.path, _GZIP):
            yield self.file.path
            return
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "unpacked"
            with self.open() as stream, path.open("wb") as file:
                shutil.copyfileobj(stream, file)
            yield path


def find_files(paths: Sequence[str | Path]) -> list[InputFile]:
    """List each file once, in the order given, and in natural order within a folder or glob."""
    if not paths:
        raise InputError("no data: give a file, a folder or a glob")
    found: dict[Path, InputFile] = {}
    for given in paths:
        path = Path(given).expanduser()
        # Path.glob takes no absolute pattern.
        matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        files = [
            (file, file == path)
            for match in sorted(matches, key=_natural_order)
            for file in (_files_under(match) if match.is_dir() else [match])
        ]
        if not files:
            cause = "the folder holds no data files" if path.is_dir() else "no such file"
            raise InputError(f"{given}: {cause}")
        for file, named in files:
            status = file.stat()
            if not file.is_file():
                raise InputError(f"{file}: not a regular file; save the flows to one first")
            found.setdefault(
                file.resolve(), InputFile(file, status.st_size, status.st_mtime_ns, named)
            )
    return list(found.values())


def members_of(file: InputFile) -> list[Member]:
    """List the entries of a zip that may hold flows. Any other file is its own only member."""
    if not _starts_with(file.path, _ZIP):
        return [Member(file, named=file.named)]
    with _translate_archive_errors(str(file.path)), zipfile.ZipFile(file.path) as archive:
        entries = [entry for entry in archive.infolist() if not entry.is_dir()]
    if len(entries) > limits.MAX_ARCHIVE_MEMBERS:
        raise InputError(f"{file.path}: more than {limits.MAX_ARCHIVE_MEMBERS:,} files in one zip")
    limit = limits.max_unpacked_bytes(file.size)
    if sum(entry.file_size for entry in entries) > limit:
        raise InputError(_too_large_message(str(file.path), limit))
    if any(entry.filename == "[Content_Types].xml" for entry in entries):
        raise InputError(f"{file.path}: an Excel or Office file; save the sheet as CSV")
    if any(entry.flag_bits & 1 for entry in entries):
        raise InputError(f"{file.path}: the zip has a password; unpack it first")
    names = [entry.filename for entry in entries if _may_hold_flows(PurePath(entry.filename))]
    if not names:
        raise InputError(f"{file.path}: the zip holds no data files")
    named = file.named and len(names) == 1
    return [Member(file, name, named) for name in sorted(names, key=_natural_order)]


def _files_under(folder: Path) -> list[Path]:
    inside = [path for path in folder.rglob("*") if _may_hold_flows(path.relative_to(folder))]
    return sorted((path for path in inside if path.is_file()), key=_natural_order)


def _may_hold_flows(path: PurePath) -> bool:
    hidden = any(part.startswith((".", "__MACOSX")) or part == "_SUCCESS" for part in path.parts)
    return not hidden and not _NEVER_FLOWS.search(path.name)


def _natural_order(path: str | Path) -> str:
    """Return a sort key that puts part2 before part10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def _peek_magic(file: IO[bytes]) -> bytes:
    magic = file.read(2)
    file.seek(0)
    return magic


def _starts_with(path: Path, magic: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(magic)) == magic


def _too_large_message(name: str, limit: int) -> str:
    return (
        f"{name}: unpacks to more than {limit >> 20:,} MiB, the limit for a file of its size; "
        "unpack it yourself if you trust it"
    )


@contextmanager
def _translate_archive_errors(name: str) -> Iterator[None]:
    try:
        yield
    except EOFError as error:
        raise InputError(f"{name}: the compressed file is cut short") from error
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, NotImplementedError) as error:
        raise InputError(f"{name}: the archive is damaged or cut short ({error})") from error
