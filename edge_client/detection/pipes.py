"""Standard input, or any other pipe."""

import os
import select
import time
from collections.abc import Iterator
from pathlib import Path
from threading import Event

from edge_client.ingest.formats import pcap
from edge_client.ingest.live.chunks import CHUNK_BYTES

STANDARD_INPUT = "-"
POLL_SECONDS = 0.1
_GATHER_SECONDS = 0.05
_ONLY_AS_FILES = (b"\x1f\x8b", b"PK\x03\x04", b"PAR1", b"\xff\xfe", b"\xfe\xff", *pcap.MAGICS)


def is_pipe(path: Path) -> bool:
    return str(path) == STANDARD_INPUT or path.is_fifo() or path == Path("/dev/stdin")


def read_pipe(path: Path, stop: Event) -> Iterator[bytes]:
    """Up to a chunk at a time, and nothing (b"") now and then while the pipe is quiet."""
    descriptor = os.dup(0) if str(path) == STANDARD_INPUT else os.open(path, os.O_RDONLY)
    try:
        has_ended = False
        while not (has_ended or stop.is_set()):
            data, latest = bytearray(), time.monotonic() + POLL_SECONDS
            while len(data) < CHUNK_BYTES and not has_ended:
                if not select.select([descriptor], [], [], max(latest - time.monotonic(), 0))[0]:
                    break
                latest = min(latest, time.monotonic() + _GATHER_SECONDS)
                data += (piece := os.read(descriptor, CHUNK_BYTES))
                has_ended = not piece
            yield bytes(data)
    finally:
        os.close(descriptor)


def needs_file(first: bytes) -> bool:
    """Archives, Parquet, captures, UTF-16 and lines that end in a lone CR are read from disk."""
    return first.startswith(_ONLY_AS_FILES) or (b"\n" not in first and b"\r" in first[:-1])
