"""A uniform sample of the columns that are not stored, so that the audit can test them too."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from edge_client.ingest import leaks
from edge_client.ingest.extraction.guessing import COPY
from shared_models.flows.table import Label

_SOUND = ("not a ", COPY)
"""How the reason starts, for a harmless column that this table has no use for."""


class DroppedSample:
    """Every row draws a lot, and the lowest lots stay."""

    def __init__(self, dropped: Mapping[str, str]) -> None:
        self._names = [name for name, why in dropped.items() if not why.startswith(_SOUND)]
        self._generator = np.random.default_rng(0)
        self._cells = pl.DataFrame()
        self._lots = np.empty(0)
        self._label = np.empty(0, np.int32)

    def offer(self, cells: pl.DataFrame, label: NDArray[np.int32]) -> None:
        columns = [cells[name] for name in self._names if name in cells]
        if not columns:
            return
        lots = self._generator.random(len(cells))
        full = len(self._lots) == leaks.SAMPLE_ROWS
        rows = np.flatnonzero(lots < (self._lots[-1] if full else 1))
        # As hashes or numbers, because a slice of text keeps its whole block in memory.
        drawn = pl.DataFrame([_comparable(column.gather(rows)) for column in columns])
        lots = np.concatenate([self._lots, lots[rows]])
        kept = np.argsort(lots)[: leaks.SAMPLE_ROWS]
        self._cells = pl.concat([self._cells, drawn], how="diagonal")[kept]
        self._label = np.concatenate([self._label, label[rows]])[kept]
        self._lots = lots[kept]

    def scores(self, labels: Sequence[Label]) -> dict[str, list[float]]:
        test = leaks.LookUpTest(self._label, labels)
        scores: dict[str, Any] = {
            column.name: test.score(column.to_numpy(), leaks.KNOWN_SUSPECT_FROM)
            for column in self._cells
        }
        return {name: score for name, score in scores.items() if score}


def _comparable(column: pl.Series) -> pl.Series:
    """Numbers as they are, dates by their digits so that they sort, and other text hashed."""
    text = column.cast(pl.String)
    numbers = text.cast(pl.Float64, strict=False)
    digits = text.str.extract(r"^(\d+[-/]\d+[-/]\d+[ T]\d+:\d+)").str.replace_all(r"\D", "")
    numbers = numbers.zip_with(numbers.is_not_null(), digits.cast(pl.Float64, strict=False))
    return numbers.zip_with(numbers.is_not_null(), text.hash().cast(pl.Float64))
