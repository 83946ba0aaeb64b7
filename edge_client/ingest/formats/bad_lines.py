"""Skips and counts bad lines. A detector must keep going, where training would refuse the file."""

import logging
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from edge_client.ingest.formats.containers import Member
from edge_client.ingest.formats.lines import BadLinesHandler, TextSource
from edge_client.ingest.formats.source import BadLinesError, Batch, Repairs, Source, WantedColumns

BLOCK_BYTES = 1 << 20
_WARNING_INTERVAL_SECONDS = 60
_Result = TypeVar("_Result")

_log = logging.getLogger(__name__)


class BadLines:
    """Counts bad lines, and logs at most one warning a minute."""

    def __init__(self, *, silent: bool = False) -> None:
        self.count = 0
        self.first_cause: str | None = None
        self._warned_at = np.inf if silent else -np.inf

    def add(self, error: BadLinesError) -> None:
        self.count += len(error.lines)
        self.first_cause = self.first_cause or str(error)
        if time.monotonic() - self._warned_at > _WARNING_INTERVAL_SECONDS:
            self._warned_at = time.monotonic()
            _log.warning("skipped a bad line: %s", error)


def lenient_batches(
    source: Source, member: Member, wanted: WantedColumns, bad: BadLines
) -> Iterator[Batch]:
    """Like `Source.batches`, but bad lines of text are skipped and counted in ``bad``."""
    if isinstance(source, TextSource):
        with member.open() as stream:
            for lines, first_line in source.blocks(stream, Repairs(), BLOCK_BYTES, bad.add):
                yield parse_leniently(source, lines, first_line, wanted, bad)
    else:
        yield from source.batches(member, wanted, Repairs())


def parse_leniently(
    source: TextSource, lines: bytes, first_line: int, wanted: WantedColumns, bad: BadLines
) -> Batch:
    return retry_without_bad_lines(
        lambda text: source.parse(text, first_line, wanted, Repairs()), lines, first_line, bad.add
    )


def retry_without_bad_lines(
    parse: Callable[[bytes], _Result],
    text: bytes,
    first_line: int,
    on_bad: BadLinesHandler | None = None,
) -> _Result:
    """Call ``parse`` until it succeeds. Refused lines are blanked, so line numbers stay right."""
    while True:
        try:
            return parse(text)
        except BadLinesError as error:
            lines = text.split(b"\n")
            indices = [n - first_line for n in error.lines if 0 <= n - first_line < len(lines)]
            if not any(lines[at] for at in indices):
                raise
            for at in indices:
                lines[at] = b""
            text = b"\n".join(lines)
            if on_bad:
                on_bad(error)
