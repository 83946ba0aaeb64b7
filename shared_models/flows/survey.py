"""The statistics that leave an edge before training. They add up across edges.

Numbers are counted on one fixed grid: a float32 rounded to five bits of mantissa, so cells are
about 3% wide at every scale and whole numbers up to 64 are exact. Categories are counted under
a short hash, so their text stays on the edge.
"""

import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from shared_models.flows.selection import Selection
from shared_models.flows.table import NO_STRETCH, UNLABELLED

_DROPPED_BITS = 18
_CELLS = 1 << (32 - _DROPPED_BITS)
_CATEGORY_KEYS = 1 << 24
_ROWS_IN_CACHE, _ROWS_COUNTED = 1 << 10, 1 << 16

Name = Annotated[str, Field(max_length=200)]
Tally = Annotated[int, Field(ge=0, le=1 << 53)]
Cell = Annotated[int, Field(ge=0, lt=_CELLS)]
CategoryKey = Annotated[int, Field(ge=0, lt=_CATEGORY_KEYS)]
_Key = TypeVar("_Key")


class Survey(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    edges: Tally = 0
    """How many edges sent statistics."""
    rows: Tally = 0
    ordered_rows: dict[Name, Tally] = {}
    """For each class, its rows that are in capture order."""
    numeric: dict[Name, dict[Cell, Tally]] = {}
    categorical: dict[Name, dict[CategoryKey, Tally]] = {}
    edges_with: dict[Name, Tally] = {}
    """For each feature, how many edges have it."""
    units: dict[Name, Name] = {}
    holdings: dict[Name, dict[Name, Tally]] = {}
    """For each edge, its training rows in each class."""
    benign: frozenset[Name] = frozenset()
    labels: frozenset[Name] = frozenset()
    """The labels as the data spells them, so that an unseen attack can be told later."""

    @property
    def common_features(self) -> list[str]:
        """Those that most edges have."""
        return sorted(name for name, edges in self.edges_with.items() if 2 * edges > self.edges)

    @property
    def is_in_order(self) -> bool:
        """Of every class. One seen only in single flows would not be known inside a window."""
        rows = add_counts(self.holdings.values())
        return all(2 * self.ordered_rows.get(name, 0) > count for name, count in rows.items())

    @classmethod
    def of(cls, flows: Selection, edge: str) -> Self:
        table = flows.table
        label = flows.label
        counts = np.bincount(label[label != UNLABELLED], minlength=len(table.labels))
        held = [
            (kind, int(count)) for kind, count in zip(table.labels, counts, strict=True) if count
        ]
        in_order = label[(label != UNLABELLED) & (flows.stretch != NO_STRETCH)]
        return cls(
            edges=1,
            rows=len(flows),
            ordered_rows=add_counts(
                {table.labels[at].class_name: n}
                for at, n in _nonzero(np.bincount(in_order)).items()
            ),
            numeric=_numeric_histograms(flows),
            categorical=_category_histograms(flows),
            edges_with=dict.fromkeys(flows.numeric_names + table.schema.categorical, 1),
            units=table.schema.units,
            holdings={edge: add_counts({kind.class_name: count} for kind, count in held)},
            benign=frozenset(kind.class_name for kind, _ in held if kind.benign),
            labels=frozenset(kind.name for kind, _ in held),
        )

    @classmethod
    def total(cls, surveys: Sequence["Survey"]) -> "Survey":
        return cls.model_construct(
            edges=sum(survey.edges for survey in surveys),
            rows=sum(survey.rows for survey in surveys),
            ordered_rows=add_counts(survey.ordered_rows for survey in surveys),
            numeric=_add_histograms([survey.numeric for survey in surveys]),
            categorical=_add_histograms([survey.categorical for survey in surveys]),
            edges_with=add_counts(survey.edges_with for survey in surveys),
            units={name: unit for survey in surveys for name, unit in survey.units.items()},
            holdings={edge: held for survey in surveys for edge, held in survey.holdings.items()},
            benign=frozenset[str]().union(*(survey.benign for survey in surveys)),
            labels=frozenset[str]().union(*(survey.labels for survey in surveys)),
        )


def category_key(category: str) -> int:
    return zlib.crc32(category.encode()) % _CATEGORY_KEYS


def cell_values(cells: Iterable[int]) -> NDArray[np.float64]:
    """The number at the centre of each cell. The outermost cells hold the infinities."""
    bits = np.fromiter(cells, np.uint32) << np.uint32(_DROPPED_BITS)
    return bits.view(np.float32).astype(np.float64)


def add_counts(tallies: Iterable[Mapping[_Key, int]]) -> dict[_Key, int]:
    total: Counter[_Key] = Counter()
    for tally in tallies:
        total.update(tally)
    return dict(total)


def _add_histograms(parts: Sequence[Mapping[str, Mapping[int, int]]]) -> dict[str, dict[int, int]]:
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: add_counts(part[name] for part in parts if name in part) for name in names}


def _numeric_histograms(flows: Selection) -> dict[str, dict[int, int]]:
    names = flows.numeric_names
    counts = np.zeros((len(names), _CELLS), np.int64)
    for start in range(0, len(flows), _ROWS_COUNTED):
        end = min(start + _ROWS_COUNTED, len(flows))
        cells = np.empty((len(names), end - start), np.uint16)
        for first in range(start, end, _ROWS_IN_CACHE):
            values = flows.numeric(slice(first, min(first + _ROWS_IN_CACHE, end)))
            values[np.isnan(values)] = 0
            bits = values.view(np.uint32)
            bits += np.uint32(1 << (_DROPPED_BITS - 1))
            bits >>= np.uint32(_DROPPED_BITS)
            cells[:, first - start :][:, : len(bits)] = bits.T
        for histogram, column in zip(counts, cells, strict=True):
            histogram += np.bincount(column, minlength=_CELLS)
    return {name: _nonzero(histogram) for name, histogram in zip(names, counts, strict=True)}


def _category_histograms(flows: Selection) -> dict[str, dict[int, int]]:
    table = flows.table
    histograms = {}
    for column, name in enumerate(table.schema.categorical):
        counts = _nonzero(np.bincount(table.codes[flows.rows, column]))
        categories = table.categories[column]
        histograms[name] = add_counts(
            {category_key(categories[code]): count} for code, count in counts.items()
        )
    return histograms


def _nonzero(counts: NDArray[np.int64]) -> dict[int, int]:
    filled = np.flatnonzero(counts)
    return dict(zip(filled.tolist(), counts[filled].tolist(), strict=True))
