"""Gives a model its site's baseline and thresholds, by reading them or by fitting them again."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

import polars as pl

from edge_client.baseline.fitting import (
    MIN_FLOWS,
    choose_classifier_threshold,
    counted_rows,
    fit_baseline,
)
from edge_client.baseline.folder import BaselineFolder, SiteBaseline, StoredSample
from edge_client.baseline.report import LearnedBehaviour
from edge_client.baseline.review import count_waiting_flows
from edge_client.detection.calibration_format_1 import format_1_thresholds
from edge_client.detection.loaded_model import LoadedModel
from edge_client.detection.sample_rows import rescore_sample
from edge_client.detection.site import ModelSite, StoredCalibration, Thresholds
from shared_models.util.logs import DATA_LOSS
from shared_models.util.versioned_json import DamagedError

_log = logging.getLogger(__name__)


def apply_calibration(site: ModelSite, model: LoadedModel) -> LoadedModel:
    """Return the model with this site's baseline and thresholds.

    If the model is new or a file is damaged, a node fits them again from its stored sample.
    """
    folder = BaselineFolder(site.baseline_path)
    stored, baseline, is_intact = _read_or_discard(site, folder)
    known = stored.thresholds.get(model.version or "") if stored else None
    model = replace(model, thresholds=known or Thresholds.of_run(model.trained), baseline=baseline)
    if is_intact and (known or model.version is None or not (stored or baseline)):
        return model
    if site.node:
        with ExitStack() as stack:
            with suppress(OSError):  # an account that cannot take the lock may still read
                stack.enter_context(folder.lock())
            if sample := folder.read_sample():
                return refit_baseline(site, model, sample)
        if stored and (thresholds := format_1_thresholds(site, model, stored)):
            return replace(model, thresholds=thresholds)
    if stored and stored.thresholds and not known:
        site.warn_about_other_model()
    return model


def refit_baseline(
    site: ModelSite,
    model: LoadedModel,
    sample: StoredSample,
    newly_learned: Sequence[LearnedBehaviour] = (),
    filter_history: Callable[[Sequence[LearnedBehaviour]], Sequence[LearnedBehaviour]] = tuple,
    *,
    new_calibration: StoredCalibration | None = None,
) -> LoadedModel:
    """Fit the baseline, set both thresholds and store everything. The caller holds the lock.

    ``filter_history`` chooses which of the earlier learned behaviours stay in the report. A
    ``new_calibration`` replaces the site's calibration and clears that history.
    """
    folder, of_run = BaselineFolder(site.baseline_path), Thresholds.of_run(model.trained)
    if sample.model != model.version:
        sample = StoredSample(rescore_sample(sample.rows, model), sample.schema, model.version)
    stored, earlier = new_calibration, None
    if stored is None:
        found, earlier, _ = _read_or_discard(site, folder)
        stored = found or StoredCalibration()
    target, counted = stored.target or site.default_target(), counted_rows(sample.rows)
    earlier = earlier and earlier.with_report(learned=filter_history(earlier.report.learned))
    fitted, thresholds = earlier, of_run
    if counted["is_learned"].sum() >= MIN_FLOWS:
        normal = counted.filter(~pl.col("waits"))
        classifier = choose_classifier_threshold(normal, target, of_run.log_odds)
        thresholds = of_run.model_copy(update={"log_odds": classifier.log_odds})
        fitted = fit_baseline(counted, sample.schema, target, classifier)
        fitted = fitted.with_history(earlier, newly_learned).with_report(
            chosen=stored.target,
            raised_cut=classifier.log_odds if classifier.log_odds != of_run.log_odds else None,
            waiting=count_waiting_flows(sample.rows),
        )
    try:
        if site.node:
            folder.save_sample(sample, is_new=new_calibration is not None)
        if fitted:
            folder.save_baseline(fitted)
            site.save_calibration(stored.with_thresholds(model.version, thresholds))
    except OSError as error:
        if new_calibration:
            raise
        _log.warning("cannot store the baseline in %s: %s", folder.path, error.strerror)
    return replace(model, thresholds=thresholds, baseline=fitted)


def _read_or_discard(
    site: ModelSite, folder: BaselineFolder
) -> tuple[StoredCalibration | None, SiteBaseline | None, bool]:
    """Return the calibration, the baseline, and whether both were intact.

    A node deletes a damaged file that it can rebuild.
    """
    stored, baseline, damaged = None, None, []
    try:
        baseline = folder.read_baseline()
    except DamagedError:
        damaged.append(folder.baseline_file)
    try:
        stored = site.read_calibration()
    except DamagedError:
        damaged.append(site.calibration_file)
        stored = StoredCalibration.of(baseline.report.chosen) if baseline else None
    for path in damaged:
        if site.node and folder.has_sample:
            DATA_LOSS.warning("%s was damaged, and is rebuilt from the node's sample", path)
            with suppress(OSError):
                path.unlink()
                if stored and path == site.calibration_file:
                    site.save_calibration(stored)
        else:
            DATA_LOSS.warning("%s is damaged, and is not used; run `fedids calibrate` again", path)
    return stored, baseline, not damaged
