"""The cloud's whole state after a round, in one file that is replaced atomically."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import safetensors.numpy
from safetensors import SafetensorError, safe_open

from cloud_server.stages import Stage
from shared_models.model.folder import HighCut
from shared_models.model.metrics import Scores
from shared_models.model.spec import ModelSpec, StoredWithSpec
from shared_models.model.weights import Arrays
from shared_models.util.atomic import write_atomically
from shared_models.util.versioned_json import DamagedError, parse_stored

_PARTS = ("weights", "optimiser", "profile")


class Finish(Stage):
    """The refit, the thresholds and the profile, with what they cost."""

    threshold: float | None
    high_cut: HighCut = None
    novelty_threshold: float | None = None
    refit_kept: bool
    macro_f1_before_refit: float | None


class Progress(StoredWithSpec):
    format_version: int = 2
    """As in a model's card, it is written as 1 unless there is a ``high_cut``."""
    spec: ModelSpec
    holdings: dict[str, dict[str, int]]
    """For each surveyed edge, its training rows in each class."""
    benign: tuple[str, ...]
    """Which of those classes are benign."""
    survey: Stage = Stage()
    rounds_done: int = 0
    validation: Scores | None = None
    finish: Finish | None = None

    def stages(self, rounds: Sequence[Stage]) -> list[Stage]:
        return [self.survey, *rounds, *([self.finish] if self.finish else [])]


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    weights: Arrays
    optimiser: Arrays
    profile: Arrays = field(default_factory=dict)

    def save(self, path: Path) -> None:
        arrays = {f"{part}/{n}": a for part in _PARTS for n, a in getattr(self, part).items()}
        metadata = {"progress": self.progress.model_dump_json()}
        write_atomically(path, safetensors.numpy.save(arrays, metadata))

    @classmethod
    def load(cls, path: Path) -> Self:
        parts: dict[str, Arrays] = {part: {} for part in _PARTS}
        try:
            with safe_open(path, "numpy") as file:
                progress = parse_stored(Progress, (file.metadata() or {})["progress"], path)
                for key in file.keys():  # noqa: SIM118 (not a dict)
                    part, name = key.split("/")
                    parts[part][name] = file.get_tensor(key)
        except (SafetensorError, KeyError) as error:
            raise DamagedError(f"{path} is damaged: {error}") from error
        return cls(progress, **parts)
