"""Who talked to whom: each flow's 5-tuple, in Suricata's words."""

from collections.abc import Mapping

import polars as pl

from shared_models.flows.datasets.description import Role
from shared_models.flows.extraction.cells import parse_numbers
from shared_models.flows.extraction.layout import Layout
from shared_models.flows.formats.source import Batch, Repairs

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
    found, absent = [], pl.Series(dtype=pl.String).extend_constant(None, len(cells))
    for name in (*_TEXTS, *_PORTS, *_PASSED_ON):
        column = cells.get_column(columns.get(name, name), default=absent).alias(name)
        if name in _PORTS:
            port = parse_numbers(column, ".", Repairs())[0]
            found.append(port.cast(pl.UInt16, strict=False).cast(pl.Int32))
        else:
            found.append(column.cast(pl.String).str.strip_chars())
    return pl.DataFrame(found)


def protocol_of(text: str) -> tuple[str, int | None]:
    """Its name in capitals, and its number."""
    text = text.strip().lower().removesuffix(".0")
    if text.isdecimal() and len(text) < 4:
        return _NAMES.get(int(text), text).upper(), int(text)
    text = _ALIASES.get(text, text)
    return text.upper(), _NUMBERS.get(text)
