"""Fits a site's baseline, and sets a model's thresholds, from a benign sample."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import BaseModel

from edge_client.baseline.budget import covered_days
from edge_client.baseline.fitting import MIN_FLOWS
from edge_client.baseline.folder import BaselineFolder, StoredSample
from edge_client.baseline.sample import Sampler
from edge_client.baseline.target import Target
from edge_client.detection.batches import FlowBatch
from edge_client.detection.calibration_format_1 import format_1_folder
from edge_client.detection.files import FlowFile, open_flow_files
from edge_client.detection.flow_encoder import FlowEncoder
from edge_client.detection.loaded_model import LoadedModel
from edge_client.detection.sample_rows import sample_rows
from edge_client.detection.scorer import score_batches
from edge_client.detection.site import ModelSite, StoredCalibration, Thresholds
from edge_client.detection.thresholds import refit_baseline
from edge_client.ingest.formats.bad_lines import BadLines
from shared_models.config.read_options import ReadOptions
from shared_models.util.errors import InputError


class Calibration(BaseModel):
    """The result of `fedids.calibrate`."""

    flows: int
    attacks_left_out: int
    """The number of flows that their file labels as attacks."""
    days: float | None
    """The time that the sample covers."""
    target: Target
    false_positive_rate: float
    """The target rate, or the expected rate if the target is in alerts a day."""
    flagged_before: int
    """How many of the flows the run's thresholds flag."""
    flagged_after: int
    """How many are flagged now, when each is held out of the baseline."""
    alerts_per_day: float | None
    """The alerts that those flows raise, after grouping."""
    thresholds: Thresholds
    notes: list[str]


def calibrate(
    site: ModelSite,
    model: LoadedModel,
    paths: Sequence[Path],
    options: ReadOptions,
    target: Target | None,
) -> Calibration:
    """Calibrate a ``model`` that has its run's thresholds, to ``target`` or the site's default."""
    if not model.spec.classes.benign.any():
        raise InputError("the model knows no benign traffic, so it has no threshold to set")
    sampler, attacks, flagged = _sample_benign_flows(model, paths, options)
    if sampler is None or sampler.flows < MIN_FLOWS:
        has = f"{sampler.flows} benign flows" if sampler and sampler.flows else "no benign flows"
        raise InputError(f"the sample is too short: it has {has}, and needs at least {MIN_FLOWS}")
    sample = sampler.sample()
    if target and target.alerts_per_day and not covered_days(sample):
        raise InputError("these flows have no times; give --false-positive-rate instead")

    with BaselineFolder(site.baseline_path).lock():
        stored = StoredSample(sample, sampler.schema, model.version)
        model = refit_baseline(site, model, stored, new_calibration=StoredCalibration.of(target))
        shutil.rmtree(format_1_folder(site), ignore_errors=True)
    assert model.baseline is not None
    report = model.baseline.report
    notes = [report.short_sample_note] if report.short_sample_note else []
    if report.days and report.days < 0.95:
        notes.append("The sample covers less than a day, and traffic at other hours may differ.")
    return Calibration(
        flows=sampler.flows,
        attacks_left_out=attacks,
        days=report.days,
        target=report.target,
        false_positive_rate=report.target.false_positive_rate or report.flagged / report.flows,
        flagged_before=flagged,
        flagged_after=report.flagged,
        alerts_per_day=report.alerts_per_day,
        thresholds=model.thresholds.model_copy(update={"novelty": report.threshold}),
        notes=notes,
    )


def _sample_benign_flows(
    model: LoadedModel, paths: Sequence[Path], options: ReadOptions
) -> tuple[Sampler | None, int, int]:
    """Also return the number of flows labelled as attacks, and of other flows that are flagged."""
    sampler: Sampler | None = None
    row = attacks = flagged = 0

    def encode_file(file: FlowFile) -> Iterator[FlowBatch]:
        nonlocal row
        schema = sampler.schema if sampler else None
        encoder = FlowEncoder(model, file.host_counts, labels=options, point_schema=schema)
        for parsed in file.batches:
            yield encoder.encode_batch(parsed, row)
            row += len(parsed.times)

    for file in open_flow_files(paths, model, options, BadLines()):
        for scored in score_batches(model, encode_file(file), in_order=file.in_order):
            assert scored.flows.point_schema is not None
            sampler = sampler or Sampler(scored.flows.point_schema)
            benign = scored.flows.metadata["label"].fill_null(True)
            attacks += int((~benign).sum())
            flagged += int((scored.is_attack | scored.is_novel)[benign.to_numpy()].sum())
            rows = sample_rows(scored, model, "calibration", in_order=file.in_order).filter(benign)
            sampler.add(rows.with_columns(label=True, waits=False, alerted=False))
    return sampler, attacks, flagged


def reset(site: ModelSite) -> None:
    """Delete the site's calibration, baseline and sample."""
    folder = BaselineFolder(site.baseline_path)
    with folder.lock():
        site.calibration_file.unlink(missing_ok=True)
        shutil.rmtree(format_1_folder(site), ignore_errors=True)
        folder.clear()
