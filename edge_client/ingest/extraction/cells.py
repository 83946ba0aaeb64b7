"""Parses cells as numbers or as categories, in their various spellings."""

import hashlib
import math
import re
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from edge_client.ingest.formats.source import Decimal, Repairs
from shared_models.flows.spelling import plain_text

MISSING = "-"
"""The category of a cell that has no value."""

_MISSING_WORDS = ("", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "(empty)", "<na>")
_NO_ROWS = pl.Series(dtype=pl.UInt32)
_BOOLEANS = {"t": "1", "true": "1", "f": "0", "false": "0"}
_NUMBER_WORDS = _BOOLEANS | {"∞": "inf", "-∞": "-inf"}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")
_GROUPED = r"^[-+]?[1-9]\d{{0,2}}([{marks}' \u00a0\u202f]\d{{3}})+({decimal}\d*)?$"


def parse_numbers(
    column: pl.Series, decimal: Decimal, repairs: Repairs
) -> tuple[pl.Series, pl.Series]:
    """Return the column as Float64, and the rows whose text is not a number, which become null."""
    if column.dtype != pl.String:
        return column, _NO_ROWS
    # With decimal commas, 1.234 means 1234, so the plain cast must fail on it.
    plain = column.str.replace(".", "!", literal=True) if decimal == "," else column
    values = plain.cast(pl.Float64, strict=False)
    if values.null_count() == column.null_count():
        return values, _NO_ROWS
    rows = (values.is_null() & column.is_not_null()).arg_true()
    text = column.gather(rows).str.strip_chars().str.to_lowercase()
    text = text.str.replace("\u2212", "-", literal=True).replace(_NUMBER_WORDS)
    fixed = _with_decimal_point(text, decimal, repairs).cast(pl.Float64, strict=False)
    hexadecimal = text.str.extract(r"^0x([0-9a-f]{1,15})$").str.to_integer(base=16)
    repairs["hexadecimal numbers converted"] += hexadecimal.count()
    fixed = fixed.zip_with(fixed.is_not_null(), hexadecimal.cast(pl.Float64))
    wrong = fixed.is_null() & ~text.is_in(_MISSING_WORDS)
    return values.scatter(rows, fixed), rows.filter(wrong)


def numbers_or_null(column: pl.Series, decimal: Decimal = ".") -> pl.Series:
    """Like `parse_numbers`, for callers that count no repairs and accept unreadable cells."""
    return parse_numbers(column, decimal, Repairs())[0]


def is_ambiguous_number(text: str) -> bool:
    """Whether the comma could be a decimal mark or a thousands separator, as in 1,234."""
    return re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text.strip()) is not None


def _with_decimal_point(text: pl.Series, decimal: Decimal, repairs: Repairs) -> pl.Series:
    if decimal == ",":
        grouped = text.str.contains(_GROUPED.format(marks=".", decimal=","))
        text = text.zip_with(~grouped, text.str.replace_all(r"[.'\s]", ""))
    else:
        grouped = text.str.contains(_GROUPED.format(marks=",", decimal=r"\."))
        # Nothing in the file says whether this is 1234 or 1.234, so it stays unreadable.
        ambiguous = text.str.contains(r"^[^,.]*,[^,.]*$") & grouped & (decimal is None)
        grouped &= ~ambiguous
        text = text.zip_with(~grouped, text.str.replace_all(r"[,'\s]", ""))
        text = text.zip_with(~ambiguous, text + "?")
    repairs["thousands separators removed"] += int(grouped.sum())
    if decimal == ".":
        return text
    repairs["decimal commas converted"] += int(text.str.contains(",", literal=True).sum())
    return text.str.replace(",", ".", literal=True)


def factorize(column: pl.Series) -> tuple[NDArray[np.uint32], list[str]]:
    """Return each row's index among the distinct values, and those in order of appearance."""
    column = column.cast(pl.String).fill_null("")
    values = column.unique(maintain_order=True)
    return column.cast(pl.Enum(values)).to_physical().to_numpy(), values.to_list()


def is_missing(text: str) -> bool:
    return text.strip().lower() in _MISSING_WORDS


def normalise_category(text: str, *, keep_case: bool = False) -> str:
    """Return one spelling for equivalent values, such as TCP and tcp, 6 and 6.0, or T and true."""
    text = plain_text(text)
    if is_missing(text):
        return MISSING
    if keep_case:
        return text
    text = text.lower()
    return plain_number(_BOOLEANS.get(text, text))


def plain_number(text: str) -> str:
    """Return a number in its shortest form, and any other text unchanged."""
    if not _NUMBER.fullmatch(text) or text.isdigit():
        return text
    value = float(text.replace(",", "."))
    if not math.isfinite(value):
        return text
    return str(int(value)) if value.is_integer() else repr(value)


def hash_texts(texts: Sequence[str]) -> NDArray[np.uint64]:
    """Hash each text to 64 bits, in the same way on every machine and in every version."""
    digests = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")
