"""Text files as blocks of whole lines. They stay bytes: the parser decodes what it keeps."""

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
"""Stands for such a line, so that it is counted once and takes no memory. Its first byte is
rare, and quick to look for."""

OnBad = Callable[[BadLinesError], None]
_PIECE_BYTES = 1 << 17
_STRAY_BYTE = re.compile(r"[\udc80-\udcff]")


class TextSource(Source):
    """A format with a row to a line. ``parse`` also serves a log that is still growing."""

    skipped_lines = 0
    """How many lines come before the first row."""
    quote: bytes | None = None
    """The mark within which a line end belongs to a cell."""

    @abstractmethod
    def parse(
        self, block: bytes, first_line: int, wanted: WantedColumns, repairs: Repairs
    ) -> Batch:
        """The rows in a block of whole lines that follows the header."""

    def batches(self, member: Member, wanted: WantedColumns, repairs: Repairs) -> Iterator[Batch]:
        """A thread parses the next block while the caller works on this one."""
        counted = Repairs()
        with member.open() as stream, ThreadPoolExecutor(1) as thread:
            parsed = self._parsed(stream, wanted, counted)
            coming = thread.submit(next, parsed, None)
            while (batch := coming.result()) is not None:
                coming = thread.submit(next, parsed, None)
                yield batch
        repairs.update(counted)

    def _parsed(self, stream: Stream, wanted: WantedColumns, repairs: Repairs) -> Iterator[Batch]:
        for block, first_line in self.blocks(stream, repairs, BLOCK_BYTES):
            batch = self.parse(block, first_line, wanted, repairs)
            open_ended = not block.endswith((b"\n", b"}", b'"'))
            yield replace(batch, open_ended=open_ended, position=stream.position())

    def blocks(
        self, stream: Stream, repairs: Repairs, size: int, on_bad: OnBad | None = None
    ) -> Iterator[tuple[bytes, int]]:
        """Whole rows of about ``size`` bytes, each block with the number of its first line.

        With ``on_bad``, a line past the limit is reported there and skipped.
        """
        chunks = short_lines(stream, size) if on_bad else iter(lambda: stream.read(size), b"")
        rest, line, finished = b"", 1, False
        while not finished:
            finished = not (chunk := next(chunks, b""))
            if line == 1 and not rest and chunk.startswith(codecs.BOM_UTF8):
                chunk = chunk.removeprefix(codecs.BOM_UTF8)
                repairs["byte-order marks removed"] += 1
            text = with_newlines(rest + chunk, finished=finished)
            if on_bad:
                text = without_long_lines(self.name, text, line, on_bad)
            ends = byte_positions(text, NEWLINE)
            check_line_lengths(self.name, ends, len(text), line)
            skipped = min(max(self.skipped_lines + 1 - line, 0), len(ends))
            start = int(ends[skipped - 1]) + 1 if skipped else 0
            line += skipped
            try:
                whole = self._whole_rows(text, start, ends[skipped:], line)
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

    def _whole_rows(self, text: bytes, start: int, ends: Rows, line: int) -> int:
        """How many lines can be parsed without cutting a quoted cell in two."""
        if self.quote is None or text.find(self.quote, start) < 0:
            return len(ends)
        quotes = byte_positions(text, self.quote[0])
        closed = np.flatnonzero(outside_quotes(ends, quotes[quotes >= start]))
        whole = int(closed[-1]) + 1 if len(closed) else 0
        if len(text) - (ends[whole - 1] if whole else start) > limits.MAX_LINE_BYTES + 1:
            raise unclosed_quote(self.name, line + whole)
        return whole


def head_lines(name: str, head: bytes) -> list[bytes]:
    """The whole lines among a file's first bytes."""
    text = with_newlines(head.removeprefix(codecs.BOM_UTF8), finished=True)
    check_line_lengths(name, byte_positions(text, NEWLINE), len(text), 1)
    lines = text.splitlines(keepends=True)
    return lines[:-1] if len(head) >= HEAD_BYTES else lines


def decoded(text: bytes, repairs: Repairs | None = None) -> str:
    """UTF-8, in which a stray byte is cp1252: files joined from several machines mix the two."""
    result, strays = _STRAY_BYTE.subn(_as_cp1252, text.decode(errors="surrogateescape"))
    if repairs is not None:
        repairs["bytes read as cp1252"] += strays
    return result


