"""Who talked to whom: each flow's 5-tuple, in Suricata's words."""

from collections.abc import Mapping

import polars as pl

from edge_client.ingest.datasets.description import Role
from edge_client.ingest.extraction.cells import parse_numbers
from edge_client.ingest.extraction.layout import Layout
from edge_client.ingest.formats.source import Batch, Repairs

_TEXTS: dict[str, Role] = {
    "src_ip": "source_address",
    "dest_ip": "destination_address",
    "proto": "protocol",
}
_PORTS: dict[str, Role] = {"src_port": "source_port", "dest_port": "destination_port"}
_PASSED_ON = ("uid", "flow_id", "community_id", "icmp_type", "icmp_code")
_NUMBERS = {"icmp": 1, "tcp": 6, "udp": 17, "gre": 47, "ipv6-icmp": 58, "sctp": 132}
_ALIASES = {"icmpv6": "ipv6-icmp", "icmp6": "ipv6-icmp"}
_NAMES = {number: name for name, number in _NUMBERS.items()}


def endpoints(flows: Batch, layout: Layout) -> pl.DataFrame:
    """The 5-tuple, and the sensor's own names for the flow. Null where the file has none."""
    roles = {name: layout.roles.get(role, "") for name, role in (_TEXTS | _PORTS).items()}
    return endpoints_in(flows.cells, roles)


def endpoints_in(cells: pl.DataFrame, columns: Mapping[str, str]) -> pl.DataFrame:
    """``columns`` are those that the cells do not name as Suricata does."""
    given = {name: columns.get(name, name) for name in (*_TEXTS, *_PORTS, *_PASSED_ON)}
    present = {name: cells[column] for name, column in given.items() if column in cells.columns}
    for name in _PORTS.keys() & present:
        present[name] = parse_numbers(present[name], ".", Repairs())[0]

    def tidied(name: str) -> pl.Expr:
        column = pl.col(name) if name in present else pl.repeat(None, len(cells))
        if name in _PORTS:
            return column.cast(pl.UInt16, strict=False).cast(pl.Int32)
        text = column.cast(pl.String)
        return text.str.strip_chars() if name in present else text

    return pl.DataFrame(present).select(tidied(name).alias(name) for name in given)


def parse_protocol(text: str) -> tuple[str, int | None]:
    """Its name in capitals, and its number."""
    text = text.strip().lower().removesuffix(".0")
    if text.isdecimal() and len(text) < 4:
        return _NAMES.get(int(text), text).upper(), int(text)
    text = _ALIASES.get(text, text)
    return text.upper(), _NUMBERS.get(text)
