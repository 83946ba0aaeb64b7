"""What surrounds a model where it is used: its calibration, and how files are read there."""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from edge_client.baseline.target import Target
from shared_models.config.files import NODE_CONFIG_FILE, RUN_CONFIG_FILE, read_yaml, validate_config
from shared_models.config.read_options import ReadOptions
from shared_models.config.settings import Positive, Section, Share
from shared_models.deployment.node_config import DEFAULT_ALERTS_PER_DAY
from shared_models.model.folder import (
    MODEL_FOLDER,
    STATE_FOLDER,
    Model,
    ModelCard,
    ModelFiles,
    model_folder_in,
)
from shared_models.util.atomic import write_atomically
from shared_models.util.errors import InputError
from shared_models.util.versioned_json import DamagedError, parse_stored

CALIBRATION_FILE = "calibration.json"
_GIVEN_OPTIONS_FILE = "given-options.yaml"
_MAX_MODELS = 4

_log = logging.getLogger(__name__)


class Thresholds(Section):
    log_odds: float | None
    """A flow is an attack from this log-odds upwards. With None, the likeliest class wins."""
    novelty: float | None

    @classmethod
    def of_run(cls, model: Model | ModelCard) -> Self:
        return cls(log_odds=model.cut, novelty=model.novelty_threshold)


class StoredCalibration(Section):
    """The file `calibration.json`. If it has no target, the site's default holds."""

    format_version: int = 2
    false_positive_rate: Share | None = None
    alerts_per_day: Positive | None = None
    thresholds: dict[str, Thresholds] = {}
    """The thresholds by model version, oldest first. A baseline stores its own for novelty."""

    @classmethod
    def of(cls, target: Target | None) -> Self:
        return cls.model_validate(target.model_dump() if target else {})

    @property
    def target(self) -> Target | None:
        target = Target.model_validate(self.model_dump(include=set(Target.model_fields)))
        return target if target != Target() else None

    def with_thresholds(self, version: str | None, thresholds: Thresholds) -> "StoredCalibration":
        items = [item for item in self.thresholds.items() if item[0] != version]
        items += [(version, thresholds)] if version else []
        latest = dict(items[-_MAX_MODELS:])
        return StoredCalibration.of(self.target).model_copy(update={"thresholds": latest})


@dataclass(frozen=True)
class ModelSite:
    """The place where a model is used, and the paths of what is stored there."""

    path: Path
    """A model folder, or a run folder or node folder that holds one."""

    @property
    def node(self) -> Path | None:
        """The node's folder, even if its `state` or `state/model` was given. None outside a
        node."""
        path = self.path.absolute()
        nearby = {STATE_FOLDER: path.parent, MODEL_FOLDER: path.parent.parent}.get(path.name, path)
        return next((p for p in (path, nearby) if (p / NODE_CONFIG_FILE).is_file()), None)

    @property
    def state(self) -> Path | None:
        return self.node and self.node / STATE_FOLDER

    @property
    def awaits_model(self) -> bool:
        """Whether this is a node that has not received a model yet."""
        return self.state is not None and not os.path.lexists(self.state / MODEL_FOLDER)

    @property
    def calibration_file(self) -> Path:
        """A node keeps it outside the model folder, so that it outlasts the model."""
        return (self.state or model_folder_in(self.path)) / CALIBRATION_FILE

    @property
    def baseline_path(self) -> Path:
        return self.calibration_file.with_name("baseline")

    def read_calibration(self) -> StoredCalibration | None:
        if not (path := self.calibration_file).exists():
            return None
        try:
            return parse_stored(StoredCalibration, path.read_bytes(), path)
        except DamagedError as error:
            raise DamagedError(f"{error}; run `fedids calibrate` again") from error

    def save_calibration(self, calibration: StoredCalibration) -> None:
        write_atomically(self.calibration_file, calibration.model_dump_json(indent=1))

    def thresholds(self, model: ModelFiles) -> Thresholds:
        if stored := self.read_calibration():
            if model.version in stored.thresholds:
                return stored.thresholds[model.version]
            if stored.target:
                self.warn_about_other_model()
        return Thresholds.of_run(model.card)

    def warn_about_other_model(self) -> None:
        _log.warning(
            "the thresholds in %s are for another model, and are not used; run `fedids calibrate`"
            " again",
            self.calibration_file,
        )

    def default_target(self) -> Target:
        """A node's `alerts_per_day`, and elsewhere the default false-positive rate."""
        if not self.node:
            return Target.default()
        budget = self.node_options().get("alerts_per_day", DEFAULT_ALERTS_PER_DAY)
        return validate_config(Target, {"alerts_per_day": budget})

    def node_options(self) -> dict[str, Any]:
        """The options in `node.yaml`, overridden by those that the edge was last started with."""
        if not (self.node and self.state):
            return {}
        options = read_yaml(self.node / NODE_CONFIG_FILE)
        with suppress(InputError, OSError):  # the edge writes it again when it starts
            options |= read_yaml(self.state / _GIVEN_OPTIONS_FILE)
        return options

    def save_given_options(self, options: dict[str, Any]) -> None:
        """Save the edge's command-line options, so that its detector labels flows the same way."""
        assert self.state is not None
        with suppress(OSError):
            write_atomically(self.state / _GIVEN_OPTIONS_FILE, yaml.safe_dump(options))

    def followed_logs(self) -> list[Path]:
        logs = self.node_options().get("follow", ())
        return [Path(log) for log in ([logs] if isinstance(logs, str) else logs)]

    def read_options(self, features: str, overrides: dict[str, Any]) -> ReadOptions:
        """The options with which the run or the node reads its own files, with ``overrides``."""
        stored, path = self.node_options(), self.path / RUN_CONFIG_FILE
        # With portable features the files may be of any kind, unlike those of the run.
        if not self.node and features == "native" and path.is_file():
            stored = read_yaml(path)
        defaults = {key: stored[key] for key in ReadOptions.model_fields.keys() & stored}
        return validate_config(
            ReadOptions, defaults | {"features": features, "max_rows": None} | overrides
        )
