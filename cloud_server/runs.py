"""A deployed cloud's runs: numbered folders, of which the last goes on until it is finished."""

from pathlib import Path

from shared_models.atomic import write_atomically
from shared_models.config_files import RUN_CONFIG_FILE, as_yaml, checked, read_yaml
from shared_models.settings import FREE_ON_RESUMING, Settings


def current_run(runs: Path, settings: Settings, *, new: bool = False) -> Path:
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
    write_atomically(folder / RUN_CONFIG_FILE, as_yaml(settings))
    return folder
