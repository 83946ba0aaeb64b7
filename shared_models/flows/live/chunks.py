"""A growing text as chunks of whole lines, in bounded memory."""

from typing import NamedTuple

from shared_models.flows import limits

CHUNK_BYTES = 1 << 19
_TOO_LONG = b"(a line past the limit)\n"


class Chunk(NamedTuple):
    lines: bytes
    first_line: int
    """Its number in the file. With 1, a new file begins."""


class LineCutter:
    """Holds back a half-written line until its end comes."""

    def __init__(self, line: int = 1) -> None:
        self.line = line
        self.rest = b""

    def cut(self, data: bytes) -> Chunk | None:
        text = self.rest + data
        end = text.rfind(b"\n") + 1
        lines, self.rest = text[:end], text[end:]
        # A writer that keeps its offset through a truncation leaves a hole of zeros.
        lines = lines.replace(b"\0", b"")
        if len(self.rest) > limits.MAX_LINE_BYTES:
            lines += _TOO_LONG * bool(self.rest.strip(b"\0"))
            self.rest = b""
        return self._numbered(lines)

    def finish(self) -> Chunk | None:
        """The last line, if the text ends without a line end."""
        return self.cut(b"\n") if self.rest else None

    def _numbered(self, lines: bytes) -> Chunk | None:
        first = self.line
        self.line += lines.count(b"\n")
        return Chunk(lines, first) if lines else None