def as_utf8(block: bytes, repairs: Repairs) -> bytes:
    """Decodes only the lines that are not ASCII, which are few."""
    if block.isascii():
        return block
    high = np.concatenate([start + np.flatnonzero(piece > 127) for start, piece in _pieces(block)])
    view, pieces, done = memoryview(block), [], 0
    while (at := np.searchsorted(high, done)) < len(high):
        start = int(high[at])
        end = block.find(b"\n", start) + 1 or len(block)
        pieces += [view[done:start], memoryview(decoded(block[start:end], repairs).encode())]
        done = end
    return b"".join([*pieces, view[done:]])


def _as_cp1252(stray: re.Match[str]) -> str:
    return stray[0].encode(errors="surrogateescape").decode("cp1252", errors="replace")


def byte_positions(text: bytes, byte: int) -> Rows:
    return np.concatenate([start + np.flatnonzero(piece == byte) for start, piece in _pieces(text)])


def count_byte(text: bytes, byte: int) -> int:
    return sum(int(np.count_nonzero(piece == byte)) for _, piece in _pieces(text))


def _pieces(text: bytes) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    """Small enough for a comparison's result to stay in the processor's cache."""
    array = np.frombuffer(text, np.uint8)
    for start in range(0, max(len(array), 1), _PIECE_BYTES):
        yield start, array[start : start + _PIECE_BYTES]


def outside_quotes(places: Rows, quotes: Rows) -> NDArray[np.bool_]:
    return np.asarray(np.searchsorted(quotes, places) % 2 == 0)


def unclosed_quote(name: str, line: int) -> InputError:
    return BadLinesError(
        f"{name}, line {line}: a quote is never closed, or the file is cut short", [line]
    )


def with_newlines(text: bytes, *, finished: bool) -> bytes:
    """End every line in LF or CRLF. An unfinished text's last CR may yet get its LF."""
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


def check_line_lengths(name: str, ends: Rows, size: int, first_line: int) -> None:
    too_long = np.flatnonzero(np.diff(ends, prepend=0, append=size) > limits.MAX_LINE_BYTES)
    if len(too_long):
        raise _too_long(name, first_line + too_long)


def _too_long(name: str, lines: Rows) -> BadLinesError:
    return BadLinesError(
        f"{name}, line {lines[0]}: longer than the limit of {limits.MAX_LINE_BYTES:,} bytes", lines
    )


def cut_lines(rest: bytes, data: bytes, ends: bytes = b"\n") -> tuple[bytes, bytes]:
    """The whole lines, with TOO_LONG for one past the limit, and the new rest.

    ``data`` is itself within the limit, so only the line that ``rest`` begins can pass it.
    """
    last = max(map(data.rfind, ends)) + 1
    if not last:
        return b"", (rest + data)[: limits.MAX_LINE_BYTES]
    first = min(at for at in map(data.find, ends) if at >= 0)
    if len(rest) + first + len(b"\r\n") > limits.MAX_LINE_BYTES:
        return TOO_LONG + data[first:last], data[last:]
    return rest + memoryview(data)[:last], data[last:]


def short_lines(stream: Stream, size: int) -> Iterator[bytes]:
    """A stream in pieces that end with a line, and have TOO_LONG for one past the limit."""
    rest = b""
    while data := stream.read(min(size, limits.MAX_LINE_BYTES)):
        lines, rest = cut_lines(rest, data, b"\r\n")
        if lines:
            yield lines
    if rest:
        yield TOO_LONG + b"\n" if len(rest) >= limits.MAX_LINE_BYTES else rest


def without_long_lines(name: str, text: bytes, first_line: int, on_bad: OnBad) -> bytes:
    """Blanks each TOO_LONG, which keeps the other lines' numbers."""
    if TOO_LONG[:1] not in text:
        return text
    lines = text.split(b"\n")
    if places := [at for at, line in enumerate(lines) if line.rstrip(b"\r") == TOO_LONG]:
        on_bad(_too_long(name, first_line + np.array(places)))
    for at in places:
        lines[at] = b""
    return b"\n".join(lines)
