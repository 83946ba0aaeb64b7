"""Cuts a growing text into chunks of whole lines, in bounded memory."""

from typing import NamedTuple

from edge_client.ingest.formats.lines import cut_lines

CHUNK_BYTES = 1 << 19


class Chunk(NamedTuple):
    lines: bytes
    first_line: int
    """The number of the first line in its file. A chunk with 1 begins a new file."""


class LineCutter:
    """Returns whole lines, and holds back a partly written line until its end arrives."""

    def __init__(self, line: int = 1) -> None:
        self.line = line
        self.rest = b""

    def cut(self, data: bytes) -> Chunk | None:
        # A writer that keeps its offset through a truncation leaves a hole of zeros.
        lines, self.rest = cut_lines(self.rest, data.replace(b"\0", b""))
        first = self.line
        self.line += lines.count(b"\n")
        return Chunk(lines, first) if lines else None

    def finish(self) -> Chunk | None:
        """Return the last line, if the text ends without a line end."""
        return self.cut(b"\n") if self.rest else None
