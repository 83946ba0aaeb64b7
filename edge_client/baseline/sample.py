"""A bounded sample of a site's flows, which keeps the odd ones and knows what each stands for.

Besides the columns of `points.py`, a row has those of `_DEFAULTS`. Rows from a log also have their
endpoints, for the operator's rules, and the model's features, for the next model.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from edge_client.baseline.activity import combined
from edge_client.baseline.baseline import Baseline
from edge_client.baseline.fitting import held_out_scores
from shared_models.flows.table import Schema

MOST_FLOWS = 15_000
_DEFAULTS = {
    "origin": pl.lit("data"),
    # How many flows it stands for.
    "weight": pl.lit(1, pl.Float32),
    # What the operator's rules go by, and what its file says: true for benign.
    **dict.fromkeys(("src_ip", "dest_ip", "proto", "flow_id"), pl.lit(None, pl.String)),
    **dict.fromkeys(("src_port", "dest_port"), pl.lit(None, pl.Int32)),
    "start": pl.lit(None, pl.Float64),
    "label": pl.lit(True),
    "has_signature": pl.lit(False),
    # Its distance from the baseline of the time, and whether that raised an alert.
    "novelty": pl.lit(None, pl.Float32),
    "alerted": pl.lit(False),
    # What the classifier makes of it, and whether it is like that attack's training flows.
    "log_odds": pl.lit(None, pl.Float32),
    "is_attack": pl.lit(False),
    "resembles": pl.lit(False),
    "in_order": pl.lit(False),
    # What `review.py` made of it. A counted flow sets the thresholds, and a learned one is normal.
    "is_fresh": pl.lit(False),
    "waits": pl.lit(False),
    # Learned for its own device only, since it was new there.
    "is_local": pl.lit(False),
    **dict.fromkeys(("is_benign", "is_counted", "is_learned"), pl.lit(True)),
}
_USUAL_NOVELTY, _FAR = (0.1, 0.35), 8
_DEVICES_OF_A_SERVICE = 32


def as_sample(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(
        **{n: value for n, value in _DEFAULTS.items() if n not in rows.columns}
    )


def joined(parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(parts, how="diagonal")


def thinned(sample: pl.DataFrame, pools: Sequence[tuple[NDArray[np.bool_], int]]) -> pl.DataFrame:
    """At most so many rows of each pool."""
    weights = sample["weight"].to_numpy(writable=True)
    deciding = sample.select("keys", "behaviour", "weight", "novelty", "is_attack")
    for pool, most in pools:
        if pool.sum() > most:
            weights[pool] = drawn_weights(deciding.filter(pool), most) if most else 0
    return sample.with_columns(weight=weights).filter(weights > 0)


def drawn_weights(sample: pl.DataFrame, most: int) -> NDArray[np.float64]:
    """New weights by priority sampling (Duffield, Lund and Thorup, 2007), which keeps weighted
    counts unbiased. A row that goes has 0.

    Each thing that a device does has an equal claim, so neither a busy device nor a flood pushes
    the others out. Within it, the odd flows, which set a threshold, come first.
    """
    keys, weight = sample["keys"].to_numpy(), sample["weight"].to_numpy()
    novelty = sample["novelty"].fill_null(0).to_numpy()
    usual = np.clip(
        1.5 * np.quantile(novelty, 0.5, weights=weight, method="inverted_cdf"), *_USUAL_NOVELTY
    )
    oddness = np.where(sample["is_attack"], _FAR, np.minimum(novelty / usual, _FAR))
    size = weight * (1 + np.square(np.square(oddness)))
    service = combined(sample["behaviour"].to_numpy(), *keys[:, 2:].T)
    _, firsts, habit = np.unique(
        combined(service, *keys[:, :2].T), return_index=True, return_inverse=True
    )
    _, of_service, habits = np.unique(service[firsts], return_inverse=True, return_counts=True)
    # Forged addresses and scanned ports are a habit each, and must not count as thousands.
    crowding = np.maximum(habits[of_service] / _DEVICES_OF_A_SERVICE, 1)
    size /= (np.bincount(habit, size) * crowding)[habit]
    rng = np.random.default_rng(int(weight.sum(dtype=np.float64)))
    priority = size / (1 - rng.random(len(size)))
    cut = np.partition(priority, -most - 1)[-most - 1]
    return np.where(priority > cut, weight * np.maximum(cut / size, 1), 0)


class Sampler:
    """Takes any number of flows in bounded memory."""

    def __init__(self, schema: Schema, most: int = MOST_FLOWS) -> None:
        self.schema, self.flows = schema, 0
        self._most = most
        self._parts: list[pl.DataFrame] = []
        self._held = 0
        self._rough: Baseline | None = None

    def add(self, rows: pl.DataFrame) -> None:
        self._parts.append(as_sample(rows))
        self.flows += len(rows)
        self._held += len(rows)
        if self._held >= 1.5 * self._most or len(self._parts) > 200:
            self.sample()

    def sample(self) -> pl.DataFrame:
        sample = joined(self._parts)
        if len(sample) > self._most:
            self._parts = []
            sample = thinned(
                self._with_novelty(sample), [(np.ones(len(sample), np.bool_), self._most)]
            )
            # Its texts point into every batch that they came from, and would keep those in memory.
            texts = sample.select(pl.col(pl.String))
            sample = sample.with_columns(pl.read_ipc(texts.write_ipc(None).getvalue()))
        self.replace(sample)
        return sample

    def replace(self, sample: pl.DataFrame) -> None:
        self._parts, self._held = [sample], len(sample)

    def _with_novelty(self, sample: pl.DataFrame) -> pl.DataFrame:
        """Where there was no baseline to tell the odd flows, a rough one does."""
        novelty = sample["novelty"].to_numpy(writable=True)
        if not (unscored := np.isnan(novelty)).any():
            return sample
        if self._rough is None:
            self._rough = Baseline.fit(sample, self.schema)
            novelty[unscored] = held_out_scores(sample, self.schema, folds=2)[unscored]
        else:
            novelty[unscored] = self._rough.scores(sample.filter(unscored))
        return sample.with_columns(novelty=novelty)
