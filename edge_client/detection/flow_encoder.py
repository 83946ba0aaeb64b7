"""From a parsed batch to flows that the model and the baseline can score."""

import logging
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from edge_client.baseline.points import PointBuilder
from edge_client.detection.batches import FlowBatch, category_column, point_category_column
from edge_client.detection.loaded_model import LoadedModel
from edge_client.ingest.extraction.cells import MISSING
from edge_client.ingest.extraction.endpoints import endpoints
from edge_client.ingest.extraction.extractor import Features
from edge_client.ingest.extraction.labels import LabelIndex
from edge_client.ingest.extraction.portable import PORTABLE
from edge_client.ingest.formats.source import BadLinesError, Repairs
from edge_client.ingest.live.parsing import ParsedBatch
from shared_models.config.read_options import ReadOptions
from shared_models.flows.encoder import ColumnEncoder, Encoded
from shared_models.flows.host_counts import (
    HOST_COUNT_NAMES,
    Contacts,
    RunningHostCounts,
    no_contacts_error,
)
from shared_models.flows.survey import category_key
from shared_models.flows.table import NO_PORT, Schema
from shared_models.util.errors import InputError

_OPTIONAL_ROLES = {"protocol": "protocol", "port_class": "destination_port"}

_log = logging.getLogger(__name__)


def encode(encoding: ColumnEncoder, features: Features, metadata: pl.DataFrame) -> FlowBatch:
    codes = np.empty((len(metadata), len(features.categories)), np.int64)
    for column, (local, _) in enumerate(features.categories):
        codes[:, column] = local
    values = [values for _, values in features.categories]
    texts = [
        pl.Series(category_column(index), values[column], pl.String).gather(codes[:, column])
        for index, column in enumerate(encoding.category_columns)
    ]
    encoded = Encoded(
        encoding.scale(features.numeric),
        encoding.encode_categories(codes, encoding.lookups(values)),
    )
    return FlowBatch(features.numeric[:, encoding.numeric_columns], encoded, metadata.hstack(texts))


def read_contacts(
    parsed: ParsedBatch, ends: pl.DataFrame | None = None
) -> tuple[Contacts, NDArray[np.uint64]]:
    """With each flow's device. The endpoints, if they are at hand, save reading the ports again."""
    extractor = parsed.parser.extractor
    hosts = extractor.hosts(parsed.flows)
    ports = (
        extractor.ports(parsed.flows)
        if ends is None
        else ends["dest_port"].fill_null(NO_PORT).to_numpy()
    )
    return Contacts(parsed.times, hosts["source_host"], hosts["destination_host"], ports), hosts[
        "device"
    ]


class FlowEncoder:
    """For one log."""

    def __init__(
        self,
        model: LoadedModel,
        counts: NDArray[np.float32] | None = None,
        *,
        labels: ReadOptions | None = None,
        point_schema: Schema | None = None,
    ) -> None:
        """``counts`` are the model's per-host counts of all rows, where these are in no time order.

        With ``labels`` the flows are to be learned, and carry what labels them.
        """
        self._counts, self._point_schema = counts, point_schema
        self._labels = LabelIndex(labels.benign) if labels else None
        self._points: PointBuilder | None = None
        self._running: RunningHostCounts | None = None
        self.switch_model(model)

    def switch_model(self, model: LoadedModel) -> None:
        """The baseline's counts go on, if its features stay the same."""
        encoder, schema = model.spec.encoder, model.schema
        derived = HOST_COUNT_NAMES if encoder.host_seconds else ()
        self._model = model
        self._encoding = ColumnEncoder(encoder, schema.numeric + derived, schema.categorical)
        self._running = RunningHostCounts(encoder.host_seconds) if encoder.host_seconds else None
        self._is_settled = False
        # Training lets a data set do without these two, so only a model that had them needs them.
        self._needed = {
            feature.name: _OPTIONAL_ROLES[feature.name]
            for feature in encoder.categorical
            if schema == PORTABLE and feature.keys != (category_key(MISSING),)
        }

    def encode_batch(self, parsed: ParsedBatch, first_row: int) -> FlowBatch:
        layout = parsed.parser.layout
        if lacking := [name for name, role in self._needed.items() if role not in layout.roles]:
            raise InputError(
                f"{parsed.parser.source.name}: lacks features of the model: {', '.join(lacking)}"
            )
        features, rows = parsed.features, first_row + np.arange(len(parsed.times))
        ends = endpoints(parsed.flows, layout)
        contacts, device = read_contacts(parsed, ends)
        if self._running:
            if not {"time", "source_address", "destination_address"} <= layout.roles.keys():
                raise no_contacts_error(layout.description.name)
            counts = self._running.add(contacts) if self._counts is None else self._counts[rows]
            features = Features(np.hstack([features.numeric, counts]), features.categories)
        maker = self._maker_for(parsed)
        its_features = self._features(parsed, maker.schema)
        points = maker.build(its_features, contacts, device).hstack(
            [
                pl.Series(point_category_column(at), values, pl.String).gather(codes)
                for at, (codes, values) in enumerate(its_features.categories)
            ]
        )
        metadata = ends.hstack(
            [
                *points,
                pl.Series("row", rows),
                pl.Series("line", parsed.flows.lines),
                *self._labelling(parsed),
            ]
        )
        return replace(encode(self._encoding, features, metadata), point_schema=maker.schema)

    def _maker_for(self, parsed: ParsedBatch) -> PointBuilder:
        """Of the baseline's features, or portable ones, which outlast models, or the model's."""
        if self._points is None or not self._is_settled:
            model, schema = self._model, self._model.schema
            wanted = self._point_schema or model.baseline_schema
            for choice in filter(None, (PORTABLE, wanted)):
                with suppress(InputError):
                    parsed.parser.extractor.for_schema(choice)
                    schema = choice
            if wanted and wanted != schema:
                if self._point_schema:
                    raise InputError(
                        f"{parsed.parser.source.name} has other features than the files before it"
                    )
                _log.warning(
                    "%s lacks the baseline's features, so the shared score tells what is novel",
                    parsed.parser.source.name,
                )
            counting = bool(wanted or self._labels)
            if not (self._points and self._points.schema == schema and self._points.is_counting):
                self._points = PointBuilder(schema, counting=counting)
            self._is_settled = True
        return self._points

    def _features(self, parsed: ParsedBatch, schema: Schema) -> Features:
        if schema == self._model.schema:
            return parsed.features
        extractor, flows = parsed.parser.extractor.for_schema(schema), parsed.flows
        while True:
            try:
                return extractor.features(flows, Repairs())
            except BadLinesError as error:  # in a cell that the model does not need
                is_good = pl.Series(~np.isin(flows.lines, error.lines))
                if is_good.all():
                    raise
                flows = replace(flows, cells=flows.cells.select(pl.when(is_good).then(pl.all())))

    def _labelling(self, parsed: ParsedBatch) -> list[pl.Series]:
        if self._labels is None:
            return []
        layout, extractor = parsed.parser.layout, parsed.parser.extractor
        label = self._labels.read(parsed.flows, layout, Repairs())
        benign = [known.benign for known in self._labels.labels(Repairs())]
        starts = np.full(len(label), np.nan)
        with suppress(BadLinesError):
            starts = extractor.times(parsed.flows, Repairs(), "start")
        return [
            pl.Series("label", [*benign, None], pl.Boolean).gather(label),
            pl.Series("start", starts, nan_to_null=True),
        ]
