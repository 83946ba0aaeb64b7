"""Flows on their way through the detector."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from shared_models.flows.encoder import Encoded
from shared_models.flows.table import Rows
from shared_models.verdicts import Verdicts


@dataclass(frozen=True)
class Flows:
    numeric: NDArray[np.float32]
    """Unscaled, in the order of the encoder's features."""
    encoded: Encoded
    facts: pl.DataFrame
    """`time`, `row`, `line`, the endpoints, and the text of each category."""

    def __len__(self) -> int:
        return len(self.numeric)

    def take(self, rows: slice | Rows) -> Self:
        return type(self)(self.numeric[rows], self.encoded.take(rows), self.facts[rows])

    def then(self, later: Self) -> Self:
        return type(self)(
            np.concatenate([self.numeric, later.numeric]),
            Encoded(
                np.concatenate([self.encoded.numeric, later.encoded.numeric]),
                np.concatenate([self.encoded.codes, later.encoded.codes]),
            ),
            pl.concat([self.facts, later.facts], rechunk=True),
        )


def category_column(index: int) -> str:
    return f"category {index}"


@dataclass(frozen=True)
class Scored:
    flows: Flows
    verdicts: Verdicts
    novelty: NDArray[np.float32] | None
    is_attack: NDArray[np.bool_]
    is_novel: NDArray[np.bool_]
