"""Batches of cells to features, as in training, except that a bad line is counted and skipped."""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from edge_client.ingest.extraction.clock import Clock, Seconds
from edge_client.ingest.extraction.extractor import Extractor, Features
from edge_client.ingest.extraction.layout import Layout
from edge_client.ingest.formats.containers import Member
from edge_client.ingest.formats.lines import TextSource, around_bad_lines
from edge_client.ingest.formats.source import BadLinesError, Batch, Repairs, Source, Wanted
from edge_client.ingest.live.chunks import CHUNK_BYTES
from shared_models.config.read_options import ReadOptions
from shared_models.flows.table import Schema

_REMIND_SECONDS = 60

_log = logging.getLogger(__name__)


class BadLines:
    """Counts them, and names one a minute."""

    def __init__(self, *, silent: bool = False) -> None:
        self.count = 0
        self.first_cause: str | None = None
        self._said = np.inf if silent else -np.inf

    def add(self, error: BadLinesError) -> None:
        self.count += len(error.lines)
        self.first_cause = self.first_cause or str(error)
        if time.monotonic() - self._said > _REMIND_SECONDS:
            self._said = time.monotonic()
            _log.warning("skipped a bad line: %s", error)


def lenient_batches(
    source: Source, member: Member, wanted: Wanted, bad: BadLines
) -> Iterator[Batch]:
    if isinstance(source, TextSource):
        with member.open() as stream:
            for lines, first_line in source.blocks(stream, Repairs(), 2 * CHUNK_BYTES, bad.add):
                yield _parse(source, lines, first_line, wanted, bad)
    else:
        yield from source.batches(member, wanted, Repairs())


def _parse(
    source: TextSource, lines: bytes, first_line: int, wanted: Wanted, bad: BadLines
) -> Batch:
    return around_bad_lines(
        lambda text: source.parse(text, first_line, wanted, Repairs()), lines, first_line, bad.add
    )


@dataclass(frozen=True)
class Parsed:
    flows: Batch
    features: Features
    times: Seconds
    parser: "FlowParser"


class FlowParser:
    """For one file. Raises InputError if the file lacks features of the ``schema``."""

    def __init__(
        self, source: Source, layout: Layout, schema: Schema, options: ReadOptions, bad: BadLines
    ) -> None:
        description = layout.description
        clock = Clock(options.date_order or description.date_order, description.afternoon_before)
        self.source, self.layout = source, layout
        self.extractor = Extractor(source, layout, schema, clock)
        self._bad = bad

    def of_file(self, member: Member) -> Iterator[Parsed]:
        for batch in lenient_batches(self.source, member, self.extractor.wanted, self._bad):
            yield from self._of_batch(batch)

    def of_lines(self, lines: bytes, first_line: int) -> Iterator[Parsed]:
        """One batch, or none if the lines hold no flow."""
        assert isinstance(self.source, TextSource)
        return self._of_batch(
            _parse(self.source, lines, first_line, self.extractor.wanted, self._bad)
        )

    def _of_batch(self, batch: Batch) -> Iterator[Parsed]:
        flows = self.extractor.flows(batch, Repairs())
        while len(flows.cells):
            try:
                self._refuse_empty_objects(flows)
                features = self.extractor.features(flows, Repairs())
                times = self.extractor.times(flows, Repairs())
            except BadLinesError as error:
                self._bad.add(error)
                flows = flows.filter(pl.Series(~np.isin(flows.lines, error.lines)))
            else:
                yield Parsed(flows, features, times, self)
                return

    def _refuse_empty_objects(self, flows: Batch) -> None:
        if not self.source.omits_empty_columns:
            return
        unused = self.layout.guessed - self.extractor.wanted.numbers
        known = [column for column in flows.cells if column.name not in unused]
        if known and all(column.has_nulls() for column in known):
            empty = pl.DataFrame(known).select(pl.all_horizontal(pl.all().is_null())).to_series()
            if len(rows := empty.arg_true().to_numpy()):
                message = f"{flows.where(rows[0])}: the object has no field of a flow"
                raise BadLinesError(message, flows.lines[rows])
