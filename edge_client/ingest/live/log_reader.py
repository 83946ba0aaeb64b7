"""Parses the chunks of a log whose header may arrive late, be repeated, or change."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress

from edge_client.ingest.datasets.description import load_description
from edge_client.ingest.extraction.guessing import NUMBER
from edge_client.ingest.extraction.layout import lay_out_for_scoring
from edge_client.ingest.formats.bad_lines import BadLines
from edge_client.ingest.formats.lines import without_long_lines
from edge_client.ingest.formats.opening import QUICK_HEAD_BYTES, open_text_leniently
from edge_client.ingest.live.chunks import CHUNK_BYTES, Chunk
from edge_client.ingest.live.parsing import FlowParser, ParsedBatch
from shared_models.config.read_options import ReadOptions
from shared_models.flows.table import Schema
from shared_models.util.errors import InputError

_ZEEK_HEADER = b"#separator"
_ROW = re.compile(rb"^[^#%@\s]", re.MULTILINE)


class LogReader:
    def __init__(
        self,
        name: str,
        schema: Schema | None,
        options: ReadOptions,
        bad: BadLines,
        header: bytes = b"",
    ) -> None:
        """Pass an earlier reader's ``header`` to resume in the middle of a log.

        Without a ``schema``, the features are the log's own numeric columns.
        """
        self.header = header
        self._name, self._schema, self._options, self._bad = name, schema, options, bad
        self._custom = load_description(options.description) if options.description else None
        self._parser: FlowParser | None = None
        self._pending: Chunk | None = None

    @property
    def has_pending_lines(self) -> bool:
        """Whether some lines are held back until a first row shows their format."""
        return self._pending is not None

    def restart(self, header: bytes) -> None:
        self.header, self._parser, self._pending = header, None, None

    def parser_for(self, schema: Schema) -> FlowParser | None:
        """Return None before the format is known. Raise InputError if the log lacks features."""
        old = self._parser
        return old and FlowParser(old.source, old.layout, schema, self._options, self._bad)

    def set_schema(self, schema: Schema) -> None:
        self._parser, self._schema = self.parser_for(schema), schema

    def read(self, chunk: Chunk) -> Iterator[tuple[Chunk, ParsedBatch]]:
        """Yield each batch of flows with the lines that it came from."""
        lines = without_long_lines(self._name, *chunk, self._bad.add)
        for piece in _cut_before_headers(chunk._replace(lines=lines)):
            if piece.first_line == 1 or piece.lines.startswith(_ZEEK_HEADER):
                self._pending = piece._replace(lines=piece.lines.removeprefix(codecs.BOM_UTF8))
            elif self._pending:
                self._pending = self._pending._replace(lines=self._pending.lines + piece.lines)
            elif self._parser is None:
                self._pending = piece
            else:
                yield from self._parse(self._parser, piece)
            if self._pending and self._can_detect_format(self._pending.lines):
                yield from self.finish()

    def finish(self) -> Iterator[tuple[Chunk, ParsedBatch]]:
        """Detect the format of the pending lines, and parse them."""
        if self._pending is None:
            return
        (lines, first_line), self._pending = self._pending, None
        source = None
        if first_line == 1 or lines.startswith(_ZEEK_HEADER) or not self.header:
            # A truncated log continues without a header, so the old one may still apply.
            with suppress(*([InputError] if self._parser or self.header else [])):
                source = open_text_leniently(self._name, lines)
        if source and (source.has_header or not self.header):
            *header, lines = lines.split(b"\n", source.skipped_lines)
            self.header = b"".join(line + b"\n" for line in header)
            first_line += source.skipped_lines
        else:
            source = None if self._parser else open_text_leniently(self._name, self.header + lines)
        if source:
            layout = lay_out_for_scoring(source, self._custom, self._options)
            numbers = tuple(name for name, kind in layout.kinds.items() if kind == NUMBER)
            schema = self._schema or Schema(numbers, ())
            self._parser = FlowParser(source, layout, schema, self._options, self._bad)
        assert self._parser is not None
        yield from self._parse(self._parser, Chunk(lines, first_line))

    def _can_detect_format(self, lines: bytes) -> bool:
        needs_no_header = self.header or lines.lstrip().startswith((b"{", b"#"))
        rows = len(_ROW.findall(lines, 0, QUICK_HEAD_BYTES))
        return rows >= (1 if needs_no_header else 2) or len(lines) > CHUNK_BYTES

    @staticmethod
    def _parse(parser: FlowParser, chunk: Chunk) -> Iterator[tuple[Chunk, ParsedBatch]]:
        return ((chunk, parsed) for parsed in parser.parse_lines(*chunk))


def _cut_before_headers(chunk: Chunk) -> Iterator[Chunk]:
    lines, first_line = chunk
    while end := lines.find(b"\n" + _ZEEK_HEADER) + 1:
        yield Chunk(lines[:end], first_line)
        lines, first_line = lines[end:], first_line + lines.count(b"\n", 0, end)
    yield Chunk(lines, first_line)
