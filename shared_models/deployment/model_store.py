"""The finished models on a node. `state/model` is a link that always leads to a whole one."""

import shutil
from pathlib import Path

from shared_models.atomic import sync_folder
from shared_models.errors import InputError
from shared_models.model_folder import ModelFiles

CURRENT = "model"
PREVIOUS = "previous-model"
_VERSIONS = "models"


class ModelStore:
    def __init__(self, state: Path) -> None:
        self._state = state

    def current(self) -> ModelFiles | None:
        """None also for a damaged model, so that the parent sends it again."""
        try:
            return ModelFiles.read(self._state / CURRENT)
        except InputError:
            return None

    def install(self, model: ModelFiles) -> None:
        """Keeps the model that it replaces, and drops older ones."""
        current = self.current()
        if current is not None and current.version == model.version:
            return
        versions = self._state / _VERSIONS
        model.write(versions / model.version)
        sync_folder(versions)
        if current is not None:
            self._point(PREVIOUS, current.version)
        self._point(CURRENT, model.version)
        kept = {(self._state / link).resolve().name for link in (CURRENT, PREVIOUS)}
        for folder in versions.iterdir():
            if folder.name not in kept:
                shutil.rmtree(folder, ignore_errors=True)

    def _point(self, link: str, version: str) -> None:
        draft = self._state / f".{link}.draft"
        draft.unlink(missing_ok=True)
        draft.symlink_to(Path(_VERSIONS, version))
        draft.replace(self._state / link)
        sync_folder(self._state)
