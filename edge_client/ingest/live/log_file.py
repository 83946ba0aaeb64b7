"""Reads one file of a log at any offset, whether or not rotation has compressed it."""

import hashlib
import io
import lzma
import os
import zlib
from pathlib import Path
from typing import IO, Self, cast

from edge_client.ingest.live.names import COMPRESSED_SUFFIX

READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)
_COMPRESSIONS = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bz2",
    b"\xfd7zXZ\0": "xz",
    b"\x5d\0\0": "xz",  # its forerunner, lzma
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x50\x2a\x4d\x18": "zstd",  # as pzstd begins it
    b"\x04\x22\x4d\x18": "lz4",
}
_SKIP_BYTES = 1 << 20


def short_hash(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=8).hexdigest()


class LogFile:
    """An open file, which stays readable after it is renamed or deleted."""

    def __init__(self, path: Path) -> None:
        self._raw = io.FileIO(path)
        start = os.pread(self._raw.fileno(), 8, 0)
        self._compression = next(
            (p for magic, p in _COMPRESSIONS.items() if start.startswith(magic)), None
        )
        self._text: IO[bytes] | None = None
        self._offset = 0
        if start and not self._compression and COMPRESSED_SUFFIX.search(path.name):
            self._raw.close()
            raise OSError("only gzip, bzip2, xz, zstd and lz4 are unpacked")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def is_compressed(self) -> bool:
        return self._compression is not None

    def close(self) -> None:
        self._text = None
        self._raw.close()

    def read(self, offset: int, size: int) -> bytes:
        """Read from the uncompressed text. Seeking backwards in a compressed file is slow."""
        if self._compression is None:
            return os.pread(self._raw.fileno(), size, offset)
        text, self._text = self._text, None  # after an error, the stream's offset is unknown
        if text is None or offset < self._offset:
            self._raw.seek(0)
            text, self._offset = _decompress(_UnclosableFile(self._raw), self._compression), 0
        while skipped := text.read(min(offset - self._offset, _SKIP_BYTES)):
            self._offset += len(skipped)
        data = text.read(size)
        self._text, self._offset = text, self._offset + len(data)
        return data

    def status(self) -> os.stat_result:
        return os.fstat(self._raw.fileno())

    def bytes_left(self, offset: int) -> int:
        """Return the number of unread bytes on disk, which may be compressed ones."""
        return max(self.status().st_size - (self._raw.tell() if self.is_compressed else offset), 0)


class _UnclosableFile(io.RawIOBase):
    """Keeps a file open when a decompressor closes it, as PyArrow's does."""

    def __init__(self, file: io.FileIO) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> bytes:
        return self._file.read(size)


def _decompress(raw: io.RawIOBase, compression: str) -> IO[bytes]:
    file = cast(IO[bytes], raw)
    if compression == "xz":
        return cast(IO[bytes], lzma.LZMAFile(file))
    if compression == "gzip":
        import gzip

        return cast(IO[bytes], gzip.GzipFile(fileobj=file))
    if compression == "bz2":
        import bz2

        return cast(IO[bytes], bz2.BZ2File(file))
    import pyarrow as pa  # slow to import, and large

    return cast(IO[bytes], pa.CompressedInputStream(file, compression))
