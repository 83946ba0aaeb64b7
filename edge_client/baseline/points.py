"""Flows as a baseline sees them: one table, whether they come from a log or from stored arrays.

| column | holds |
|---|---|
| `values` | The numeric features, unscaled |
| `counts` | What the source did lately, or NaN |
| `keys` | Hashes of the device, the port and each category; 0 where that is not known |
| `time`, `source`, `behaviour` | What alerts are grouped by |
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from edge_client.baseline.activity import COUNT_NAMES, Keys, SourceActivity
from edge_client.ingest.extraction.cells import MISSING, hash_texts
from edge_client.ingest.extraction.extractor import Features
from edge_client.ingest.extraction.portable import PORT_CLASSES, PORTABLE
from edge_client.ingest.order import trends_forward
from shared_models.flows.host_counts import Contacts
from shared_models.flows.table import NO_HOST, NO_PORT, FlowTable, Rows, Schema

POINT_COLUMNS = ("values", "counts", "keys", "time", "source", "behaviour")
DEVICE, PORT = 0, 1
"""Columns of `keys`."""
_SYSTEM_PORTS = 1024
_FLOWS_TO_JUDGE_ORDER, _MOST_JUDGED = 200, 2000
_ROWS_IN_A_PART = 1 << 14
_SENT_PACKETS, _GOT_PACKETS, _SENT_BYTES, _GOT_BYTES = range(1, 5)
_SIZES = (3e4, 1e6, 3e7)
_PROTOCOLS = ("tcp", "udp", "icmp")


class PointMaker:
    """For one log, batch by batch."""

    def __init__(self, schema: Schema, *, counting: bool = True) -> None:
        self.schema, self.is_counting = schema, counting
        self._activity = SourceActivity() if counting else None
        self._is_begun = False

    def points(self, features: Features, contacts: Contacts, device: Keys) -> pl.DataFrame:
        """``features`` are those of the schema."""
        count, is_portable = len(device), self.schema == PORTABLE
        if not self._is_begun and not _may_be_in_order(contacts.time):
            self._activity = None
        self._is_begun = True
        counts = np.full((count, len(COUNT_NAMES)), np.nan, np.float32)
        if self._activity:
            unanswered = features.numeric[:, _GOT_PACKETS] == 0 if is_portable else False
            counts = self._activity.add(contacts, np.broadcast_to(unanswered, count))
        keys = np.empty((count, 2 + len(features.categories)), np.uint32)
        keys[:, DEVICE] = device
        # Higher ports are often drawn at random, and their class stands for them.
        keys[:, PORT] = np.minimum(contacts.port, _SYSTEM_PORTS) - NO_PORT
        for at, (codes, names) in enumerate(features.categories, start=2):
            keys[:, at] = hash_texts(names)[codes]
        if is_portable:  # its ports of ICMP are types and codes, which sensors do not agree on
            keys[_is_among(features.categories[1], MISSING), PORT] = 0
        return pl.DataFrame(
            {
                "values": features.numeric if self.schema.numeric else np.zeros((count, 1), "f"),
                "counts": counts,
                "keys": keys,
                "time": contacts.time,
                "source": contacts.source,
                "behaviour": _behaviours(features) if is_portable else np.zeros(count, np.int16),
            }
        )


def bare_points(count: int) -> pl.DataFrame:
    """Of flows of which nothing is known."""
    nobody = np.zeros(count, np.uint64)
    contacts = Contacts(np.full(count, np.nan), nobody, nobody, np.full(count, NO_PORT, np.int32))
    return PointMaker(Schema((), ())).points(
        Features(np.empty((count, 0), "f"), []), contacts, nobody
    )


def table_points(table: FlowTable, rows: Rows) -> Iterator[tuple[Rows, pl.DataFrame]]:
    """Parts of these rows, each with its points. Each file is counted by itself, as a log is."""

    def column(values: NDArray[Any] | None, part: Rows, absent: np.generic) -> NDArray[Any]:
        return np.full(len(part), absent) if values is None else np.asarray(values)[part]

    no_host = np.uint64(NO_HOST)
    for of_file in np.split(rows, np.flatnonzero(np.diff(np.asarray(table.file)[rows])) + 1):
        maker = PointMaker(table.schema)
        for start in range(0, len(of_file), _ROWS_IN_A_PART):
            part = of_file[start : start + _ROWS_IN_A_PART]
            codes = np.asarray(table.codes)[part].T
            features = Features(
                np.asarray(table.numeric)[part],
                list(zip(codes, map(list, table.categories), strict=True)),
            )
            contacts = Contacts(
                column(table.time, part, np.float64("nan")),
                column(table.source_host, part, no_host),
                column(table.destination_host, part, no_host),
                column(table.destination_port, part, np.int32(NO_PORT)),
            )
            yield part, maker.points(features, contacts, column(table.device, part, no_host))


def _may_be_in_order(times: NDArray[np.float64]) -> bool:
    """A live sensor's first few flows show nothing, and are in order by their nature."""
    known = times[~np.isnan(times)][:_MOST_JUDGED]
    is_brief = len(known) < _FLOWS_TO_JUDGE_ORDER or bool(np.ptp(known) < 60)
    return is_brief or trends_forward(known)


def _is_among(category: tuple[NDArray[np.integer], Sequence[str]], name: str) -> NDArray[np.bool_]:
    codes, names = category
    found: NDArray[np.bool_] = np.array([one == name for one in names], np.bool_)[codes]
    return found


def _behaviours(features: Features) -> NDArray[np.int16]:
    """A number that is the same for like flows: by protocol, service, size and direction.

    Flows that got no real answer are alike whatever their port, as a scan tries many.
    """
    numbers, (protocols, protocol_names), (ports, port_names) = (
        features.numeric,
        *features.categories,
    )
    numbered = [_PROTOCOLS.index(name) + 1 if name in _PROTOCOLS else 0 for name in protocol_names]
    protocol = np.array(numbered, np.int16)[protocols]
    service = np.array([PORT_CLASSES.index(name) + 1 for name in port_names], np.int16)[ports]
    sent, got = numbers[:, _SENT_BYTES], numbers[:, _GOT_BYTES]
    is_probe = numbers[:, _GOT_PACKETS] <= (protocol == 1)  # a refusal is one packet
    size = np.searchsorted(_SIZES, np.fmax(sent, got))
    bulk = 2 * size + ((size > 0) & (sent > got))
    behaviours: NDArray[np.int16] = (
        (service * ~is_probe * 2 * (len(_SIZES) + 1) + bulk) * (len(_PROTOCOLS) + 1) + protocol
    ).astype(np.int16)
    return behaviours
