"""A trained model as one folder of JSON, safetensors and ONNX. Nothing in it is a pickle."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

import safetensors.numpy
from numpy.typing import NDArray
from pydantic import Field, ValidationError, field_validator

from shared_models.config.settings import Positive, Settings
from shared_models.model.predictions import log_odds_of
from shared_models.model.spec import ModelSpec, StoredWithSpec
from shared_models.util.atomic import write_atomically
from shared_models.util.versioned_json import DamagedError, parse_stored

CARD_FILE = "model.json"
MODEL_FOLDER, STATE_FOLDER = "model", "state"
"""A run folder holds its model in `model`, and a node folder in `state/model`."""
WEIGHTS_FILE = "weights.safetensors"
PROFILE_FILE = "profile.safetensors"
ONNX_FILE = "model.onnx"
_FILES = (WEIGHTS_FILE, PROFILE_FILE, ONNX_FILE, CARD_FILE)
"""The files are written in this order, so a folder that has a card is complete."""
_SCORING_SETTINGS = ("window", "features", "encoding")


HighCut = Annotated[Positive | None, Field(exclude_if=lambda cut: cut is None)]
"""The alert threshold as log-odds. It is set only if it is too near 1 to store as a score."""


class ModelCard(StoredWithSpec):
    """The contents of `model.json`: the spec, the thresholds and the other files' hashes."""

    format_version: int = 2
    """Only a model with a ``high_cut`` needs 2. Any other is written as 1, for older detectors."""
    weights_sha256: str
    profile_sha256: str | None = None
    onnx_sha256: str | None = None
    """None for a network that could not be exported."""
    threshold: Annotated[float, Field(gt=0, lt=1)] | None
    high_cut: HighCut = None
    novelty_threshold: Positive | None = None
    spec: ModelSpec

    @property
    def cut(self) -> float | None:
        """The same as `Model.cut`, for readers that do not load the weights."""
        return self.high_cut or log_odds_of(self.threshold)

    @field_validator("spec", mode="before")
    @classmethod
    def _drop_unknown_settings(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(given.get("settings"), dict):
            return given | {"settings": _parse_known_settings(given["settings"])}
        return given


def _parse_known_settings(given: dict[str, Any]) -> Settings | dict[str, Any]:
    """Parse a newer release's settings. Unknown values get defaults, unless scoring needs them."""
    try:
        return Settings.model_validate(given, extra="ignore")
    except ValidationError as error:
        unknown = given.keys() & {key for problem in error.errors() for key in problem["loc"][:1]}
    if not unknown or unknown.intersection(_SCORING_SETTINGS):
        return given  # validation then refuses it, and names the setting
    settings = _parse_known_settings({key: given[key] for key in given.keys() - unknown})
    if isinstance(settings, Settings) and "model" in unknown:
        # The weights must never be loaded into the default network.
        return settings.model_copy(update={"model": str(given["model"])})
    return settings


def model_folder_in(folder: Path) -> Path:
    """Find the model in a run folder or a node folder. A model folder is returned as it is."""
    return next(
        filter(Path.is_dir, (folder / MODEL_FOLDER, folder / STATE_FOLDER / MODEL_FOLDER)), folder
    )


@dataclass(frozen=True)
class ModelFiles:
    """The bytes of a model's files, verified against the hashes in its card."""

    card: ModelCard
    contents: dict[str, bytes]
    version: str

    @classmethod
    def from_contents(cls, contents: Mapping[str, bytes], source: str | Path) -> Self:
        """Verify the files, or raise DamagedError.

        Files that a model does not have are ignored, so a sender cannot choose a file's name.
        """

        def content(name: str) -> bytes:
            if name not in contents:
                raise DamagedError(f"{source} is no model or finished run: it has no {name}")
            return contents[name]

        card = parse_stored(
            ModelCard, content(CARD_FILE), Path(source, CARD_FILE), skip_unknown=True
        )
        digests = zip(
            _FILES, (card.weights_sha256, card.profile_sha256, card.onnx_sha256), strict=False
        )
        files = {}
        for name, digest in digests:
            if digest is not None:
                files[name] = content(name)
                if _digest(files[name]) != digest:
                    raise DamagedError(f"{source}/{name} is damaged, or belongs to another model")
        files[CARD_FILE] = contents[CARD_FILE]
        return cls(card, files, version=_digest(contents[CARD_FILE])[:12])

    @classmethod
    def read(cls, folder: Path) -> Self:
        folder = model_folder_in(folder)
        # Resolve a symbolic link once, because it may be switched to a new model between reads.
        paths = map(folder.resolve().joinpath, _FILES)
        return cls.from_contents({p.name: p.read_bytes() for p in paths if p.is_file()}, folder)

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in self.contents.items():
            write_atomically(folder / name, content)


@dataclass(frozen=True)
class Model:
    """A trained model in memory."""

    spec: ModelSpec
    tensors: dict[str, NDArray[Any]]
    threshold: float | None = None
    """The attack score that raises an alarm. Without one, the likeliest class is predicted."""
    profile: dict[str, NDArray[Any]] = field(default_factory=dict)
    """The counts of `profile.py`, and the fitted arrays of `novelty.py`."""
    novelty_threshold: float | None = None
    onnx: bytes | None = None
    high_cut: HighCut = None

    @property
    def cut(self) -> float | None:
        """The log-odds at or above which a flow raises an alarm."""
        return self.high_cut or log_odds_of(self.threshold)

    @property
    def scores_novelty(self) -> bool:
        return "whitening" in self.profile

    def save(self, folder: Path) -> None:
        contents = {WEIGHTS_FILE: safetensors.numpy.save(self.tensors)}
        contents |= {PROFILE_FILE: safetensors.numpy.save(self.profile)} if self.profile else {}
        contents |= {ONNX_FILE: self.onnx} if self.onnx else {}
        digests = {name: _digest(content) for name, content in contents.items()}
        card = ModelCard(
            format_version=2 if self.high_cut else 1,
            weights_sha256=digests[WEIGHTS_FILE],
            profile_sha256=digests.get(PROFILE_FILE),
            onnx_sha256=digests.get(ONNX_FILE),
            threshold=self.threshold,
            high_cut=self.high_cut,
            novelty_threshold=self.novelty_threshold,
            spec=self.spec,
        )
        contents[CARD_FILE] = card.model_dump_json(indent=1).encode()
        ModelFiles.from_contents(contents, folder).write(folder)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls.of(ModelFiles.read(folder))

    @classmethod
    def of(cls, files: ModelFiles) -> Self:
        card, profile = files.card, files.contents.get(PROFILE_FILE)
        return cls(
            card.spec,
            safetensors.numpy.load(files.contents[WEIGHTS_FILE]),
            card.threshold,
            safetensors.numpy.load(profile) if profile else {},
            card.novelty_threshold,
            files.contents.get(ONNX_FILE),
            card.high_cut,
        )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
