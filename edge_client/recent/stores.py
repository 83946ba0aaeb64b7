"""One log's way into segments. After a crash or damage, no line is skipped or kept twice."""

import json
import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

import numpy as np

from edge_client.ingest.extraction.portable import PORTABLE
from edge_client.ingest.formats.bad_lines import BadLines
from edge_client.ingest.live.bookmark import Bookmark, BookmarkFile
from edge_client.ingest.live.chunks import CHUNK_BYTES, Chunk
from edge_client.ingest.live.cursor import eve_time
from edge_client.ingest.live.following import Follower
from edge_client.ingest.live.log_reader import LogReader
from edge_client.ingest.live.names import Log
from edge_client.recent.segments import Segments, fields_of
from shared_models.config.read_options import ReadOptions
from shared_models.flows.table import Schema
from shared_models.util.errors import InputError
from shared_models.util.logs import LOSSES

_LARGEST_BATCH = 4 << 20


class Store(ABC):
    def __init__(self, log: Log, file: BookmarkFile, most_bytes: int) -> None:
        self.log, self.segments = log, Segments(file.folder, most_bytes)
        self.time = -math.inf
        """How far the log is read, by the sensor's clock."""
        self._file, self._header = file, b""
        self._follower: Follower | None = None
        self._place: Bookmark
        self._known: set[int] | None = None
        """Hashes of the lines kept, while a part of the log is read again."""

    def read(self) -> bool:
        """Keeps a batch of lines, and tells whether there was any."""
        with self._changing() as follower:
            batch = self._batch(follower)
            for header, lines in batch:
                if self._known is not None:
                    lines = [line for line in lines if hash(line) not in self._known]
                if lines:
                    self.segments.append(header, lines)
            if not batch:
                self._known = None
        return bool(batch)

    def repair(self) -> None:
        """Each damaged segment keeps its intact lines."""
        with self._changing():
            self._repair()

    @contextmanager
    def rewriting(self) -> Iterator[Segments]:
        with self._changing() as follower:
            self.segments.seal()
            self._save(follower, {})  # after a crash, a changed checksum would be no damage
            yield self.segments

    def close(self) -> None:
        if self._follower:
            self._follower.close()
        self._follower = None

    @abstractmethod
    def _batch(self, follower: Follower) -> list[tuple[bytes, list[bytes]]]:
        """Lines to keep, under their headers. Empty only if the log has no news."""

    @abstractmethod
    def _intact(self, text: bytes, *, is_damaged: bool) -> tuple[bytes, list[bytes]]:
        """The header and the lines that can be read in a segment."""

    def _restart(self, header: bytes) -> None:
        self._header = header

    def _holds_lines(self) -> bool:
        """Whether some lines are read, and cannot be told to be flows yet."""
        return False

    @contextmanager
    def _changing(self) -> Iterator[Follower]:
        """After a failure, it goes on from its bookmark."""
        try:
            follower = self._follower or self._resume()
            yield follower
            self._save(follower, self.segments.checksums)
        except BaseException:
            self.close()
            raise

    def _resume(self) -> Follower:
        found = self._file.read()
        is_sound = found is not None and not self._file.was_damaged
        if found and is_sound:
            self.segments.take_up(found.stored, found.checksums)
        else:
            self.segments.take_up(None, {})
        (self._file.folder / ".pinned.json").unlink(missing_ok=True)  # of format 1
        self._restart(found.header_bytes if found else b"")
        self._repair()
        self._known = None
        if not is_sound or (found and found.reads_again):
            texts = (path.read_bytes() for path in self.segments.paths())
            self._known = {hash(line) for text in texts for line in text.split(b"\n")} or None
        self._follower = Follower(self.log, found.position if found else None)
        self._place = Bookmark.at(self._follower.position, self._header)
        return self._follower

    def _repair(self) -> None:
        segments, paths = self.segments, self.segments.paths()
        for name in segments.checksums.keys() - {path.name for path in paths}:
            del segments.checksums[name]
            LOSSES.warning("lost the lines of %s that it kept in %s, which is gone", self.log, name)
        for path in reversed(paths):
            text, expected = path.read_bytes(), segments.checksums.get(path.name)
            if zlib.crc32(text) == expected:
                continue
            whole = text[: text.rfind(b"\n") + 1].replace(b"\0", b"")
            header, lines = self._intact(whole, is_damaged=expected is not None)
            content = header + b"\n".join(lines) + b"\n" if lines else b""
            if expected is not None or content != text:
                LOSSES.warning(
                    "%s, which keeps lines of %s, was damaged: %d are intact, and any others lost",
                    *(path.name, self.log, len(lines)),
                )
                segments.seal()
            segments.replace([path], content)

    def _save(self, follower: Follower, checksums: dict[str, int]) -> None:
        if not self._holds_lines():
            self._place = Bookmark.at(follower.position, self._header)
        changes = {
            "stored": self.segments.last,
            "checksums": dict(checksums),
            "reads_again": self._known is not None or self._holds_lines(),
        }
        if not self._file.write(self._place.model_copy(update=changes)):
            raise OSError(f"cannot write to {self._file.folder}")


