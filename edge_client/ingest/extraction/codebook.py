"""Table-wide numbers for categories, and a fingerprint for each row."""

import numpy as np
from numpy.typing import NDArray

from edge_client.ingest import limits
from edge_client.ingest.extraction import guessing
from edge_client.ingest.extraction.cells import hash_texts
from edge_client.ingest.extraction.extractor import Features, WrongGuessError
from edge_client.ingest.formats.source import Batch
from shared_models.flows.table import Schema
from shared_models.util.errors import InputError


class Codebook:
    """Fingerprints depend on names and values alone, so they also match between tables."""

    def __init__(self, schema: Schema, guessed: set[str]) -> None:
        self._guessed = guessed
        self._numbers: dict[str, dict[str, int]] = {name: {} for name in schema.categorical}
        self._weights = hash_texts(schema.numeric) | np.uint64(1)

    def categories(self) -> tuple[tuple[str, ...], ...]:
        return tuple(tuple(numbers) for numbers in self._numbers.values())

    def encode(
        self, features: Features, flows: Batch
    ) -> tuple[NDArray[np.int32], NDArray[np.uint64]]:
        bits = features.numeric.view(np.uint32)
        # Round numbers differ only in their high bits, which a product would push off the top.
        fingerprint = np.einsum("rc,c->r", bits ^ (bits >> 16), self._weights)
        codes = np.empty((len(bits), len(self._numbers)), np.int32)
        for column, (name, numbers) in enumerate(self._numbers.items()):
            local, values = features.categories[column]
            new = [value for value in values if value not in numbers]
            codes[:, column] = np.array([numbers.setdefault(v, len(numbers)) for v in values])[
                local
            ]
            self._check(name, new, flows)
            fingerprint += hash_texts([f"{name}={value}" for value in values])[local]
        return codes, fingerprint

    def _check(self, name: str, new: list[str], flows: Batch) -> None:
        count = len(self._numbers[name])
        if name in self._guessed:
            too_many = guessing.IDENTIFIER if count > guessing.MOST_CATEGORIES else None
            if verdict := too_many or guessing.judge_values(new):
                raise WrongGuessError(f"column {name!r} holds no categories", name, verdict)
        if count > limits.MAX_CATEGORIES:
            raise InputError(
                f"{flows.where(-1)}: by here column {name!r} has more than "
                f"{limits.MAX_CATEGORIES:,} categories; drop it in a --description"
            )
