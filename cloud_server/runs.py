"""A deployed cloud's numbered run folders. The newest run is resumed until it has ended."""

import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from cloud_server.checkpoint import Checkpoint
from cloud_server.cloud import CHECKPOINT_FILE
from cloud_server.publish_decision import DECISION_FILE, PublishDecision
from shared_models.config.files import RUN_CONFIG_FILE, as_yaml, read_yaml, validate_config
from shared_models.config.settings import CHANGEABLE_ON_RESUME, Settings
from shared_models.deployment.model_store import intact_model
from shared_models.model.folder import CARD_FILE, MODEL_FOLDER, Model, ModelFiles
from shared_models.util.atomic import write_atomically
from shared_models.util.errors import InputError
from shared_models.util.logs import DATA_LOSS
from shared_models.util.versioned_json import DamagedError

START_FOLDER = "started-from"
_TEMPORARY_FILE = "temporary"
"""Marks a run that may be deleted. The runs of release 0.1 lack it, so they are kept."""
_RUN_FILES = (RUN_CONFIG_FILE, CHECKPOINT_FILE, DECISION_FILE)
_RUNS_KEPT = 10


def _newest_first(runs: Path) -> list[Path]:
    folders = {path.parent for name in _RUN_FILES for path in runs.glob(f"*/{name}")}
    return sorted((run for run in folders if run.name.isdecimal()), key=lambda run: -int(run.name))


def current_run(
    runs: Path, settings: Settings, *, new: bool = False, start_from: ModelFiles | None = None
) -> Path:
    """Return the last run's folder, or a new one if ``new`` is set or the settings have changed."""
    last = next(iter(_newest_first(runs)), None)
    if last is not None and not new and _has_settings(last, settings):
        return last
    number = 1 if last is None else int(last.name) + 1
    while (runs / str(number)).exists():
        number += 1
    # The folder gets its number once it is complete, so a full disk leaves no half-made runs.
    draft = runs / ".draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    if start_from:
        start_from.write(draft / START_FOLDER)
    write_atomically(draft / _TEMPORARY_FILE, "Delete this file to keep the run for good.\n")
    write_atomically(draft / RUN_CONFIG_FILE, as_yaml(settings))
    return draft.rename(runs / str(number))


def _has_settings(run: Path, settings: Settings) -> bool:
    path = run / RUN_CONFIG_FILE
    with suppress(InputError):
        stored = validate_config(Settings, read_yaml(path))
        text, expected = path.read_text(errors="replace"), as_yaml(settings)
        # A truncated file can still be valid YAML.
        if text == expected or not expected.startswith(text):
            free = CHANGEABLE_ON_RESUME
            return stored.model_dump(exclude=free) == settings.model_dump(exclude=free)
    DATA_LOSS.warning("run %s has a damaged %s, so a new run begins", run.name, RUN_CONFIG_FILE)
    return False


def quarantine_damaged_files(run: Path) -> None:
    """Set a run's damaged files aside, so that it resumes from the intact ones."""
    has_ended = _is_intact(
        run / DECISION_FILE, lambda: PublishDecision.load(run), "its model is checked again"
    )
    model = run / MODEL_FOLDER
    was_saved = has_ended or (model / CARD_FILE).exists()  # the card is written last
    has_model = was_saved and _is_intact(model, lambda: ModelFiles.read(run), "it is made again")
    is_complete = has_ended and has_model
    path = run / CHECKPOINT_FILE
    consequence = "its model is intact" if is_complete else "the run starts again"
    if not _is_intact(path, lambda: Checkpoint.load(path), consequence) and not is_complete:
        shutil.rmtree(model, ignore_errors=True)
        if (decision := PublishDecision.load(run)) and not decision.failed:
            (run / DECISION_FILE).unlink()


def _is_intact(path: Path, read: Callable[[], object], consequence: str) -> bool:
    """Return whether ``path`` exists and can be read. If it is damaged, log that and rename it."""
    if not path.exists():
        return False
    try:
        read()
    except DamagedError:
        DATA_LOSS.warning("run %s had a damaged %s; %s", path.parent.name, path.name, consequence)
        quarantined = path.with_name(f"{path.name}.damaged")
        shutil.rmtree(quarantined, ignore_errors=True)
        path.replace(quarantined)
        return False
    return True


def starting_model(run: Path, in_use: ModelFiles | None) -> Model | None:
    """Return the model that a run retrains, if any. ``in_use`` replaces a damaged one."""
    if not (folder := run / START_FOLDER).exists():
        return None
    if (start := intact_model(folder)) is None:
        instead = "from the model in use" if (start := in_use) else "afresh"
        DATA_LOSS.warning("run %s has a damaged %s, and starts %s", run.name, START_FOLDER, instead)
    return Model.of(start) if start else None


def intact_decision(run: Path) -> PublishDecision | None:
    """Return a run's decision, or None if it is missing or damaged."""
    with suppress(DamagedError):
        return PublishDecision.load(run)
    return None


def last_decision(runs: Path) -> PublishDecision | None:
    return next(filter(None, map(intact_decision, _newest_first(runs))), None)


def find_model_copy(runs: Path, version: str) -> ModelFiles | None:
    folders = (run / name for run in _newest_first(runs) for name in (MODEL_FOLDER, START_FOLDER))
    return next((m for m in map(intact_model, folders) if m and m.version == version), None)


def delete_old_runs(runs: Path, in_use: Collection[str]) -> None:
    """Delete all but the latest runs and those whose model version is ``in_use``.

    A failed run is kept only while it is the newest.
    """
    trash, kept = runs / ".deleted", 1
    for run in _newest_first(runs)[1:]:
        with suppress(OSError, InputError):  # the next run tries again
            if not (run / _TEMPORARY_FILE).exists():
                continue
            if kept < _RUNS_KEPT and not ((decision := intact_decision(run)) and decision.failed):
                kept += 1
            elif not ((model := intact_model(run)) and model.version in in_use):
                shutil.rmtree(trash, ignore_errors=True)
                shutil.rmtree(run.rename(trash))