class FlowStore(Store):
    def __init__(self, log: Log, file: BookmarkFile, most_bytes: int, options: ReadOptions) -> None:
        super().__init__(log, file, most_bytes)
        self.schema = PORTABLE if options.features == "portable" else None
        self._options = options
        self._reader = LogReader(str(log), self.schema, options, BadLines())

    def _batch(self, follower: Follower) -> list[tuple[bytes, list[bytes]]]:
        batch: list[tuple[bytes, list[bytes]]] = []
        chunks = 0
        wanted = min(self.segments.segment_bytes, _LARGEST_BATCH) // CHUNK_BYTES
        while chunks < max(wanted, follower.threads, 1) and (chunk := follower.read()):
            chunks += 1
            lines = self._flows(self._reader, chunk)
            for header, some, latest in lines:
                self.time = latest if math.isfinite(latest) else self.time
                if batch and batch[-1][0] == header:
                    batch[-1][1].extend(some)
                else:
                    batch.append((header, some))
        self._header = self._reader.header
        if follower.threads > 1:
            for _, some in batch:
                some.sort(key=eve_time)
        return batch or [(b"", [])] * chunks

    def _intact(self, text: bytes, *, is_damaged: bool) -> tuple[bytes, list[bytes]]:
        """Its own header may be garbled too, and then the log's may fit."""
        if b'\n{"' in text or text.startswith(b'{"'):
            objects = (line + b"\n" for line in text.split(b"\n") if line.startswith(b"{"))
            return self._readable(b"".join(objects), b"")
        own = self._readable(text, b"")
        self._header = self._header or own[0]
        if not self._header or (own[1] and own[0] == self._header):
            return own
        fields = fields_of(self._header)
        rows = (row + b"\n" for row in text.split(b"\n") if row[:1] != b"#" and row != fields)
        borrowed = self._readable(b"".join(rows), self._header)
        choices = (own, borrowed) if own[0] and not is_damaged else (borrowed, own)
        return max(choices, key=lambda choice: len(choice[1]))

    def _readable(self, text: bytes, header: bytes) -> tuple[bytes, list[bytes]]:
        """Lines that only lack the features now asked for are not damaged."""
        schemas: tuple[Schema | None, ...] = (self.schema, None) if self.schema else (None,)
        for schema in schemas:
            reader = LogReader(str(self.log), schema, self._options, BadLines(silent=True), header)
            with suppress(InputError):
                found = list(self._flows(reader, Chunk(text, 2 if header else 1)))
                return reader.header, [line for _, lines, _ in found for line in lines]
        return b"", []

    def _restart(self, header: bytes) -> None:
        super()._restart(header)
        self._reader.restart(header)

    def _holds_lines(self) -> bool:
        return self._reader.has_pending_lines

    @staticmethod
    def _flows(reader: LogReader, chunk: Chunk) -> Iterator[tuple[bytes, list[bytes], float]]:
        """Lines that are flows, with their header and their latest time."""
        for piece, parsed in reader.read(chunk):
            lines = piece.lines.split(b"\n")
            flows = [lines[at] for at in parsed.flows.lines - piece.first_line]
            yield reader.header, flows, float(np.fmax.reduce(parsed.times))


class AlertStore(Store):
    """Of Suricata's events, it keeps the alerts."""

    def __init__(self, log: Log, file: BookmarkFile, most_bytes: int) -> None:
        super().__init__(log, file, most_bytes)
        self.until = math.inf
        """A batch ends at this time, so that alerts do not run far ahead of their flows."""

    def _batch(self, follower: Follower) -> list[tuple[bytes, list[bytes]]]:
        batch, size = [], 0
        step = min(self.segments.segment_bytes, CHUNK_BYTES)
        while size < _LARGEST_BATCH // 2 and (chunk := follower.read(step)):
            batch.append(_alerts_in(chunk.lines))
            size += len(chunk.lines)
            with suppress(ValueError):
                self.time = datetime.fromisoformat(eve_time(chunk.lines).decode()).timestamp()
            if self.time > self.until:
                break
        return [(b"", [line for lines in batch for line in lines])] if batch else []

    def _intact(self, text: bytes, *, is_damaged: bool) -> tuple[bytes, list[bytes]]:
        return b"", _alerts_in(text)


def _alerts_in(text: bytes) -> list[bytes]:
    return [line for line in text.split(b"\n") if b'"alert"' in line and _is_alert(line)]


def _is_alert(line: bytes) -> bool:
    with suppress(ValueError, RecursionError):
        event = json.loads(line.decode(errors="replace"))
        return isinstance(event, dict) and event.get("event_type") == "alert"
    return False
