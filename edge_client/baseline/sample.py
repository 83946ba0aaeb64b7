"""A weighted sample of a site's flows, of bounded size, which favours unusual flows.

A row has the columns of `points.py` and those of `_DEFAULTS`. A row from a log also has the model's
features, so that the next model can score it.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from edge_client.baseline.activity import combine_keys
from edge_client.baseline.baseline import Baseline
from edge_client.baseline.fitting import held_out_scores
from shared_models.flows.table import Schema

MAX_FLOWS = 15_000
_DEFAULTS = {
    "origin": pl.lit("data"),
    # The number of flows that the row represents.
    "weight": pl.lit(1, pl.Float32),
    # The fields that the operator's rules match.
    **dict.fromkeys(("src_ip", "dest_ip", "proto", "flow_id"), pl.lit(None, pl.String)),
    **dict.fromkeys(("src_port", "dest_port"), pl.lit(None, pl.Int32)),
    "start": pl.lit(None, pl.Float64),
    # Whether its file labels it benign, and whether Suricata alerted on it.
    "label": pl.lit(True),
    "has_signature": pl.lit(False),
    # Its distance from the baseline in use when it came, and whether that raised an alert.
    "novelty": pl.lit(None, pl.Float32),
    "alerted": pl.lit(False),
    # The classifier's prediction, and whether the flow resembles that attack's training flows.
    "log_odds": pl.lit(None, pl.Float32),
    "is_attack": pl.lit(False),
    "resembles": pl.lit(False),
    # Whether its file was in time order, so that it is scored in windows.
    "in_order": pl.lit(False),
    # `review.py` sets the rest. A fresh row is not reviewed yet, and one that waits is held back.
    "is_fresh": pl.lit(False),
    "waits": pl.lit(False),
    # It is learned for its own device only, since it was new there.
    "is_local": pl.lit(False),
    # A counted row sets the thresholds, and a learned one may become an example in the baseline.
    **dict.fromkeys(("is_benign", "is_counted", "is_learned"), pl.lit(True)),
}
_USUAL_NOVELTY, _MAX_ODDNESS = (0.1, 0.35), 8
_PATTERNS_PER_SERVICE = 32


def with_default_columns(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(
        **{n: value for n, value in _DEFAULTS.items() if n not in rows.columns}
    )


def concat_samples(parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(parts, how="diagonal")


def thin_sample(
    sample: pl.DataFrame, pools: Sequence[tuple[NDArray[np.bool_], int]]
) -> pl.DataFrame:
    """Thin each pool, which is a mask of rows and a limit, to at most that many rows."""
    weights = sample["weight"].to_numpy(writable=True)
    deciding = sample.select("keys", "behaviour", "weight", "novelty", "is_attack")
    for pool, limit in pools:
        if pool.sum() > limit:
            weights[pool] = draw_weights(deciding.filter(pool), limit) if limit else 0
    return sample.with_columns(weight=weights).filter(weights > 0)


def draw_weights(sample: pl.DataFrame, limit: int) -> NDArray[np.float64]:
    """Keep ``limit`` rows, and return the new weight of every row, with 0 for one that is dropped.

    This is priority sampling (Duffield, Lund and Thorup, 2007), which keeps weighted counts
    unbiased. Each pattern gets an equal share, so neither a busy device nor a flood pushes the
    others out. Within a pattern, unusual flows come first, because they decide the threshold.
    """
    keys, weight = sample["keys"].to_numpy(), sample["weight"].to_numpy()
    novelty = sample["novelty"].fill_null(0).to_numpy()
    usual = np.clip(
        1.5 * np.quantile(novelty, 0.5, weights=weight, method="inverted_cdf"), *_USUAL_NOVELTY
    )
    oddness = np.where(sample["is_attack"], _MAX_ODDNESS, np.minimum(novelty / usual, _MAX_ODDNESS))
    size = weight * (1 + np.square(np.square(oddness)))
    service = combine_keys(sample["behaviour"].to_numpy(), *keys[:, 2:].T)
    _, firsts, pattern = np.unique(
        combine_keys(service, *keys[:, :2].T), return_index=True, return_inverse=True
    )
    _, of_service, patterns = np.unique(service[firsts], return_inverse=True, return_counts=True)
    # Each forged address or scanned port is a pattern, and must not get a full share.
    crowding = np.maximum(patterns[of_service] / _PATTERNS_PER_SERVICE, 1)
    size /= (np.bincount(pattern, size) * crowding)[pattern]
    rng = np.random.default_rng(int(weight.sum(dtype=np.float64)))
    priority = size / (1 - rng.random(len(size)))
    threshold = np.partition(priority, -limit - 1)[-limit - 1]
    return np.where(priority > threshold, weight * np.maximum(threshold / size, 1), 0)


class Sampler:
    """Builds a sample from any number of flows, in bounded memory."""

    def __init__(self, schema: Schema, limit: int = MAX_FLOWS) -> None:
        self.schema, self.flows = schema, 0
        self._limit = limit
        self._parts: list[pl.DataFrame] = []
        self._row_count = 0
        self._rough_baseline: Baseline | None = None

    def add(self, rows: pl.DataFrame) -> None:
        self._parts.append(with_default_columns(rows))
        self.flows += len(rows)
        self._row_count += len(rows)
        if self._row_count >= 1.5 * self._limit or len(self._parts) > 200:
            self.sample()

    def sample(self) -> pl.DataFrame:
        sample = concat_samples(self._parts)
        if len(sample) > self._limit:
            self._parts = []
            sample = thin_sample(
                self._with_novelty(sample), [(np.ones(len(sample), np.bool_), self._limit)]
            )
            # Copy the strings, which would otherwise keep all their source batches in memory.
            texts = sample.select(pl.col(pl.String))
            sample = sample.with_columns(pl.read_ipc(texts.write_ipc(None).getvalue()))
        self.replace(sample)
        return sample

    def replace(self, sample: pl.DataFrame) -> None:
        self._parts, self._row_count = [sample], len(sample)

    def _with_novelty(self, sample: pl.DataFrame) -> pl.DataFrame:
        """Score the rows that have no novelty with a rough baseline, to find the unusual ones."""
        novelty = sample["novelty"].to_numpy(writable=True)
        if not (unscored := np.isnan(novelty)).any():
            return sample
        if self._rough_baseline is None:
            self._rough_baseline = Baseline.fit(sample, self.schema)
            novelty[unscored] = held_out_scores(sample, self.schema, folds=2)[unscored]
        else:
            novelty[unscored] = self._rough_baseline.scores(sample.filter(unscored))
        return sample.with_columns(novelty=novelty)
