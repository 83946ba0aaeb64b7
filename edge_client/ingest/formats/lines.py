"""Cuts text files into blocks of whole lines. They stay bytes until a parser decodes them."""

import codecs
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edge_client.ingest import limits
from edge_client.ingest.formats.containers import Member, Stream
from edge_client.ingest.formats.source import BadLinesError, Batch, Repairs, Source, WantedColumns
from shared_models.flows.table import Rows
from shared_models.util.errors import InputError

BLOCK_BYTES = 8 << 20
HEAD_BYTES = 2 * limits.MAX_LINE_BYTES
NEWLINE, RETURN = b"\n\r"
TOO_LONG = b"\x15(a line past the limit)"
"""Replaces a line that is over the limit, so that it is counted once and takes no memory.

Its first byte is rare, which makes it quick to search for.
"""

BadLinesHandler = Callable[[BadLinesError], None]
_PIECE_BYTES = 1 << 17
_STRAY_BYTE = re.compile(r"[\udc80-\udcff]")


class TextSource(Source):
    """A format with one row on each line. `parse` also serves a log that is still growing."""

    skipped_lines = 0
    """The number of lines before the first row."""
    quote: bytes | None = None
    """The quote character. A line end between quotes belongs to the cell."""

    @abstractmethod
    def parse(
        self, block: bytes, first_line: int, wanted: WantedColumns, repairs: Repairs
    ) -> Batch:
        """Parse a block of whole lines from below the header."""

    def batches(self, member: Member, wanted: WantedColumns, repairs: Repairs) -> Iterator[Batch]:
        """Yield all rows. A thread parses the next block while the caller works on this one."""
        counted = Repairs()
        with member.open() as stream, ThreadPoolExecutor(1) as thread:
            parsed = self._parse_blocks(stream, wanted, counted)
            next_batch = thread.submit(next, parsed, None)
            while (batch := next_batch.result()) is not None:
                next_batch = thread.submit(next, parsed, None)
                yield batch
        repairs.update(counted)

    def _parse_blocks(
        self, stream: Stream, wanted: WantedColumns, repairs: Repairs
    ) -> Iterator[Batch]:
        for block, first_line in self.blocks(stream, repairs, BLOCK_BYTES):
            batch = self.parse(block, first_line, wanted, repairs)
            open_ended = not block.endswith((b"\n", b"}", b'"'))
            yield replace(batch, open_ended=open_ended, position=stream.position())

    def blocks(
        self, stream: Stream, repairs: Repairs, size: int, on_bad: BadLinesHandler | None = None
    ) -> Iterator[tuple[bytes, int]]:
        """Yield blocks of whole rows, of about ``size`` bytes, with their first line numbers.

        With ``on_bad``, a line over the length limit is reported to it and skipped.
        """
        chunks = bounded_lines(stream, size) if on_bad else iter(lambda: stream.read(size), b"")
        rest, line, finished = b"", 1, False
        while not finished:
            finished = not (chunk := next(chunks, b""))
            if line == 1 and not rest and chunk.startswith(codecs.BOM_UTF8):
                chunk = chunk.removeprefix(codecs.BOM_UTF8)
                repairs["byte-order marks removed"] += 1
            text = _normalise_newlines(rest + chunk, finished=finished)
            if on_bad:
                text = without_long_lines(self.name, text, line, on_bad)
            ends = byte_positions(text, NEWLINE)
            _check_line_lengths(self.name, ends, len(text), line)
            skipped = min(max(self.skipped_lines + 1 - line, 0), len(ends))
            start = int(ends[skipped - 1]) + 1 if skipped else 0
            line += skipped
            try:
                whole = self._count_whole_lines(text, start, ends[skipped:], line)
            except BadLinesError:
                if on_bad is None:
                    raise
                whole = len(ends) - skipped  # the parser skips the line whose quote is open
            end = int(ends[skipped + whole - 1]) + 1 if whole else start
            if finished and line > self.skipped_lines:
                end = len(text)
            block, rest = text[start:end], text[end:]
            if block:
                yield block, line
            line += whole

    def _count_whole_lines(self, text: bytes, start: int, ends: Rows, line: int) -> int:
        """Count the lines that can be parsed without cutting a quoted cell in two."""
        if self.quote is None or text.find(self.quote, start) < 0:
            return len(ends)
        quotes = byte_positions(text, self.quote[0])
        closed = np.flatnonzero(outside_quotes(ends, quotes[quotes >= start]))
        whole = int(closed[-1]) + 1 if len(closed) else 0
        if len(text) - (ends[whole - 1] if whole else start) > limits.MAX_LINE_BYTES + 1:
            raise unclosed_quote_error(self.name, line + whole)
        return whole


def head_lines(name: str, head: bytes) -> list[bytes]:
    """Split a file's first bytes into lines, leaving out a last one that may be incomplete."""
    text = _normalise_newlines(head.removeprefix(codecs.BOM_UTF8), finished=True)
    _check_line_lengths(name, byte_positions(text, NEWLINE), len(text), 1)
    lines = text.splitlines(keepends=True)
    return lines[:-1] if len(head) >= HEAD_BYTES else lines


