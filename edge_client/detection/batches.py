"""Batches of flows, before and after they are scored."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from edge_client.baseline.baseline import Baseline
from edge_client.detection.site import Thresholds
from shared_models.flows.encoder import Encoded
from shared_models.flows.table import Rows, Schema
from shared_models.model.predictions import Predictions


@dataclass(frozen=True)
class FlowBatch:
    numeric: NDArray[np.float32]
    """The unscaled numeric features, in the encoder's order."""
    encoded: Encoded
    metadata: pl.DataFrame
    """Each flow's `row`, `line`, endpoints, categories as text, and baseline point."""
    point_schema: Schema | None = None
    """The features that the baseline points hold."""

    def __len__(self) -> int:
        return len(self.numeric)

    def take(self, rows: slice | Rows) -> Self:
        return replace(
            self,
            numeric=self.numeric[rows],
            encoded=self.encoded.take(rows),
            metadata=self.metadata[rows],
        )

    def concat(self, later: Self) -> Self:
        return replace(
            self,
            numeric=np.concatenate([self.numeric, later.numeric]),
            encoded=Encoded(
                np.concatenate([self.encoded.numeric, later.encoded.numeric]),
                np.concatenate([self.encoded.codes, later.encoded.codes]),
            ),
            metadata=pl.concat([self.metadata, later.metadata], rechunk=True),
        )


def category_column(index: int) -> str:
    return f"category {index}"


def point_category_column(index: int) -> str:
    return f"point category {index}"


@dataclass(frozen=True)
class ScoredBatch:
    flows: FlowBatch
    predictions: Predictions
    novelty: NDArray[np.float32] | None
    is_attack: NDArray[np.bool_]
    is_novel: NDArray[np.bool_]
    thresholds: Thresholds
    novel_log_odds: float | None
    """The classifier's threshold for the novel flows, which may be lower than for the others."""
    baseline: Baseline | None
    """The baseline that gave the novelty, or None if it is the model's shared score."""

    def take(self, rows: Rows) -> Self:
        return replace(
            self,
            flows=self.flows.take(rows),
            predictions=Predictions(
                self.predictions.predicted[rows], self.predictions.log_odds[rows]
            ),
            novelty=None if self.novelty is None else self.novelty[rows],
            is_attack=self.is_attack[rows],
            is_novel=self.is_novel[rows],
        )
