"""Turns packet captures into flows with nfstream."""

import struct
from collections.abc import Iterator
from itertools import islice
from operator import attrgetter
from pathlib import Path

import polars as pl

from edge_client.ingest.formats.containers import Member
from edge_client.ingest.formats.source import Batch, Repairs, Source, WantedColumns, numbered_rows
from shared_models.util.errors import InputError

_PCAPNG = b"\x0a\x0d\x0d\x0a"
_LITTLE_ENDIAN = (b"\xd4\xc3\xb2\xa1", b"\x4d\x3c\xb2\xa1")
MAGICS = (_PCAPNG, *_LITTLE_ENDIAN, *(magic[::-1] for magic in _LITTLE_ENDIAN))

_BATCH_ROWS = 1 << 15
_START = "bidirectional_first_seen_ms"
_ADDRESSES = ("src_ip", "dst_ip")
_EACH_WAY = (
    *("duration_ms", "packets", "bytes"),
    *(f"{name}_{of}" for of in ("ps", "piat_ms") for name in ("min", "mean", "stddev", "max")),
    *(f"{flag}_packets" for flag in ("syn", "ack", "psh", "rst", "fin")),
)
_COLUMNS = (
    *(_START, *_ADDRESSES, "src_port", "dst_port", "protocol", "bidirectional_duration_ms"),
    *(f"{way}_{name}" for way in ("src2dst", "dst2src") for name in _EACH_WAY),
)
_IP_BYTES = 1


class PcapSource(Source):
    format = "pcap"

    def __init__(self, name: str) -> None:
        super().__init__(name, _COLUMNS)

    def batches(self, member: Member, wanted: WantedColumns, repairs: Repairs) -> Iterator[Batch]:
        with member.as_plain_file() as path:
            self._check_complete(path)
            flows = self._meter_flows(path)
        texts = pl.exclude(wanted.numbers).cast(pl.String)
        for start in range(0, len(flows), _BATCH_ROWS):
            cells = flows.slice(start, _BATCH_ROWS).with_columns(texts)
            yield Batch(cells, numbered_rows(start + 1, len(cells)), f"{self.name}, flow")

    def _meter_flows(self, path: Path) -> pl.DataFrame:
        try:
            from nfstream import NFStreamer
        except ImportError as error:
            raise InputError(
                f"{self.name}: reading captures needs nfstream: install fedids with [pcap]"
            ) from error
        streamer = NFStreamer(
            source=str(path),
            n_dissections=0,
            n_meters=1,
            accounting_mode=_IP_BYTES,
            statistical_analysis=True,
        )
        schema = {name: pl.String if name in _ADDRESSES else pl.Float64 for name in _COLUMNS}
        flows = map(attrgetter(*_COLUMNS), streamer)
        frames = [pl.DataFrame(schema=schema)]
        try:
            while rows := list(islice(flows, _BATCH_ROWS)):
                frames.append(pl.DataFrame(rows, schema, orient="row"))
        except ValueError as error:
            raise InputError(f"{self.name}: nfstream cannot read the capture ({error})") from error
        # nfstream yields flows as they expire. Most do so at the end, in no particular order.
        return pl.concat(frames).sort(_COLUMNS[:6])

    def _check_complete(self, path: Path) -> None:
        """Check the records' lengths, because nfstream stops silently at a damaged one."""
        size = path.stat().st_size
        with path.open("rb") as file:
            start = file.read(12)
            if start.startswith(_PCAPNG):
                little, offset, length_at, overhead = start[8:9] == b"\x4d", 0, 4, 0
            else:
                little, offset, length_at, overhead = start[:4] in _LITTLE_ENDIAN, 24, 8, 16
            length = struct.Struct("<I" if little else ">I")
            records = 0
            while offset + 12 <= size:
                file.seek(offset + length_at)
                step = length.unpack(file.read(length.size))[0] + overhead
                if step < 12 or offset + step > size:
                    break
                offset += step
                records += 1
        if offset != size:
            raise InputError(
                f"{self.name}, record {records + 1}: the capture is damaged or cut short"
            )
