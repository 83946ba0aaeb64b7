"""One file of a log, whatever rotation has packed it with."""

import hashlib
import io
import lzma
import os
import zlib
from pathlib import Path
from typing import IO, Self, cast

from edge_client.ingest.live.names import PACKED

UNREADABLE = (OSError, EOFError, zlib.error, lzma.LZMAError)
_PACKINGS = {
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
    """It stays readable when it is renamed or deleted."""

    def __init__(self, path: Path) -> None:
        self._raw = io.FileIO(path)
        start = os.pread(self._raw.fileno(), 8, 0)
        self._packing = next((p for magic, p in _PACKINGS.items() if start.startswith(magic)), None)
        self._text: IO[bytes] | None = None
        self._offset = 0
        if start and not self._packing and PACKED.search(path.name):
            self._raw.close()
            raise OSError("only gzip, bzip2, xz, zstd and lz4 are unpacked")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def is_packed(self) -> bool:
        return self._packing is not None

    def close(self) -> None:
        self._text = None
        self._raw.close()

    def read(self, offset: int, size: int) -> bytes:
        """Of the unpacked text. A packed file is slow to read backwards."""
        if self._packing is None:
            return os.pread(self._raw.fileno(), size, offset)
        text, self._text = self._text, None  # after an error, its place is unknown
        if text is None or offset < self._offset:
            self._raw.seek(0)
            text, self._offset = _unpacked(_Borrowed(self._raw), self._packing), 0
        while skipped := text.read(min(offset - self._offset, _SKIP_BYTES)):
            self._offset += len(skipped)
        data = text.read(size)
        self._text, self._offset = text, self._offset + len(data)
        return data

    def status(self) -> os.stat_result:
        return os.fstat(self._raw.fileno())

    def bytes_left(self, offset: int) -> int:
        """On disk."""
        return max(self.status().st_size - (self._raw.tell() if self.is_packed else offset), 0)


class _Borrowed(io.RawIOBase):
    """A file that an unpacker may close, as PyArrow's does, while we keep it open."""

    def __init__(self, file: io.FileIO) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> bytes:
        return self._file.read(size)


def _unpacked(raw: io.RawIOBase, packing: str) -> IO[bytes]:
    file = cast(IO[bytes], raw)
    if packing == "xz":
        return cast(IO[bytes], lzma.LZMAFile(file))
    if packing == "gzip":
        import gzip

        return cast(IO[bytes], gzip.GzipFile(fileobj=file))
    if packing == "bz2":
        import bz2

        return cast(IO[bytes], bz2.BZ2File(file))
    import pyarrow as pa  # slow to import, and large

    return cast(IO[bytes], pa.CompressedInputStream(file, packing))
