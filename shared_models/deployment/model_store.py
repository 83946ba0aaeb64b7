"""Stores the finished models on a node.

Each model has a folder under `state/models`. Symbolic links name the current, the previous and the
declined one, so `state/model` never leads to a model that is half written.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shared_models.model.folder import MODEL_FOLDER, ModelFiles
from shared_models.util.atomic import folder_lock, sync_folder
from shared_models.util.errors import InputError

_CURRENT = MODEL_FOLDER
_PREVIOUS = "previous-model"
_DECLINED = "declined-model"
_VERSIONS = "models"


def intact_model(folder: Path) -> ModelFiles | None:
    """Read a model folder, or return None if it is missing or damaged."""
    try:
        return ModelFiles.read(folder)
    except (InputError, OSError):
        return None


class ModelStore:
    def __init__(self, state: Path) -> None:
        self._state = state

    def current(self) -> ModelFiles | None:
        """Return the model in use. A damaged one gives None, so that the parent sends it again."""
        return intact_model(self._state / _CURRENT)

    def newest_intact(self) -> ModelFiles | None:
        """Return the model in use, or the previous one if that is damaged. Nothing is written."""
        return self.current() or intact_model(self._state / _PREVIOUS)

    def current_version(self) -> str | None:
        """Return the version in use, even if its files are damaged."""
        return self._linked_version(_CURRENT)

    def versions(self) -> list[str]:
        """Return the versions of the model in use and the previous one."""
        return list(filter(None, map(self._linked_version, (_CURRENT, _PREVIOUS))))

    def change_stamp(self) -> object:
        """Return a value that changes when a link, or a file of the model in use, does."""
        links = self.current_version(), self.declined_version()
        with suppress(OSError):
            files = sorted((self._state / _CURRENT).iterdir())
            return links, [(s.st_size, s.st_ctime_ns) for s in map(Path.stat, files)]
        return links

    def repair(self, model: ModelFiles) -> None:
        """Write a model's files again, and leave the links as they are."""
        with self._lock_versions() as versions:
            model.write(versions / model.version)

    def declined_version(self) -> str | None:
        """Return the version that this node was rolled back from, and will not install again."""
        return self._linked_version(_DECLINED)

    def install(self, model: ModelFiles) -> None:
        """Make this the model in use. The one that it replaces is kept, and older ones go."""
        with self._lock_versions() as versions:
            current = self.current()
            if current is not None and model.version in (current.version, self.declined_version()):
                return
            model.write(versions / model.version)
            sync_folder(versions)
            if current is not None:
                self._set_link(_PREVIOUS, current.version)
            self._set_link(_CURRENT, model.version)
            (self._state / _DECLINED).unlink(missing_ok=True)
            for folder in versions.iterdir():
                if folder.name not in self.versions():
                    shutil.rmtree(folder, ignore_errors=True)

    def roll_back(self) -> str:
        """Swap the current and the previous model, and return the version that is now in use.

        The replaced model is marked as declined, or the parent would send it again. A second
        rollback undoes the first.
        """
        if not (self._state / _PREVIOUS).exists():
            raise InputError(f"{self._state.parent} has no previous model to go back to")
        with self._lock_versions():
            current = self.current_version()
            previous = ModelFiles.read(self._state / _PREVIOUS).version
            undoes_rollback = self.declined_version() == previous
            if current and not undoes_rollback:
                self._set_link(_DECLINED, current)
            self._set_link(_CURRENT, previous)
            if current:
                self._set_link(_PREVIOUS, current)
            if undoes_rollback:
                (self._state / _DECLINED).unlink()
            return previous

    @contextmanager
    def _lock_versions(self) -> Iterator[Path]:
        versions = self._state / _VERSIONS
        versions.mkdir(parents=True, exist_ok=True)
        with folder_lock(versions, wait=True):
            yield versions

    def _linked_version(self, link: str) -> str | None:
        with suppress(OSError):
            return (self._state / link).readlink().name
        return None

    def _set_link(self, link: str, version: str) -> None:
        draft = self._state / f".{link}.draft"
        draft.unlink(missing_ok=True)
        draft.symlink_to(Path(_VERSIONS, version))
        draft.replace(self._state / link)
        sync_folder(self._state)
