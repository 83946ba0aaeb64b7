"""The finished models on a node. `state/model` is a link that always leads to a whole one."""

import shutil
from contextlib import suppress
from pathlib import Path

from shared_models.model.folder import MODEL_FOLDER, ModelFiles
from shared_models.util.atomic import folder_lock, sync_folder
from shared_models.util.errors import InputError

CURRENT = MODEL_FOLDER
PREVIOUS = "previous-model"
_DECLINED = "declined-model"
_VERSIONS = "models"


def intact_model(folder: Path) -> ModelFiles | None:
    try:
        return ModelFiles.read(folder)
    except (InputError, OSError):
        return None


class ModelStore:
    def __init__(self, state: Path) -> None:
        self._state = state

    def current(self) -> ModelFiles | None:
        """None also for a damaged model, so that the parent sends it again."""
        return intact_model(self._state / CURRENT)

    def newest_intact(self) -> ModelFiles | None:
        """The model in use, or the one before it if that is damaged. It writes nothing."""
        return self.current() or intact_model(self._state / PREVIOUS)

    def current_version(self) -> str | None:
        """The version in use, even if its files are damaged."""
        return self._target(CURRENT)

    def versions(self) -> list[str]:
        """Of the model in use and the one before it."""
        return list(filter(None, map(self._target, (CURRENT, PREVIOUS))))

    def stamp(self) -> object:
        """Changes with the links, and with any write to the files of the model in use."""
        links = self.current_version(), self.declined_version()
        with suppress(OSError):
            files = sorted((self._state / CURRENT).iterdir())
            return links, [(s.st_size, s.st_ctime_ns) for s in map(Path.stat, files)]
        return links

    def mend(self, model: ModelFiles) -> None:
        """Writes a model's files again, and leaves the links as they are."""
        versions = self._state / _VERSIONS
        versions.mkdir(parents=True, exist_ok=True)
        with folder_lock(versions, wait=True):
            model.write(versions / model.version)

    def declined_version(self) -> str | None:
        return self._target(_DECLINED)

    def install(self, model: ModelFiles) -> None:
        """Keeps the model that it replaces, and drops older ones."""
        versions = self._state / _VERSIONS
        versions.mkdir(parents=True, exist_ok=True)
        with folder_lock(versions, wait=True):
            current = self.current()
            if current is not None and model.version in (current.version, self.declined_version()):
                return
            model.write(versions / model.version)
            sync_folder(versions)
            if current is not None:
                self._point(PREVIOUS, current.version)
            self._point(CURRENT, model.version)
            (self._state / _DECLINED).unlink(missing_ok=True)
            for folder in versions.iterdir():
                if folder.name not in self.versions():
                    shutil.rmtree(folder, ignore_errors=True)

    def roll_back(self) -> str:
        """Swaps the two models. The one that goes is declined, or the parent would resend it."""
        if not (self._state / PREVIOUS).exists():
            raise InputError(f"{self._state.parent} has no previous model to go back to")
        with folder_lock(self._state / _VERSIONS, wait=True):
            current, previous = (
                self._target(CURRENT),
                ModelFiles.read(self._state / PREVIOUS).version,
            )
            is_undone = self.declined_version() == previous
            if current and not is_undone:
                self._point(_DECLINED, current)
            self._point(CURRENT, previous)
            if current:
                self._point(PREVIOUS, current)
            if is_undone:
                (self._state / _DECLINED).unlink()
            return previous

    def _target(self, link: str) -> str | None:
        with suppress(OSError):
            return (self._state / link).readlink().name
        return None

    def _point(self, link: str, version: str) -> None:
        draft = self._state / f".{link}.draft"
        draft.unlink(missing_ok=True)
        draft.symlink_to(Path(_VERSIONS, version))
        draft.replace(self._state / link)
        sync_folder(self._state)
