"""Points: the table in which a baseline sees flows, whether they come from a log or from files.

| Column | Holds |
|---|---|
| `values` | The numeric features, unscaled |
| `counts` | The source's recent activity, or NaN |
| `keys` | The device, the port and each category as integers, with 0 for an unknown one |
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
"""These are columns of `keys`."""
_SYSTEM_PORTS = 1024
MIN_FLOWS_FOR_ORDER, _MAX_FLOWS_FOR_ORDER = 200, 2000
_ROWS_PER_PART = 1 << 14
_RECEIVED_PACKETS, _SENT_BYTES, _RECEIVED_BYTES = 2, 3, 4
"""These are columns of the portable numeric features."""
_SIZES = (3e4, 1e6, 3e7)
_PROTOCOLS = ("tcp", "udp", "icmp")


class PointBuilder:
    """Builds the points of one log, batch by batch."""

    def __init__(self, schema: Schema, *, counting: bool = True) -> None:
        self.schema, self.is_counting = schema, counting
        self._activity = SourceActivity() if counting else None
        self._has_started = False

    def build(self, features: Features, contacts: Contacts, device: Keys) -> pl.DataFrame:
        """Build a batch's points. The ``features`` must be those of the builder's schema."""
        count, is_portable = len(device), self.schema == PORTABLE
        if not self._has_started and not _may_be_in_order(contacts.time):
            self._activity = None
        self._has_started = True
        counts = np.full((count, len(COUNT_NAMES)), np.nan, np.float32)
        if self._activity:
            unanswered = features.numeric[:, _RECEIVED_PACKETS] == 0 if is_portable else False
            counts = self._activity.add(contacts, np.broadcast_to(unanswered, count))
        keys = np.empty((count, 2 + len(features.categories)), np.uint32)
        keys[:, DEVICE] = device
        # Higher ports are often chosen at random, so only their port class tells them apart.
        keys[:, PORT] = np.minimum(contacts.port, _SYSTEM_PORTS) - NO_PORT
        for at, (codes, names) in enumerate(features.categories, start=2):
            keys[:, at] = hash_texts(names)[codes]
        if is_portable:  # ICMP's "ports" are types and codes, which sensors log differently
            keys[_has_value(features.categories[1], MISSING), PORT] = 0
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


def blank_points(count: int) -> pl.DataFrame:
    """Points for flows about which nothing is known."""
    no_hosts = np.zeros(count, np.uint64)
    contacts = Contacts(
        np.full(count, np.nan), no_hosts, no_hosts, np.full(count, NO_PORT, np.int32)
    )
    return PointBuilder(Schema((), ())).build(
        Features(np.empty((count, 0), "f"), []), contacts, no_hosts
    )


def table_points(table: FlowTable, rows: Rows) -> Iterator[tuple[Rows, pl.DataFrame]]:
    """Yield these rows in parts, each with its points. Activity is counted within each file."""

    def column(values: NDArray[Any] | None, part: Rows, absent: np.generic) -> NDArray[Any]:
        return np.full(len(part), absent) if values is None else np.asarray(values)[part]

    no_host = np.uint64(NO_HOST)
    for of_file in np.split(rows, np.flatnonzero(np.diff(np.asarray(table.file)[rows])) + 1):
        maker = PointBuilder(table.schema)
        for start in range(0, len(of_file), _ROWS_PER_PART):
            part = of_file[start : start + _ROWS_PER_PART]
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
            yield part, maker.build(features, contacts, column(table.device, part, no_host))


def _may_be_in_order(times: NDArray[np.float64]) -> bool:
    """Whether times may be in order. A few flows are too few to tell, and a live sensor's are."""
    known = times[~np.isnan(times)][:_MAX_FLOWS_FOR_ORDER]
    is_brief = len(known) < MIN_FLOWS_FOR_ORDER or bool(np.ptp(known) < 60)
    return is_brief or trends_forward(known)


def _has_value(category: tuple[NDArray[np.integer], Sequence[str]], name: str) -> NDArray[np.bool_]:
    codes, names = category
    found: NDArray[np.bool_] = np.array([one == name for one in names], np.bool_)[codes]
    return found


def _behaviours(features: Features) -> NDArray[np.int16]:
    """Number each flow by its protocol, port class, rough size and direction.

    The port of a flow that got no real answer is ignored, because a scan tries many ports.
    """
    numbers = features.numeric
    (protocols, protocol_names), (ports, port_names) = features.categories
    numbered = [_PROTOCOLS.index(name) + 1 if name in _PROTOCOLS else 0 for name in protocol_names]
    protocol = np.array(numbered, np.int16)[protocols]
    service = np.array([PORT_CLASSES.index(name) + 1 for name in port_names], np.int16)[ports]
    sent, received = numbers[:, _SENT_BYTES], numbers[:, _RECEIVED_BYTES]
    is_probe = numbers[:, _RECEIVED_PACKETS] <= (protocol == 1)  # a refusal is one packet
    size = np.searchsorted(_SIZES, np.fmax(sent, received))
    bulk = 2 * size + ((size > 0) & (sent > received))
    behaviours: NDArray[np.int16] = (
        (service * ~is_probe * 2 * (len(_SIZES) + 1) + bulk) * (len(_PROTOCOLS) + 1) + protocol
    ).astype(np.int16)
    return behaviours
