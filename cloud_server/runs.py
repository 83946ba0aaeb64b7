"""A deployed cloud's runs: numbered folders, of which the last goes on until it has ended."""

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
from shared_models.util.logs import LOSSES
from shared_models.util.versioned_json import DamagedError

START_FOLDER = "started-from"
_TEMPORARY_FILE = "temporary"
"""Only a run that has it is ever deleted, so those of release 0.1 stay."""
_SIGNS_OF_A_RUN = (RUN_CONFIG_FILE, CHECKPOINT_FILE, DECISION_FILE)
_RUNS_KEPT = 10


def newest_first(runs: Path) -> list[Path]:
    begun = {path.parent for name in _SIGNS_OF_A_RUN for path in runs.glob(f"*/{name}")}
    return sorted((run for run in begun if run.name.isdecimal()), key=lambda run: -int(run.name))


def current_run(
    runs: Path, settings: Settings, *, new: bool = False, start_from: ModelFiles | None = None
) -> Path:
    """The last run's folder, or a new one if asked for or if the settings have changed."""
    last = next(iter(newest_first(runs)), None)
    if last is not None and not new and _has_settings(last, settings):
        return last
    number = 1 if last is None else int(last.name) + 1
    while (runs / str(number)).exists():
        number += 1
    # It gets its number once it is whole, so that a full disk leaves no row of half-made runs.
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
        text, whole = path.read_text(errors="replace"), as_yaml(settings)
        if text == whole or not whole.startswith(text):  # half of the file is valid YAML too
            free = CHANGEABLE_ON_RESUME
            return stored.model_dump(exclude=free) == settings.model_dump(exclude=free)
    LOSSES.warning("run %s has a damaged %s, so a new run begins", run.name, RUN_CONFIG_FILE)
    return False


def quarantine_damaged_files(run: Path) -> None:
    """Leaves the files that the run can go on from. It makes the others again."""
    has_ended = _is_intact(
        run / DECISION_FILE, lambda: PublishDecision.load(run), "its model is judged again"
    )
    model = run / MODEL_FOLDER
    was_saved = has_ended or (model / CARD_FILE).exists()  # the card is written last
    has_model = was_saved and _is_intact(model, lambda: ModelFiles.read(run), "it is made again")
    is_whole = has_ended and has_model
    path = run / CHECKPOINT_FILE
    then = "its model is intact" if is_whole else "the run starts again"
    if not _is_intact(path, lambda: Checkpoint.load(path), then) and not is_whole:
        shutil.rmtree(model, ignore_errors=True)
        if (decision := PublishDecision.load(run)) and not decision.failed:
            (run / DECISION_FILE).unlink()


def _is_intact(path: Path, read: Callable[[], object], then: str) -> bool:
    if not path.exists():
        return False
    try:
        read()
    except DamagedError:
        LOSSES.warning("run %s had a damaged %s; %s", path.parent.name, path.name, then)
        aside = path.with_name(f"{path.name}.damaged")
        shutil.rmtree(aside, ignore_errors=True)
        path.replace(aside)
        return False
    return True


def starting_model(run: Path, in_use: ModelFiles | None) -> Model | None:
    if not (folder := run / START_FOLDER).exists():
        return None
    if (start := intact_model(folder)) is None:
        instead = "from the model in use" if (start := in_use) else "afresh"
        LOSSES.warning("run %s has a damaged %s, and starts %s", run.name, START_FOLDER, instead)
    return Model.of(start) if start else None


def intact_decision(run: Path) -> PublishDecision | None:
    with suppress(DamagedError):
        return PublishDecision.load(run)
    return None


def last_decision(runs: Path) -> PublishDecision | None:
    return next(filter(None, map(intact_decision, newest_first(runs))), None)


def find_model_copy(runs: Path, version: str) -> ModelFiles | None:
    folders = (run / name for run in newest_first(runs) for name in (MODEL_FOLDER, START_FOLDER))
    return next((m for m in map(intact_model, folders) if m and m.version == version), None)


def delete_old_runs(runs: Path, in_use: Collection[str]) -> None:
    """Keeps the latest, and those of the models ``in_use``. Of failed runs, only the very last."""
    trash, kept = runs / ".deleted", 1
    for run in newest_first(runs)[1:]:
        with suppress(OSError, InputError):  # the next run tries again
            if not (run / _TEMPORARY_FILE).exists():
                continue
            if kept < _RUNS_KEPT and not ((decision := intact_decision(run)) and decision.failed):
                kept += 1
            elif not ((model := intact_model(run)) and model.version in in_use):
                shutil.rmtree(trash, ignore_errors=True)
                shutil.rmtree(run.rename(trash))
