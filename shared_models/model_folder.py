"""A trained model as one folder: `model.json` and `weights.safetensors`. Neither is a pickle."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import safetensors.numpy
from numpy.typing import NDArray
from pydantic import Field

from shared_models.atomic import write_atomically
from shared_models.blueprint import Blueprint
from shared_models.errors import InputError
from shared_models.settings import Section
from shared_models.stored import parse_stored

CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
_FILES = (WEIGHTS_FILE, CARD_FILE)
"""In the order of writing: a folder that has a card is complete."""


class ModelCard(Section):
    format_version: int = 1
    weights_sha256: str
    threshold: Annotated[float, Field(gt=0, lt=1)] | None
    blueprint: Blueprint


@dataclass(frozen=True)
class ModelFiles:
    """A model's files, byte for byte, and known to belong together."""

    card: ModelCard
    contents: dict[str, bytes]
    version: str

    @classmethod
    def checked(cls, contents: Mapping[str, bytes], source: str | Path) -> Self:
        """Takes only the files that a model has, so no sender chooses a file's name."""
        for name in reversed(_FILES):
            if name not in contents:
                raise InputError(f"{source} is no model or finished run: it has no {name}")
        card = parse_stored(ModelCard, contents[CARD_FILE], Path(source, CARD_FILE))
        if _digest(contents[WEIGHTS_FILE]) != card.weights_sha256:
            raise InputError(f"{source}/{WEIGHTS_FILE} is damaged, or belongs to another model")
        files = {name: contents[name] for name in _FILES}
        return cls(card, files, version=_digest(contents[CARD_FILE])[:12])

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Takes a model folder, or a run folder or node folder that holds one."""
        folder = next(filter(Path.is_dir, (folder / "model", folder / "state/model")), folder)
        paths = map(folder.resolve().joinpath, _FILES)  # a link may move on between two reads
        return cls.checked({p.name: p.read_bytes() for p in paths if p.is_file()}, folder)

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in self.contents.items():
            write_atomically(folder / name, content)


@dataclass(frozen=True)
class Model:
    blueprint: Blueprint
    tensors: dict[str, NDArray[Any]]
    threshold: float | None = None
    """The attack score from which a flow is an alarm. Without one, the likeliest class wins."""

    def save(self, folder: Path) -> None:
        weights = safetensors.numpy.save(self.tensors)
        card = ModelCard(
            weights_sha256=_digest(weights), threshold=self.threshold, blueprint=self.blueprint
        )
        contents = {WEIGHTS_FILE: weights, CARD_FILE: card.model_dump_json(indent=1).encode()}
        ModelFiles.checked(contents, folder).write(folder)

    @classmethod
    def load(cls, folder: Path) -> Self:
        files = ModelFiles.read(folder)
        tensors = safetensors.numpy.load(files.contents[WEIGHTS_FILE])
        return cls(files.card.blueprint, tensors, files.card.threshold)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
