"""Suricata's own alerts, joined to the flows that raised them."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from shared_models.errors import InputError
from shared_models.flows.extraction.cells import distinct
from shared_models.flows.extraction.endpoints import protocol_of
from shared_models.flows.formats.containers import InputFile, members_of
from shared_models.flows.labelling.rules import RuleBook, address_of
from shared_models.flows.live.chunks import CHUNK_BYTES, LineCutter

_SLACK_SECONDS = 1.0
_WITH_PORTS = ("TCP", "UDP", "SCTP")
_FIELDS = {
    **dict.fromkeys(("flow_id", "src_ip", "dest_ip", "proto"), pl.String),
    **dict.fromkeys(("src_port", "dest_port"), pl.Int32),
}


def alert_of(line: bytes) -> dict[str, Any] | None:
    """None for any other line, and for our own alerts, which must not teach the next model."""
    if b'"alert"' in line:
        with suppress(ValueError, RecursionError):
            event = json.loads(line)
            if isinstance(event, dict) and event.get("event_type") == "alert":
                return None if "fedids" in event else event
    return None


class Alerts:
    def __init__(self, files: Sequence[InputFile], book: RuleBook) -> None:
        ignored = {category.casefold() for category in book.ignore_categories}
        rows = []
        for event in _events(files):
            with suppress(KeyError, TypeError, ValueError, AttributeError):
                alert = event["alert"]
                name = str(alert.get("category") or alert["signature"])[:100]
                if (
                    name.casefold() not in ignored
                    and alert.get("signature_id") not in book.ignore_signatures
                ):
                    moment = datetime.fromisoformat(event["timestamp"]).timestamp()
                    fields = (event.get(field) for field in _FIELDS)
                    rows.append((*(f if f is None else str(f) for f in fields), name, moment))
        columns = dict.fromkeys([*_FIELDS, "name"], pl.String) | {"time": pl.Float64}
        frame = pl.DataFrame(rows, columns, orient="row").cast(_FIELDS, strict=False)  # type: ignore[arg-type]
        self._alerts = frame.with_columns(key=_keys(frame)).sort("time", maintain_order=True)

    def __len__(self) -> int:
        return len(self._alerts)

    def names(
        self, flows: pl.DataFrame, starts: NDArray[np.float64], ends: NDArray[np.float64]
    ) -> pl.Series:
        """Each flow's first alert: by Suricata's flow id, or else by 5-tuple and time."""
        keyed = pl.DataFrame(
            {
                "key": _keys(flows),
                "flow_id": flows["flow_id"],
                "from": starts - _SLACK_SECONDS,
                "end": ends,
            }
        ).with_row_index()
        by_id = self._alerts.unique(["flow_id", "key"], keep="first").select(
            "flow_id", "key", exact="name"
        )
        joined = (
            keyed.join(by_id, ["flow_id", "key"], "left")
            .sort("from")
            .join_asof(
                self._alerts.select("key", "time", "name", other_id="flow_id"),
                left_on="from",
                right_on="time",
                by="key",
                strategy="forward",
                check_sortedness=False,
            )
            .sort("index")
        )
        is_near = pl.col("time") <= pl.col("end") + _SLACK_SECONDS
        lacks_id = pl.col("flow_id").is_null() | pl.col("other_id").is_null()
        return joined.select(
            pl.coalesce("exact", pl.when(is_near & lacks_id).then("name"))
        ).to_series()


def _events(files: Sequence[InputFile]) -> Iterator[dict[str, Any]]:
    for member in (member for file in files for member in members_of(file)):
        cutter, is_eve, is_empty = LineCutter(), False, True
        with member.open() as stream:
            chunks = map(cutter.cut, iter(lambda: stream.read(CHUNK_BYTES), b""))
            for chunk in filter(None, chain(chunks, map(LineCutter.finish, [cutter]))):
                is_eve, is_empty = is_eve or b'"event_type"' in chunk.lines, False
                yield from filter(None, map(alert_of, chunk.lines.split(b"\n")))
        if member.named and not (is_eve or is_empty):
            raise InputError(f"{member.name}: --alerts takes Suricata's eve.json, and this is none")


def _keys(flows: pl.DataFrame) -> pl.Series:
    """The same for both directions, and however a sensor spells an address or a protocol."""

    def respelled(name: str, spell: Callable[[str], object]) -> pl.Series:
        codes, texts = distinct(flows[name])
        return pl.Series(name, [str(spell(text)) for text in texts], pl.String).gather(codes)

    protocol = respelled("proto", lambda text: protocol_of(text)[0].removeprefix("IPV6-"))
    has_ports = protocol.is_in(_WITH_PORTS).cast(pl.Int32)
    ends = [
        respelled(f"{end}_ip", address_of)
        + " "
        + (flows[f"{end}_port"].fill_null(0) * has_ports).cast(pl.String)
        for end in ("src", "dest")
    ]
    first, second = (pl.lit(end) for end in ends)
    parts = pl.lit(protocol), pl.min_horizontal(first, second), pl.max_horizontal(first, second)
    return pl.select(pl.concat_str(parts, separator=" ")).to_series()
