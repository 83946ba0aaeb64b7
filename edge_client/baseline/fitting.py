"""Fits a baseline to a sample of benign flows, and chooses thresholds that meet a target."""

import math
import time
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from edge_client.baseline.baseline import Baseline
from edge_client.baseline.budget import Budget
from edge_client.baseline.distances import MISMATCH
from edge_client.baseline.folder import SiteBaseline
from edge_client.baseline.points import POINT_COLUMNS
from edge_client.baseline.report import BaselineReport
from edge_client.baseline.target import Target
from shared_models.flows.table import Schema
from shared_models.util.durations import HOUR

MIN_FLOWS = 20
_FOLDS, _BLOCKS, _BLOCK_SECONDS = 4, 20, 5 * HOUR
_LOWEST_THRESHOLD = 0.25
"""Examples are chosen about this far apart, so a smaller distance is noise."""
_FIRST_DAY_THRESHOLD, NEARLY_A_DAY = 1.5 * MISMATCH, 0.8
"""The threshold stays high until the sample covers most of a day, because a few hours say
nothing about the services that devices use at other times."""
_CLASSIFIER_SHARE = 0.5


@dataclass(frozen=True)
class ClassifierThreshold:
    log_odds: float | None
    spent: float = 0
    """How much of the target the classifier's false alarms use, in the target's unit."""


def counted_rows(sample: pl.DataFrame) -> pl.DataFrame:
    """The rows that set the thresholds, with only the columns that fitting needs."""
    needed = (*POINT_COLUMNS, "weight", "origin", "log_odds", "waits", "is_learned", "is_local")
    return sample.select(needed).filter(sample["is_counted"])


def held_out_scores(
    sample: pl.DataFrame, schema: Schema, folds: int = _FOLDS
) -> NDArray[np.float32]:
    """Each flow's novelty under a baseline that was fitted without it and its neighbours in
    time."""
    times, is_learned = np.nan_to_num(sample["time"].to_numpy()), sample["is_learned"].to_numpy()
    order = np.argsort(times, kind="stable")
    # Blocks of time go to the folds in rotation, so a recently added device is known in most folds.
    blocks = np.arange(len(order)) * _BLOCKS // len(order) + times[order] // _BLOCK_SECONDS
    fold, scores = np.empty(len(order), np.int64), np.zeros(len(order), np.float32)
    fold[order] = np.cumsum(np.diff(blocks, prepend=blocks[0]) != 0) % folds
    points = sample.select("values", "counts", "keys", "time", "weight", "is_local")
    for held in (fold == number for number in range(folds)):
        if held.any() and (others := is_learned & ~held).any():
            held_points = points.filter(held)
            scores[held] = Baseline.fit(points.filter(others), schema, held_points).scores(
                held_points
            )
    return scores


def choose_classifier_threshold(
    sample: pl.DataFrame, target: Target, run_threshold: float | None
) -> ClassifierThreshold:
    """Keep the run's threshold, or raise it if it would spend over half of the target.

    Flows from a log may include real attacks. So they raise the threshold only if they spend over
    half of a whole day's alerts, and never merely because many of them are flagged.
    """
    sample = sample.filter(pl.col("log_odds").is_not_null())
    if not len(sample):
        return ClassifierThreshold(run_threshold)
    budget, scores = Budget(sample, target), sample["log_odds"].to_numpy()
    is_calibration = (sample["origin"] == "calibration").to_numpy()
    min_limit = 0 if is_calibration.all() else budget.target.alerts_per_day or 0
    limit, threshold = _CLASSIFIER_SHARE * max(budget.limit, min_limit), run_threshold

    def cost() -> float:
        return budget.cost(np.flatnonzero(scores >= (threshold or 0)))

    if (floor := budget.threshold_floor(scores, is_calibration)) > (threshold or 0):
        threshold = floor
    if cost() > limit:
        threshold = max(budget.lowest_threshold(scores, limit), threshold or 0)
    return ClassifierThreshold(
        threshold, min(cost() / budget.size, _CLASSIFIER_SHARE * budget.target.amount)
    )


def fit_baseline(
    sample: pl.DataFrame,
    schema: Schema,
    target: Target,
    classifier: ClassifierThreshold | None = None,
) -> SiteBaseline:
    """Fit a baseline whose threshold spends what the ``classifier`` leaves of the target."""
    budget, scores = Budget(sample, target), held_out_scores(sample, schema)
    spent = classifier.spent * budget.size if classifier else 0
    origins = tuple(sorted(sample["origin"].unique()))
    is_young = origins == ("log",) and budget.days < NEARLY_A_DAY
    lowest = max(
        budget.lowest_threshold(scores, budget.limit - spent),
        budget.threshold_floor(scores, scores < MISMATCH),
        _FIRST_DAY_THRESHOLD if is_young else _LOWEST_THRESHOLD,
    )
    threshold = math.ceil(1000 * lowest) / 1000
    is_flagged = scores >= threshold
    if classifier:
        log_odds = sample["log_odds"].to_numpy()
        is_flagged |= (log_odds >= (classifier.log_odds or 0)) & ~sample["waits"].to_numpy()
    flagged_rows = np.flatnonzero(is_flagged)
    baseline = Baseline.fit(sample.filter("is_learned"), schema)
    report = BaselineReport(
        origins=origins,
        fitted_at=time.time(),
        flows=round(budget.flows),
        days=budget.days or None,
        devices=len(baseline.devices),
        threshold=threshold,
        target=budget.target,
        flagged=round(budget.count_flows(flagged_rows)),
        alerts_per_day=budget.count_alerts(flagged_rows) / budget.days if budget.days else None,
        vouched_for=budget.upper_bound(budget.cost(flagged_rows)),
    )
    return SiteBaseline(baseline, report)
