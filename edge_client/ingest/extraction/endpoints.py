"""Extracts each flow's 5-tuple, under Suricata's field names."""

from collections.abc import Mapping

import polars as pl

from edge_client.ingest.datasets.description import Role
from edge_client.ingest.extraction.cells import numbers_or_null
from edge_client.ingest.extraction.layout import Layout
from edge_client.ingest.formats.source import Batch

_TEXT_FIELDS: dict[str, Role] = {
    "src_ip": "source_address",
    "dest_ip": "destination_address",
    "proto": "protocol",
}
_PORT_FIELDS: dict[str, Role] = {"src_port": "source_port", "dest_port": "destination_port"}
_COPIED_FIELDS = ("uid", "flow_id", "community_id", "icmp_type", "icmp_code")
_PROTOCOL_NUMBERS = {"icmp": 1, "tcp": 6, "udp": 17, "gre": 47, "ipv6-icmp": 58, "sctp": 132}
_PROTOCOL_ALIASES = {"icmpv6": "ipv6-icmp", "icmp6": "ipv6-icmp"}
_PROTOCOL_NAMES = {number: name for name, number in _PROTOCOL_NUMBERS.items()}


def endpoints(flows: Batch, layout: Layout) -> pl.DataFrame:
    """Return the 5-tuple and the sensor's flow identifiers. Fields that the file lacks are null."""
    roles = {
        name: layout.roles.get(role, "") for name, role in (_TEXT_FIELDS | _PORT_FIELDS).items()
    }
    return endpoints_in(flows.cells, roles)


def endpoints_in(cells: pl.DataFrame, columns: Mapping[str, str]) -> pl.DataFrame:
    """Like `endpoints`.

    ``columns`` maps Suricata's names to the cells' names, where they differ.
    """
    given = {
        name: columns.get(name, name) for name in (*_TEXT_FIELDS, *_PORT_FIELDS, *_COPIED_FIELDS)
    }
    present = {name: cells[column] for name, column in given.items() if column in cells.columns}
    for name in _PORT_FIELDS.keys() & present:
        present[name] = numbers_or_null(present[name])

    def tidy(name: str) -> pl.Expr:
        column = pl.col(name) if name in present else pl.repeat(None, len(cells))
        if name in _PORT_FIELDS:
            return column.cast(pl.UInt16, strict=False).cast(pl.Int32)
        text = column.cast(pl.String)
        return text.str.strip_chars() if name in present else text

    return pl.DataFrame(present).select(tidy(name).alias(name) for name in given)


def parse_protocol(text: str) -> tuple[str, int | None]:
    """Return the protocol's name in capitals, and its number if that is known."""
    text = text.strip().lower().removesuffix(".0")
    if text.isdecimal() and len(text) < 4:
        return _PROTOCOL_NAMES.get(int(text), text).upper(), int(text)
    text = _PROTOCOL_ALIASES.get(text, text)
    return text.upper(), _PROTOCOL_NUMBERS.get(text)
