"""Telling a file's format from its first bytes. Its name plays no part."""

from collections.abc import Callable

from edge_client.ingest.formats import headers, pcap
from edge_client.ingest.formats.bad_lines import around_bad_lines
from edge_client.ingest.formats.containers import Member
from edge_client.ingest.formats.json_lines import JsonLinesSource
from edge_client.ingest.formats.lines import (
    HEAD_BYTES,
    TOO_LONG,
    TextSource,
    head_lines,
    short_lines,
)
from edge_client.ingest.formats.source import NotATableError, Source
from shared_models.util.errors import InputError

QUICK_HEAD_BYTES = 1 << 17
_ZEEK = (b"#separator", b"#fields")
_OTHER_ARCHIVES = (b"BZh9", b"\xfd7zXZ", b"7z\xbc\xaf", b"Rar!", b"\x28\xb5\x2f\xfd", b"PK\x03\x04")


def open_source(
    member: Member, as_text: Callable[[str, bytes], TextSource] | None = None
) -> Source:
    with member.open() as stream:
        head = stream.read(HEAD_BYTES)
    if head.startswith(b"PAR1"):
        from edge_client.ingest.formats.parquet import ParquetSource  # PyArrow is slow to import.

        return ParquetSource(member)
    if head.startswith(pcap.MAGICS):
        return pcap.PcapSource(member.name)
    if head.startswith(_OTHER_ARCHIVES) or head[257:262] == b"ustar":
        raise InputError(f"{member.name}: only gzip and one level of zip are read; unpack it first")
    if as_text is None:
        return open_text(member.name, head)
    return as_text(member.name, _head_without_long_lines(member) or head)


def _head_without_long_lines(member: Member) -> bytes:
    """Nothing if the file has no other lines."""
    head = b""
    with member.open() as stream:
        for lines in short_lines(stream, QUICK_HEAD_BYTES):
            head += lines.replace(TOO_LONG, b"")
            if len(head) > QUICK_HEAD_BYTES:
                break
    return head if head.strip() else b""


def open_text(name: str, head: bytes) -> TextSource:
    """The format of a text that starts with ``head``: whole lines, or HEAD_BYTES of it."""
    if b"\0" in head[:1024]:
        raise NotATableError(f"{name}: neither UTF-8 text, Parquet nor a packet capture")
    lines = head_lines(name, head)
    first = next((text for line in lines if (text := line.strip()) and text[:1] != b"%"), None)
    if first is None:
        raise InputError(f"{name}: the file is empty, so it has no flows")
    if first.startswith(_ZEEK) or any(line.startswith(b"#fields\t") for line in lines[:20]):
        return headers.open_zeek(name, lines)
    if first.lower().startswith(b"@relation"):
        return headers.open_arff(name, lines)
    if first in (b"[", b"{") or first.startswith(b"[{"):
        raise NotATableError(f"{name}: one JSON document; save it as JSON lines, a flow to a line")
    # With a stray line on top it is still JSON, whose reader then names that line.
    if first.startswith(b"{") or any(line.startswith(b'{"') for line in lines[:3]):
        return JsonLinesSource(name, lines)
    if first.startswith(b"version https://git-lfs"):
        raise InputError(f"{name}: a Git LFS pointer, not the data; fetch it with git lfs pull")
    if first.lower().startswith((b"<!doctype", b"<html", b"<?xml")):
        raise NotATableError(f"{name}: a web page or XML, not flows; did the download fail?")
    return headers.open_csv(name, lines)


def open_around_bad_lines(name: str, head: bytes) -> TextSource:
    """From the first lines alone, since a model already says what each column is."""
    head = head[: head.find(b"\n", QUICK_HEAD_BYTES) + 1 or len(head)]
    return around_bad_lines(lambda text: open_text(name, text), head, 1)
