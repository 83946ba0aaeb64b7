"""What every file format offers: column names, a sample, and batches of cells."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

import numpy as np
import polars as pl

from edge_client.ingest import limits
from edge_client.ingest.formats.containers import Member
from shared_models.flows.table import Rows
from shared_models.util.errors import InputError

SAMPLE_ROWS = 5_000

Repairs = Counter[str]
Decimal = Literal[".", ","] | None
"""A file's decimal mark, or None where its first rows don't show one."""


class NotATableError(InputError):
    """The file is something else, so in a folder it can be skipped."""


class BadLinesError(InputError):
    """Some lines are wrong, and a detector can go on without them. The text is of the first."""

    def __init__(self, message: str, lines: Iterable[int | np.integer]) -> None:
        super().__init__(message)
        self.lines = list(map(int, lines))


@dataclass(frozen=True)
class WantedColumns:
    """Columns to read. ``numbers`` come as Float64 where that is quick, and else as text."""

    numbers: frozenset[str] = frozenset()
    texts: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Batch:
    """Consecutive rows, each column either Float64 or String."""

    cells: pl.DataFrame
    lines: Rows
    """Each row's line in the file, or its row number where the file has no lines."""
    origin: str
    """The words before that number in a message."""
    open_ended: bool = False
    """Whether the file ends in the last row, with nothing to show that the row is whole."""
    position: int = 0
    """How many bytes of the file on disk have been read."""

    def where(self, row: int) -> str:
        return f"{self.origin} {self.lines[row]}"

    def filter(self, keep: pl.Series) -> "Batch":
        if keep.all():
            return self
        return replace(self, cells=self.cells.filter(keep), lines=self.lines[keep.to_numpy()])


class Source(ABC):
    """One file's table, as far as its first bytes show it."""

    format: str
    decimal: Decimal = "."
    has_header = True
    omits_empty_columns = False
    """Whether a column may exist although the first rows lack it."""

    def __init__(self, name: str, header: Sequence[str]) -> None:
        if len(header) > limits.MAX_COLUMNS:
            raise InputError(
                f"{name}: {len(header):,} columns, and the limit is {limits.MAX_COLUMNS:,}"
            )
        self.name = name
        self.header_repairs = Repairs()
        self.columns = _distinct_names(header, self.header_repairs)
        self.sample = pl.DataFrame(schema=dict.fromkeys(self.columns, pl.String))
        """The first rows, as text."""

    @abstractmethod
    def batches(self, member: Member, wanted: WantedColumns, repairs: Repairs) -> Iterator[Batch]:
        """All rows of the file, with at least the wanted columns."""


@lru_cache(maxsize=1 << 13)
def column_key(name: str) -> str:
    """What is left of a column's name when case, spaces and punctuation are ignored."""
    return re.sub(r"[\W_]", "", name.casefold())


def unnamed(position: int) -> str:
    return f"column_{position + 1}"


def numbered_rows(first: int, count: int) -> Rows:
    return np.arange(first, first + count, dtype=np.int64)


def _distinct_names(header: Sequence[str], repairs: Repairs) -> tuple[str, ...]:
    """Tidy names. Blank and doubled ones are named as pandas does, so re-saved copies agree."""
    names: dict[str, None] = {}
    for position, given in enumerate(header):
        name = base = " ".join(given.split()) or f"Unnamed: {position}"
        repairs["padded column names trimmed"] += bool(given.strip()) and name != given
        repairs["doubled column names told apart"] += name in names
        copy = 0
        while name in names:
            copy += 1
            name = f"{base}.{copy}"
        names[name] = None
    return tuple(names)
