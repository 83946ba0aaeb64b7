"""A deployed cloud's runs: numbered folders, of which the last goes on until it is finished."""

from pathlib import Path
from typing import Self

from shared_models.atomic import write_atomically
from shared_models.config_files import RUN_CONFIG_FILE, as_yaml, checked, read_yaml
from shared_models.metrics import Scores
from shared_models.model_folder import Model, ModelFiles
from shared_models.settings import FREE_ON_RESUMING, Section, Settings
from shared_models.stored import parse_stored

_START_FOLDER = "started-from"
_VERDICT_FILE = "verdict.json"


def current_run(
    runs: Path, settings: Settings, *, new: bool = False, start_from: ModelFiles | None = None
) -> Path:
    """The last run's folder, or a new one if asked for or if the settings have changed."""
    begun = [
        path.parent for path in runs.glob(f"*/{RUN_CONFIG_FILE}") if path.parent.name.isdecimal()
    ]
    last = max(begun, key=lambda folder: int(folder.name), default=None)
    if last is not None and not new:
        stored = checked(Settings, read_yaml(last / RUN_CONFIG_FILE))
        if stored.model_dump(exclude=FREE_ON_RESUMING) == settings.model_dump(
            exclude=FREE_ON_RESUMING
        ):
            return last
    number = 1 if last is None else int(last.name) + 1
    while any((runs / str(number)).glob("[!.]*")):
        number += 1
    folder = runs / str(number)
    folder.mkdir(parents=True, exist_ok=True)
    if start_from:
        start_from.write(folder / _START_FOLDER)
    write_atomically(folder / RUN_CONFIG_FILE, as_yaml(settings))
    return folder


class Verdict(Section):
    """Whether a finished run's model was published, and why."""

    format_version: int = 1
    published: bool
    finished: float
    """In seconds since 1970."""
    current: Scores | None = None
    """The model that was in use, on this run's validation rows."""
    candidate: Scores | None = None

    @classmethod
    def of(cls, run: Path) -> Self | None:
        path = run / _VERDICT_FILE
        return parse_stored(cls, path.read_bytes(), path) if path.exists() else None

    def save(self, run: Path) -> None:
        write_atomically(run / _VERDICT_FILE, self.model_dump_json(indent=1))


def starting_model(run: Path) -> Model | None:
    return Model.load(run / _START_FOLDER) if (run / _START_FOLDER).exists() else None
