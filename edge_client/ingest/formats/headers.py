"""Detects a delimited file's dialect and column names from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from edge_client.ingest.formats.delimited import DelimitedSource, Dialect
from edge_client.ingest.formats.lines import decode_text
from edge_client.ingest.formats.source import NotATableError, default_column_name
from shared_models.util.errors import InputError

_SEPARATORS = ",;\t|"
_ROWS_SNIFFED = 60
_NUMBER = re.compile(r"[-+]?[\d.,]*\d[.,]?(e[-+]?\d+)?", re.IGNORECASE)
_ARFF_ATTRIBUTE = re.compile(r"""@attribute\s+(?:'([^']*)'|"([^"]*)"|([^\s{]+))""", re.IGNORECASE)

_Row = tuple[int, list[str]]
"""The number of the line that a row ends on, and its cells."""


def open_zeek(name: str, head: Sequence[bytes]) -> DelimitedSource:
    at = next((at for at, line in enumerate(head) if line.startswith(b"#fields")), None)
    if at is None:
        raise InputError(f"{name}: the Zeek log is cut short before its #fields line")
    fields = head[at].rstrip()
    dialect = Dialect(
        format="zeek",
        separator=b"\t",
        skipped_lines=at + 1,
        quote=None,
        spaces_separate=b"   " in fields,
        zeek_fields=fields,
    )
    return DelimitedSource(name, decode_text(fields).split()[1:], dialect, head)


def open_arff(name: str, head: Sequence[bytes]) -> DelimitedSource:
    header = []
    for at, line in enumerate(head):
        text = decode_text(line).strip()
        if attribute := _ARFF_ATTRIBUTE.match(text):
            header.append(attribute[attribute.lastindex or 0])
        elif text.lower().startswith("@data") and header:
            rows = [row for row in head[at + 1 :] if not row.startswith(b"%")]
            if any(row.startswith(b"{") for row in rows):
                raise InputError(f"{name}: sparse ARFF is not supported; save it as dense ARFF")
            dialect = Dialect(
                format="arff",
                separator=b",",
                skipped_lines=at + 1,
                quote=b'"' if any(b'"' in row for row in rows) else b"'",
                comment=b"%",
                missing="?",
            )
            return DelimitedSource(name, header, dialect, head)
    raise InputError(f"{name}: the ARFF file is cut short before its @data line")


def open_csv(name: str, head: Sequence[bytes]) -> DelimitedSource:
    """Detect the separator, any title lines above the table, and whether it has a header."""
    lines = [decode_text(line) for line in islice(head, 20 * _ROWS_SNIFFED)]
    tables = {separator: _split_rows(lines, separator) for separator in _SEPARATORS}
    separator = max(tables, key=lambda separator: _separator_score(tables[separator]))
    rows = tables[separator]
    width = _usual_width(rows)
    if width < 2:
        raise NotATableError(
            f"{name}: not a table: no columns separated by commas, semicolons, tabs or bars"
        )
    titles = 0
    while titles + 1 < len(rows) and _is_title(rows[titles][1], width):
        titles += 1
    (last_line, first), body = rows[titles], [cells for _, cells in rows[titles + 1 :]]
    # pandas writes 0, 1, 2 above a table that it read without a header.
    is_numbered = [cell.strip() for cell in first] == [str(at) for at in range(len(first))]
    has_header = not is_numbered and _is_header(first, body)
    trailing = 0
    if has_header:
        header = list(first)
        while not header[-1].strip() and not any(
            _count_filled(row[len(header) - 1 :]) for row in body
        ):
            header.pop()
        if body and not any(_count_filled(row[len(header) :]) for row in body):
            trailing = max(width - len(header), 0)
    else:
        ends = (line.rstrip(b"\r\n") for line in head[last_line - 1 :] if line.strip())
        trailing = min(len(end) - len(end.rstrip(separator.encode())) for end in ends)
        header = [default_column_name(position) for position in range(width - trailing)]
    # A quoted cell may hold line ends, so the first row can start before the line it ends on.
    above = last_line - 1 - sum(cell.count("\n") for cell in first)
    dialect = Dialect(
        format="tsv" if separator == "\t" else "csv",
        separator=separator.encode(),
        skipped_lines=last_line if has_header or is_numbered else above,
        has_header=has_header,
        trailing_separators=trailing,
    )
    source = DelimitedSource(name, header, dialect, head)
    source.header_repairs["lines above the table skipped"] += titles
    return source


def _split_rows(lines: Sequence[str], separator: str) -> list[_Row]:
    reader = csv.reader(lines, delimiter=separator)
    try:
        return list(
            islice(((reader.line_num, r) for r in reader if _count_filled(r)), _ROWS_SNIFFED)
        )
    except csv.Error:  # A cell is over csv's size limit. The parser checks the quotes later.
        return [(at + 1, line.split(separator)) for at, line in enumerate(lines) if line.strip()]


def _count_filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _usual_width(rows: Sequence[_Row]) -> int:
    widths = Counter(len(cells) for _, cells in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _separator_score(rows: Sequence[_Row]) -> tuple[bool, int, int]:
    """Score a separator. The right one cuts the most rows into the same number of cells."""
    width = _usual_width(rows)
    return width > 1, sum(len(cells) == width for _, cells in rows), width


def _is_title(cells: Sequence[str], width: int) -> bool:
    commented = cells[0].startswith("#") and len(cells) != width
    return commented or (width > 2 and _count_filled(cells) <= max(min(width // 4, 3), 1))


def _is_header(first: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Whether ``first`` has mostly words above the columns that hold numbers."""
    numeric = [
        at
        for at in range(len(first))
        if any(at < len(row) and _NUMBER.fullmatch(row[at].strip()) for row in body)
    ] or range(len(first))
    cells = [cell for at in numeric if (cell := first[at].strip()) not in ("", "-")]
    return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) < max(len(cells), 1)
