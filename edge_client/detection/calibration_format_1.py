"""Reads a calibration in format 1, which kept flows without addresses and so has no baseline."""

import logging
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import numpy as np
import polars as pl

from edge_client.baseline.budget import Budget
from edge_client.baseline.fitting import choose_classifier_threshold
from edge_client.baseline.points import blank_points
from edge_client.baseline.target import Target
from edge_client.detection.loaded_model import LoadedModel
from edge_client.detection.sample_rows import encode_rows, log_odds_column
from edge_client.detection.scorer import score_batches
from edge_client.detection.site import ModelSite, StoredCalibration, Thresholds
from shared_models.util.errors import InputError
from shared_models.util.versioned_json import DamagedError

_log = logging.getLogger(__name__)


def format_1_folder(site: ModelSite) -> Path:
    return site.calibration_file.with_name("calibration-flows")


def format_1_thresholds(
    site: ModelSite, model: LoadedModel, stored: StoredCalibration
) -> Thresholds | None:
    """Set and save a model's thresholds from those flows, or return None if there are none.

    Novelty is the model's shared score here, until the node has a baseline.
    """
    try:
        scores = _benign_scores(site, model)
    except InputError as error:
        _log.warning("cannot calibrate model %s on the stored flows: %s", model.version, error)
        return None
    if scores is None or not len(scores):
        return None
    sample = scores.with_columns(weight=1, origin=pl.lit("calibration"))
    target = stored.target or Target.default()
    classifier = choose_classifier_threshold(sample, target, model.thresholds.log_odds)
    budget = Budget(sample, target)
    limit = budget.limit - classifier.spent * budget.size
    novelty = budget.lowest_threshold(sample["novelty"].to_numpy(), limit)
    thresholds = Thresholds(log_odds=classifier.log_odds, novelty=novelty)
    with suppress(OSError):  # on a full disk they are computed again at the next start
        site.save_calibration(stored.with_thresholds(model.version, thresholds))
    return thresholds


def _benign_scores(site: ModelSite, model: LoadedModel) -> pl.DataFrame | None:
    """The classifier's log-odds and the shared novelty score of each stored benign flow."""
    paths, parts = sorted(format_1_folder(site).glob("*.parquet")), []
    for (_, order), of_file in groupby(paths, lambda path: path.name.split("-")[:2]):
        batches = (encode_rows(_read_parquet(path), model) for path in of_file)
        for scored in score_batches(model, batches, in_order=order == "ordered"):
            novelty = np.zeros(len(scored.flows), "f") if scored.novelty is None else scored.novelty
            rows = blank_points(len(novelty)).with_columns(
                log_odds_column(scored, model), novelty=novelty
            )
            parts.append(rows.filter(~scored.flows.metadata["attack"]))
    return pl.concat(parts) if parts else None


def _read_parquet(path: Path) -> pl.DataFrame:
    try:
        return pl.read_parquet(path, glob=False)
    except pl.exceptions.PolarsError as error:
        raise DamagedError(f"{path} is damaged") from error