def decode_text(text: bytes, repairs: Repairs | None = None) -> str:
    """Decode UTF-8, reading invalid bytes as cp1252. Files joined from several hosts mix both."""
    result, strays = _STRAY_BYTE.subn(_as_cp1252, text.decode(errors="surrogateescape"))
    if repairs is not None:
        repairs["bytes read as cp1252"] += strays
    return result


def as_utf8(block: bytes, repairs: Repairs) -> bytes:
    """Return the block as valid UTF-8. Only the few lines that are not ASCII are decoded."""
    if block.isascii():
        return block
    high = np.concatenate([start + np.flatnonzero(piece > 127) for start, piece in _pieces(block)])
    view, pieces, done = memoryview(block), [], 0
    while (at := np.searchsorted(high, done)) < len(high):
        start = int(high[at])
        end = block.find(b"\n", start) + 1 or len(block)
        pieces += [view[done:start], memoryview(decode_text(block[start:end], repairs).encode())]
        done = end
    return b"".join([*pieces, view[done:]])


def _as_cp1252(stray: re.Match[str]) -> str:
    return stray[0].encode(errors="surrogateescape").decode("cp1252", errors="replace")


def byte_positions(text: bytes, byte: int) -> Rows:
    return np.concatenate([start + np.flatnonzero(piece == byte) for start, piece in _pieces(text)])


def count_byte(text: bytes, byte: int) -> int:
    return sum(int(np.count_nonzero(piece == byte)) for _, piece in _pieces(text))


def _pieces(text: bytes) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    """Split the text into arrays small enough for a comparison to stay in the CPU's cache."""
    array = np.frombuffer(text, np.uint8)
    for start in range(0, max(len(array), 1), _PIECE_BYTES):
        yield start, array[start : start + _PIECE_BYTES]


def outside_quotes(places: Rows, quotes: Rows) -> NDArray[np.bool_]:
    return np.asarray(np.searchsorted(quotes, places) % 2 == 0)


def unclosed_quote_error(name: str, line: int) -> InputError:
    return BadLinesError(
        f"{name}, line {line}: a quote is never closed, or the file is cut short", [line]
    )


def _normalise_newlines(text: bytes, *, finished: bool) -> bytes:
    """Replace each lone CR with LF. A final CR stays unless ``finished``, as an LF may follow."""
    if b"\r" not in text:
        return text
    returns = byte_positions(text, RETURN)
    array = np.frombuffer(text, np.uint8)
    following = array[np.minimum(returns + 1, len(text) - 1)]
    lone = returns[(following != NEWLINE) & (finished | (returns + 1 < len(text)))]
    if not len(lone):
        return text
    array = array.copy()
    array[lone] = NEWLINE
    return array.tobytes()


def _check_line_lengths(name: str, ends: Rows, size: int, first_line: int) -> None:
    too_long = np.flatnonzero(np.diff(ends, prepend=0, append=size) > limits.MAX_LINE_BYTES)
    if len(too_long):
        raise _too_long_error(name, first_line + too_long)


def _too_long_error(name: str, lines: Rows) -> BadLinesError:
    return BadLinesError(
        f"{name}, line {lines[0]}: longer than the limit of {limits.MAX_LINE_BYTES:,} bytes", lines
    )


def cut_lines(rest: bytes, data: bytes, ends: bytes = b"\n") -> tuple[bytes, bytes]:
    """Append ``data`` to the partial line ``rest``. Return the whole lines and the new rest.

    A line over the limit becomes TOO_LONG. ``data`` must itself be within the limit, so that only
    the line that ``rest`` begins can exceed it.
    """
    last = max(map(data.rfind, ends)) + 1
    if not last:
        return b"", (rest + data)[: limits.MAX_LINE_BYTES]
    first = min(at for at in map(data.find, ends) if at >= 0)
    if len(rest) + first + len(b"\r\n") > limits.MAX_LINE_BYTES:
        return TOO_LONG + data[first:last], data[last:]
    return rest + memoryview(data)[:last], data[last:]


def bounded_lines(stream: Stream, size: int) -> Iterator[bytes]:
    """Yield a stream in pieces of whole lines, with TOO_LONG for each line over the limit."""
    rest = b""
    while data := stream.read(min(size, limits.MAX_LINE_BYTES)):
        lines, rest = cut_lines(rest, data, b"\r\n")
        if lines:
            yield lines
    if rest:
        yield TOO_LONG + b"\n" if len(rest) >= limits.MAX_LINE_BYTES else rest


def without_long_lines(name: str, text: bytes, first_line: int, on_bad: BadLinesHandler) -> bytes:
    """Report and blank each TOO_LONG line, so that the other line numbers stay right."""
    if TOO_LONG[:1] not in text:
        return text
    lines = text.split(b"\n")
    if places := [at for at, line in enumerate(lines) if line.rstrip(b"\r") == TOO_LONG]:
        on_bad(_too_long_error(name, first_line + np.array(places)))
    for at in places:
        lines[at] = b""
    return b"\n".join(lines)
