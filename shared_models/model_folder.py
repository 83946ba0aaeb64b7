"""A trained model as one folder: `model.json` and `weights.safetensors`. Neither is a pickle."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.numpy
from numpy.typing import NDArray

from shared_models.atomic import write_atomically
from shared_models.blueprint import Blueprint
from shared_models.errors import InputError
from shared_models.settings import Section
from shared_models.stored import parse_stored

CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"


class ModelCard(Section):
    format_version: int = 1
    weights_sha256: str
    blueprint: Blueprint


@dataclass(frozen=True)
class Model:
    blueprint: Blueprint
    tensors: dict[str, NDArray[Any]]

    def save(self, folder: Path) -> None:
        """The card goes last: a folder that has one is complete."""
        folder.mkdir(parents=True, exist_ok=True)
        weights = safetensors.numpy.save(self.tensors)
        card = ModelCard(weights_sha256=_digest(weights), blueprint=self.blueprint)
        write_atomically(folder / WEIGHTS_FILE, weights)
        write_atomically(folder / CARD_FILE, card.model_dump_json(indent=1))

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Takes a model folder, or a run folder that holds one."""
        if (folder / "model").is_dir():
            folder /= "model"
        for name in (CARD_FILE, WEIGHTS_FILE):
            if not (folder / name).is_file():
                raise InputError(f"{folder} is no model or finished run: it has no {name}")
        card = parse_stored(ModelCard, (folder / CARD_FILE).read_bytes(), folder / CARD_FILE)
        weights = (folder / WEIGHTS_FILE).read_bytes()
        if _digest(weights) != card.weights_sha256:
            raise InputError(f"{folder / WEIGHTS_FILE} is damaged, or belongs to another model")
        return cls(card.blueprint, safetensors.numpy.load(weights))


def _digest(weights: bytes) -> str:
    return hashlib.sha256(weights).hexdigest()
