"""From a sample of benign flows to a baseline, and to the thresholds that keep to a target."""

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

FEWEST_FLOWS = 20
_FOLDS, _BLOCKS, _BLOCK_SECONDS = 4, 20, 5 * 3600
_LOWEST_THRESHOLD = 0.25
"""Examples are chosen to about this distance, so anything nearer is noise."""
_FIRST_DAYS_THRESHOLD, NEARLY_A_DAY = 1.5 * MISMATCH, 0.8
"""A few hours say nothing of the services that devices use at other hours."""
_CLASSIFIERS_SHARE = 0.5


@dataclass(frozen=True)
class ClassifierCut:
    log_odds: float | None
    spent: float = 0
    """Of the target, by the classifier's false alarms."""


def for_fitting(sample: pl.DataFrame) -> pl.DataFrame:
    """The rows that count, without the columns that only take up memory here."""
    needed = (*POINT_COLUMNS, "weight", "origin", "log_odds", "waits", "is_learned", "is_local")
    return sample.select(needed).filter(sample["is_counted"])


def held_out_scores(
    sample: pl.DataFrame, schema: Schema, folds: int = _FOLDS
) -> NDArray[np.float32]:
    """Each flow's novelty under a baseline that has seen neither it nor the flows around it."""
    times, is_learned = np.nan_to_num(sample["time"].to_numpy()), sample["is_learned"].to_numpy()
    order = np.argsort(times, kind="stable")
    # Blocks take turns, so that a device which joined lately is known in most folds.
    blocks = np.arange(len(order)) * _BLOCKS // len(order) + times[order] // _BLOCK_SECONDS
    fold, scores = np.empty(len(order), np.int64), np.zeros(len(order), np.float32)
    fold[order] = np.cumsum(np.diff(blocks, prepend=blocks[0]) != 0) % folds
    points = sample.select("values", "counts", "keys", "time", "weight", "is_local")
    for held in (fold == number for number in range(folds)):
        if held.any() and (others := is_learned & ~held).any():
            ours = points.filter(held)
            scores[held] = Baseline.fit(points.filter(others), schema, ours).scores(ours)
    return scores


def cut_classifier(sample: pl.DataFrame, target: Target, of_run: float | None) -> ClassifierCut:
    """The run's threshold, or a higher one if that would spend over half of the target.

    Flows from a log may hold real attacks. So they must overspend by a whole day's alerts, and
    that many of them are flagged is no reason.
    """
    sample = sample.filter(pl.col("log_odds").is_not_null())
    if not len(sample):
        return ClassifierCut(of_run)
    budget, scores = Budget(sample, target), sample["log_odds"].to_numpy()
    is_vouched_for = (sample["origin"] == "calibration").to_numpy()
    least_room = 0 if is_vouched_for.all() else budget.target.alerts_per_day or 0
    room, cut = _CLASSIFIERS_SHARE * max(budget.room, least_room), of_run

    def cost() -> float:
        return budget.cost(np.flatnonzero(scores >= (cut or 0)))

    if (floor := budget.above_the_bulk(scores, is_vouched_for)) > (cut or 0):
        cut = floor
    if cost() > room:
        cut = max(budget.lowest_cut(scores, room), cut or 0)
    return ClassifierCut(cut, min(cost() / budget.size, _CLASSIFIERS_SHARE * budget.target.amount))


def fit_baseline(
    sample: pl.DataFrame, schema: Schema, target: Target, classifier: ClassifierCut | None = None
) -> SiteBaseline:
    """It gets what the ``classifier`` leaves of the target."""
    budget, scores = Budget(sample, target), held_out_scores(sample, schema)
    spent = classifier.spent * budget.size if classifier else 0
    origins = tuple(sorted(sample["origin"].unique()))
    is_young = origins == ("log",) and budget.days < NEARLY_A_DAY
    lowest = max(
        budget.lowest_cut(scores, budget.room - spent),
        budget.above_the_bulk(scores, scores < MISMATCH),
        _FIRST_DAYS_THRESHOLD if is_young else _LOWEST_THRESHOLD,
    )
    threshold = math.ceil(1000 * lowest) / 1000
    is_flagged = scores >= threshold
    if classifier:
        log_odds = sample["log_odds"].to_numpy()
        is_flagged |= (log_odds >= (classifier.log_odds or 0)) & ~sample["waits"].to_numpy()
    flagged = np.flatnonzero(is_flagged)
    baseline = Baseline.fit(sample.filter("is_learned"), schema)
    report = BaselineReport(
        origins=origins,
        fitted_at=time.time(),
        flows=round(budget.flows),
        days=budget.days or None,
        devices=len(baseline.devices),
        threshold=threshold,
        target=budget.target,
        flagged=round(budget.flagged(flagged)),
        alerts_per_day=budget.alerts(flagged) / budget.days if budget.days else None,
        vouched_for=budget.vouched_for(budget.cost(flagged)),
    )
    return SiteBaseline(baseline, report)
