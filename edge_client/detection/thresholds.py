"""A site's baseline and thresholds for the model in use: read, or set anew from its sample."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

import polars as pl

from edge_client.baseline.budget import Budget
from edge_client.baseline.fitting import (
    MIN_FLOWS,
    choose_classifier_threshold,
    counted_rows,
    fit_baseline,
)
from edge_client.baseline.folder import BaselineFolder, SiteBaseline, StoredSample
from edge_client.baseline.report import LearnedBehaviour
from edge_client.baseline.review import count_waiting_flows
from edge_client.baseline.target import Target
from edge_client.detection.loaded_model import LoadedModel
from edge_client.detection.sample_rows import format_1_scores, rescore_sample
from edge_client.detection.site import ModelSite, StoredCalibration, Thresholds
from shared_models.util.errors import InputError
from shared_models.util.logs import DATA_LOSS
from shared_models.util.versioned_json import DamagedError

_log = logging.getLogger(__name__)


def apply_calibration(site: ModelSite, model: LoadedModel) -> LoadedModel:
    """The model with this site's baseline and thresholds. A node sets those of a new model, and
    any that are damaged, from the flows that it keeps."""
    folder = BaselineFolder(site.baseline_path)
    stored, baseline, is_whole = _read(site, folder)
    known = stored.thresholds.get(model.version or "") if stored else None
    model = replace(model, thresholds=known or Thresholds.of_run(model.trained), baseline=baseline)
    if is_whole and (known or model.version is None or not (stored or baseline)):
        return model
    if site.node:
        with ExitStack() as stack:
            with suppress(OSError):  # another account may still read
                stack.enter_context(folder.lock())
            if kept := folder.read_sample():
                return refit_baseline(site, model, kept)
        if stored and (thresholds := _of_first_format(site, model, stored)):
            return replace(model, thresholds=thresholds)
    if stored and stored.thresholds and not known:
        site.warn_about_other_model()
    return model


def refit_baseline(
    site: ModelSite,
    model: LoadedModel,
    kept: StoredSample,
    news: Sequence[LearnedBehaviour] = (),
    still_holding: Callable[[Sequence[LearnedBehaviour]], Sequence[LearnedBehaviour]] = tuple,
    *,
    anew: StoredCalibration | None = None,
) -> LoadedModel:
    """Fits the baseline, sets both thresholds and stores all. Hold the folder's lock.

    ``anew`` replaces the site's calibration, and its history of what was learned.
    """
    folder, of_run = BaselineFolder(site.baseline_path), Thresholds.of_run(model.trained)
    if kept.model != model.version:
        kept = StoredSample(rescore_sample(kept.rows, model), kept.schema, model.version)
    stored, earlier, _ = (anew, None, True) if anew else _read(site, folder)
    stored = stored or StoredCalibration()
    target, counted = stored.target or site.default_target(), counted_rows(kept.rows)
    earlier = earlier and earlier.with_report(learned=still_holding(earlier.report.learned))
    fitted, thresholds = earlier, of_run
    if counted["is_learned"].sum() >= MIN_FLOWS:
        cut = choose_classifier_threshold(counted.filter(~pl.col("waits")), target, of_run.log_odds)
        thresholds = of_run.model_copy(update={"log_odds": cut.log_odds})
        fitted = fit_baseline(counted, kept.schema, target, cut).with_history(earlier, news)
        fitted = fitted.with_report(
            chosen=stored.target,
            raised_cut=cut.log_odds if cut.log_odds != of_run.log_odds else None,
            waiting=count_waiting_flows(kept.rows),
        )
    try:
        if site.node:
            folder.save_sample(kept, is_new=anew is not None)
        if fitted:
            folder.save_baseline(fitted)
            site.save_calibration(stored.with_thresholds(model.version, thresholds))
    except OSError as error:
        if anew:
            raise
        _log.warning("cannot store the baseline in %s: %s", folder.path, error.strerror)
    return replace(model, thresholds=thresholds, baseline=fitted)


def _read(
    site: ModelSite, folder: BaselineFolder
) -> tuple[StoredCalibration | None, SiteBaseline | None, bool]:
    """The calibration, the baseline, and whether neither was damaged."""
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
            DATA_LOSS.warning("%s was damaged, and is made again from the kept flows", path)
            with suppress(OSError):
                path.unlink()
                if stored and path == site.calibration_file:
                    site.save_calibration(stored)
        else:
            DATA_LOSS.warning("%s is damaged, and is not used; run `fedids calibrate` again", path)
    return stored, baseline, not damaged


def _of_first_format(
    site: ModelSite, model: LoadedModel, stored: StoredCalibration
) -> Thresholds | None:
    """Such a calibration holds the shared score to its rate, until the node has a baseline."""
    try:
        scores = format_1_scores(site, model)
    except InputError as error:
        _log.warning("cannot calibrate model %s on the kept flows: %s", model.version, error)
        return None
    if scores is None or not len(scores):
        return None
    sample, target = (
        scores.with_columns(weight=1, origin=pl.lit("calibration")),
        stored.target or Target.default(),
    )
    cut = choose_classifier_threshold(sample, target, model.thresholds.log_odds)
    budget = Budget(sample, target)
    novelty = budget.lowest_threshold(
        sample["novelty"].to_numpy(), budget.limit - cut.spent * budget.size
    )
    thresholds = Thresholds(log_odds=cut.log_odds, novelty=novelty)
    with suppress(OSError):  # on a full disk it is worked out again at the next start
        site.save_calibration(stored.with_thresholds(model.version, thresholds))
    return thresholds
