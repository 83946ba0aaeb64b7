"""Explains an alert by the features whose values set its flow apart from benign flows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_client.baseline.baseline import Baseline
from edge_client.detection.batches import (
    FlowBatch,
    ScoredBatch,
    category_column,
    point_category_column,
)
from edge_client.detection.loaded_model import LoadedModel
from shared_models.flows.table import Rows
from shared_models.model.profile import COUNTS, cells_of

StandOut = dict[str, Any]
_FEATURES_SHOWN, _ROWS_AT_ONCE = 3, 500
_COMMON_SHARE, _MIN_RELATIVE_GAP = 0.2, 1 / 3


class StandOuts:
    def __init__(self, model: LoadedModel) -> None:
        self._spec, self._benign_shares = model.spec, None
        if (counts := model.trained.profile.get(COUNTS)) is not None:
            benign = counts[model.spec.classes.benign].sum(axis=0)
            self._benign_shares = benign / benign[0].sum() if benign.any() else None

    def explain(self, scored: ScoredBatch, rows: Rows) -> list[list[StandOut]]:
        """Compare a flow with the baseline if it is novel to that, and otherwise with training."""
        found: dict[int, list[StandOut]] = {}
        is_site_novel = scored.is_novel[rows] & (scored.baseline is not None)
        if scored.baseline and len(novel_rows := rows[is_site_novel]):
            for part in np.array_split(novel_rows, len(novel_rows) // _ROWS_AT_ONCE + 1):
                found |= zip(
                    part.tolist(),
                    _compare_with_baseline(scored.flows.take(part), scored.baseline),
                    strict=True,
                )
        if len(others := rows[~is_site_novel]):
            found |= zip(
                others.tolist(), self._compare_with_training(scored.flows.take(others)), strict=True
            )
        return [found[row] for row in rows.tolist()]

    def _compare_with_training(self, flows: FlowBatch) -> list[list[StandOut]]:
        if self._benign_shares is None:
            return [[] for _ in range(len(flows))]
        cells = cells_of(self._spec, flows.encoded)
        shares = self._benign_shares[np.arange(cells.shape[1]), cells]
        # Among values that no benign flow had, the furthest from the usual one comes first.
        ranks = shares - 1e-9 * np.abs(cells - self._benign_shares.argmax(axis=1))
        texts = [
            flows.metadata[category_column(at)].to_list()
            for at in range(flows.encoded.codes.shape[1])
        ]
        columns = [*flows.numeric.T.tolist(), *texts]
        return _top_features(
            self._spec.encoder.names, columns, shares, ranks, shares <= _COMMON_SHARE
        )


def _compare_with_baseline(flows: FlowBatch, baseline: Baseline) -> list[list[StandOut]]:
    metadata, categories = flows.metadata, range(len(baseline.schema.categorical))
    columns = [
        *metadata["values"].to_numpy().T.tolist(),
        *metadata["counts"].to_numpy().round().T.tolist(),
        metadata["dest_port"].cast(float).fill_null(math.nan).to_list(),
        *(metadata[point_category_column(at)].to_list() for at in categories),
    ]
    gaps, shares = baseline.differences(metadata)
    is_notable = gaps >= _MIN_RELATIVE_GAP * gaps.max(axis=1, keepdims=True)
    return _top_features(baseline.feature_names, columns, shares, -gaps, is_notable)


def _top_features(
    names: Sequence[str],
    columns: Sequence[Sequence[float | str]],
    shares: NDArray[np.floating],
    ranks: NDArray[np.floating],
    is_notable: NDArray[np.bool_],
) -> list[list[StandOut]]:
    """For each flow, its first feature by rank, and the next ones if they are notable."""
    order = np.argsort(ranks, axis=1, kind="stable")[:, :_FEATURES_SHOWN]
    rows = zip(order.tolist(), shares.round(5).tolist(), is_notable.tolist(), strict=True)
    return [
        [
            {
                "feature": names[at],
                **_value_fields(columns[at][row]),
                "benign_share": row_shares[at],
            }
            for at in first
            if at == first[0] or notable[at]
        ]
        for row, (first, row_shares, notable) in enumerate(rows)
    ]


def _value_fields(value: float | str) -> StandOut:
    """A value as text and as a number. Search engines that index JSON need one type per field."""
    if isinstance(value, str):
        return {"value": value}
    if not math.isfinite(value):
        return {"value": "missing" if math.isnan(value) else str(value)}
    text = str(int(value)) if value.is_integer() and abs(value) < 1e15 else f"{value:.6g}"
    return {"value": text, "number": float(text)}
