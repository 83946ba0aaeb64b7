"""Scores one log's flows as they come, in the windows and with the counts that `evaluate` uses."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from edge_client.detection.flows import Flows, Scored, category_column
from edge_client.detection.judge import Judge
from shared_models.errors import InputError
from shared_models.flows.encoder import Encoded, Encoding
from shared_models.flows.extraction.cells import MISSING
from shared_models.flows.extraction.endpoints import endpoints
from shared_models.flows.extraction.extractor import Features
from shared_models.flows.extraction.portable import PORTABLE
from shared_models.flows.host_counts import (
    HOST_COUNT_NAMES,
    Contacts,
    RunningHostCounts,
    lacks_contacts,
)
from shared_models.flows.live.parsing import Parsed
from shared_models.flows.survey import category_key
from shared_models.flows.windows import RunningWindows, Windows

_OPTIONAL_ROLES = {"protocol": "protocol", "port_class": "destination_port"}


def encode(encoding: Encoding, features: Features, facts: pl.DataFrame) -> Flows:
    codes = np.empty((len(facts), len(features.categories)), np.int64)
    for column, (local, _) in enumerate(features.categories):
        codes[:, column] = local
    values = [values for _, values in features.categories]
    texts = [
        pl.Series(category_column(index), values[column], pl.String).gather(codes[:, column])
        for index, column in enumerate(encoding.category_columns)
    ]
    encoded = Encoded(
        encoding.scaled(features.numeric), encoding.coded(codes, encoding.lookups(values))
    )
    return Flows(features.numeric[:, encoding.numeric_columns], encoded, facts.hstack(texts))


class Preparer:
    """From a parsed batch to encoded flows."""

    def __init__(self, judge: Judge, counts: NDArray[np.float32] | None = None) -> None:
        """``counts`` are the per-host counts of all rows, where these are in no time order."""
        encoder, schema = judge.blueprint.encoder, judge.schema
        derived = HOST_COUNT_NAMES if encoder.host_seconds else ()
        self._encoding = Encoding(encoder, schema.numeric + derived, schema.categorical)
        self._running = RunningHostCounts(encoder.host_seconds) if encoder.host_seconds else None
        self._counts = counts
        # Training lets a data set do without these two, so only a model that had them needs them.
        self._needed = {
            feature.name: _OPTIONAL_ROLES[feature.name]
            for feature in encoder.categorical
            if schema == PORTABLE and feature.keys != (category_key(MISSING),)
        }

    def prepare(self, parsed: Parsed, first_row: int) -> Flows:
        roles = parsed.parser.layout.roles
        if lacking := [name for name, role in self._needed.items() if role not in roles]:
            raise InputError(
                f"{parsed.parser.source.name}: lacks features of the model: {', '.join(lacking)}"
            )
        features, rows = parsed.features, first_row + np.arange(len(parsed.times))
        if self._running:
            counts = (
                self._running.add(_contacts(parsed)) if self._counts is None else self._counts[rows]
            )
            features = Features(np.hstack([features.numeric, counts]), features.categories)
        facts = endpoints(parsed.flows, parsed.parser.layout).hstack(
            [
                pl.Series("time", parsed.times),
                pl.Series("row", rows),
                pl.Series("line", parsed.flows.lines),
            ]
        )
        return encode(self._encoding, features, facts)


def _contacts(parsed: Parsed) -> Contacts:
    layout, extractor = parsed.parser.layout, parsed.parser.extractor
    if not {"time", "source_address", "destination_address"} <= layout.roles.keys():
        raise lacks_contacts(layout.description.name)
    hosts, ports = extractor.hosts(parsed.flows), extractor.ports(parsed.flows)
    return Contacts(parsed.times, hosts["source_host"], hosts["destination_host"], ports)


class Scorer:
    def __init__(self, judge: Judge, *, in_order: bool) -> None:
        self.judge = judge
        window = judge.blueprint.settings.window
        self._windows = RunningWindows(window) if window.spans_flows and in_order else None
        self._held: Flows | None = None
        """The flows that a window to come may hold."""

    @property
    def waiting(self) -> int:
        """Flows whose window is not yet full."""
        if self._windows is None or self._held is None:
            return 0
        return self._windows.first + len(self._held) - self._windows.scored

    def push(self, flows: Flows) -> Iterator[Scored]:
        if self._windows is None:
            singles = Windows(1, np.arange(len(flows)), np.zeros(len(flows), np.int16))
            yield self.judge.verdicts(flows, self.judge.logits(flows.encoded, [singles]))
        else:
            self._held = self._held.then(flows) if self._held else flows
            self._windows.add(flows.facts["time"].to_numpy())
            yield from self._score(flush=False)

    def flush(self) -> Iterator[Scored]:
        """Scores the waiting flows in a window that ends with them."""
        return self._score(flush=True)

    def _score(self, *, flush: bool) -> Iterator[Scored]:
        windows, held = self._windows, self._held
        if windows is None or held is None:
            return
        first, scored = windows.first, windows.scored
        due = [group._replace(starts=group.starts - first) for group in windows.due(flush=flush)]
        self._held = held.take(slice(windows.first - first, None))
        if due:
            flows = held.take(slice(scored - first, windows.scored - first))
            yield self.judge.verdicts(flows, self.judge.logits(held.encoded, due))
