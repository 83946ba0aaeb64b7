"""Extracts features as training does, except that bad lines are counted and skipped."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from edge_client.ingest.extraction.extractor import Extractor, Features
from edge_client.ingest.extraction.layout import Layout
from edge_client.ingest.extraction.times import Seconds, TimeParser
from edge_client.ingest.formats.bad_lines import BadLines, lenient_batches, parse_leniently
from edge_client.ingest.formats.containers import Member
from edge_client.ingest.formats.lines import TextSource
from edge_client.ingest.formats.source import BadLinesError, Batch, Repairs, Source
from shared_models.config.read_options import ReadOptions
from shared_models.flows.table import Schema


@dataclass(frozen=True)
class ParsedBatch:
    flows: Batch
    features: Features
    times: Seconds
    parser: "FlowParser"


class FlowParser:
    """Parses one file. Raises InputError if the file lacks features of ``schema``."""

    def __init__(
        self, source: Source, layout: Layout, schema: Schema, options: ReadOptions, bad: BadLines
    ) -> None:
        time_parser = TimeParser.for_dataset(layout.description, options)
        self.source, self.layout = source, layout
        self.extractor = Extractor(source, layout, schema, time_parser)
        self._bad = bad

    def parse_file(self, member: Member) -> Iterator[ParsedBatch]:
        for batch in lenient_batches(self.source, member, self.extractor.wanted, self._bad):
            yield from self._parse_batch(batch)

    def parse_lines(self, lines: bytes, first_line: int) -> Iterator[ParsedBatch]:
        """Yield one batch, or none if the lines hold no flow."""
        assert isinstance(self.source, TextSource)
        return self._parse_batch(
            parse_leniently(self.source, lines, first_line, self.extractor.wanted, self._bad)
        )

    def _parse_batch(self, batch: Batch) -> Iterator[ParsedBatch]:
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
                yield ParsedBatch(flows, features, times, self)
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
