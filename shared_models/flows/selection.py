"""A subset of a table's rows, such as an edge's rows, its validation rows or the test rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from shared_models.flows.host_counts import HOST_COUNT_NAMES, host_counts
from shared_models.flows.table import NO_STRETCH, FlowTable, Rows, class_lookup


@dataclass(frozen=True)
class Selection:
    """Ascending row numbers of a shared table. A *position* is an index into ``rows``."""

    table: FlowTable
    rows: Rows
    counts: NDArray[np.float32] | None = None
    """The per-host counts, with one row for each position."""

    @classmethod
    def whole(cls, table: FlowTable) -> Self:
        return cls(table, np.arange(len(table)))

    @classmethod
    def union(cls, parts: Sequence[Self]) -> Self:
        """Merge selections of the same table that have no row in common."""
        rows = np.concatenate([part.rows for part in parts])
        order = np.argsort(rows)
        counts = [part.counts for part in parts if part.counts is not None]
        return cls(parts[0].table, rows[order], np.concatenate(counts)[order] if counts else None)

    def __len__(self) -> int:
        return len(self.rows)

    def with_host_counts(self, seconds: float | None) -> Self:
        """Add per-host counts over these rows alone, as a sensor that saw no others would."""
        if seconds is None:
            return self
        return replace(self, counts=host_counts(self.table, self.rows, seconds))

    def where(self, keep: NDArray[np.bool_]) -> Self:
        counts = None if self.counts is None else self.counts[keep]
        return replace(self, rows=self.rows[keep], counts=counts)

    @property
    def numeric_names(self) -> tuple[str, ...]:
        return self.table.schema.numeric + (() if self.counts is None else HOST_COUNT_NAMES)

    def numeric(self, positions: Rows | slice) -> NDArray[np.float32]:
        """Return a copy of the unscaled values, followed by any per-host counts."""
        values = np.asarray(self.table.numeric).take(self.rows[positions], axis=0)
        return values if self.counts is None else np.hstack([values, self.counts[positions]])

    def codes(self, positions: Rows | slice) -> NDArray[np.int32]:
        return np.asarray(self.table.codes)[self.rows[positions]]

    @property
    def label(self) -> NDArray[np.int32]:
        return np.asarray(self.table.label)[self.rows]

    @property
    def class_numbers(self) -> NDArray[np.int32]:
        """Each flow's class, numbered in the order of the names. Unlabelled flows come last."""
        return class_lookup(self.table.labels, by_name=True)[self.label]

    @property
    def stretch(self) -> NDArray[np.int32]:
        """Each flow's stretch, or NO_STRETCH if its neighbours would reveal its label.

        That is so when files of one class each are read together, even if each is in time order.
        """
        table = self.table
        if table.order != "capture" and len({label.class_name for label in table.labels}) > 1:
            return np.full(len(self), NO_STRETCH, np.int32)
        return np.asarray(table.stretch)[self.rows]
