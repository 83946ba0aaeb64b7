"""What lies around a model where it is used: its calibration, and how files are read there."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from shared_models.atomic import write_atomically
from shared_models.config_files import NODE_CONFIG_FILE, RUN_CONFIG_FILE, checked, read_yaml
from shared_models.flows.options import ReadOptions
from shared_models.model_folder import (
    MODEL_FOLDER,
    STATE_FOLDER,
    Model,
    ModelCard,
    ModelFiles,
    model_folder_in,
)
from shared_models.settings import Section, Share
from shared_models.stored import parse_stored

CALIBRATION_FILE = "calibration.json"
_MODELS_REMEMBERED = 4

_log = logging.getLogger(__name__)


class Thresholds(Section):
    log_odds: float | None
    """From which a flow is an attack. Without it, the likeliest class wins."""
    novelty: float | None

    @classmethod
    def of_run(cls, model: Model | ModelCard) -> Self:
        return cls(log_odds=model.cut, novelty=model.novelty_threshold)


class StoredCalibration(Section):
    format_version: int = 1
    false_positive_rate: Share
    thresholds: dict[str, Thresholds]
    """By the model's version, oldest first."""


@dataclass(frozen=True)
class ModelSite:
    given: Path
    """A model folder, or a run folder or node folder that holds one."""

    @property
    def node(self) -> Path | None:
        """The node's folder, also if its `state` or `state/model` was given."""
        path = self.given.absolute()
        nearby = {STATE_FOLDER: path.parent, MODEL_FOLDER: path.parent.parent}.get(path.name, path)
        return next((p for p in (path, nearby) if (p / NODE_CONFIG_FILE).is_file()), None)

    @property
    def state(self) -> Path | None:
        return self.node and self.node / STATE_FOLDER

    @property
    def awaits_model(self) -> bool:
        """True of a node that has not been given one yet."""
        return self.state is not None and not (self.state / MODEL_FOLDER).exists()

    @property
    def calibration_file(self) -> Path:
        """On a node it outlasts the model."""
        return (self.state or model_folder_in(self.given)) / CALIBRATION_FILE

    def calibration(self) -> StoredCalibration | None:
        path = self.calibration_file
        return parse_stored(StoredCalibration, path.read_bytes(), path) if path.exists() else None

    def store(self, rate: float, thresholds: dict[str, Thresholds]) -> None:
        latest = dict(list(thresholds.items())[-_MODELS_REMEMBERED:])
        stored = StoredCalibration(false_positive_rate=rate, thresholds=latest)
        write_atomically(self.calibration_file, stored.model_dump_json(indent=1))

    def thresholds(self, model: ModelFiles) -> Thresholds:
        if stored := self.calibration():
            if model.version in stored.thresholds:
                return stored.thresholds[model.version]
            _log.warning(
                "%s is of another model, and is not used; run `fedids calibrate` again",
                self.calibration_file,
            )
        return Thresholds.of_run(model.card)

    def followed_logs(self) -> list[Path]:
        logs = read_yaml(self.node / NODE_CONFIG_FILE).get("follow", ()) if self.node else ()
        return [Path(log) for log in ([logs] if isinstance(logs, str) else logs)]

    def read_options(self, features: str, given: dict[str, Any]) -> ReadOptions:
        """As the run or the node reads its own files, but for what is ``given``."""
        path = self.node / NODE_CONFIG_FILE if self.node else self.given / RUN_CONFIG_FILE
        # With portable features the files may be of any kind, unlike those of the run.
        stored = read_yaml(path) if path.is_file() and (self.node or features == "native") else {}
        usual = {key: stored[key] for key in ReadOptions.model_fields.keys() & stored}
        return checked(ReadOptions, usual | {"features": features, "max_rows": None} | given)
