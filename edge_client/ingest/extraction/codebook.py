"""Assigns table-wide codes to categories, and computes a fingerprint for each row."""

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
    """The categories of one table. ``guessed`` names the columns that no description covers."""

    def __init__(self, schema: Schema, guessed: set[str]) -> None:
        self._guessed = guessed
        self._codes: dict[str, dict[str, int]] = {name: {} for name in schema.categorical}
        self._weights = hash_texts(schema.numeric) | np.uint64(1)

    def categories(self) -> tuple[tuple[str, ...], ...]:
        return tuple(tuple(known) for known in self._codes.values())

    def encode(
        self, features: Features, flows: Batch
    ) -> tuple[NDArray[np.int32], NDArray[np.uint64]]:
        """Return the batch's category codes and fingerprints.

        A fingerprint depends only on names and values, so it is also comparable between tables.
        """
        bits = features.numeric.view(np.uint32)
        # Round numbers differ only in their high bits, which would overflow in the product.
        fingerprint = np.einsum("rc,c->r", bits ^ (bits >> 16), self._weights)
        codes = np.empty((len(bits), len(self._codes)), np.int32)
        for column, (name, known) in enumerate(self._codes.items()):
            batch_codes, values = features.categories[column]
            new = [value for value in values if value not in known]
            lookup = np.array([known.setdefault(value, len(known)) for value in values])
            codes[:, column] = lookup[batch_codes]
            self._check_categories(name, new, flows)
            fingerprint += hash_texts([f"{name}={value}" for value in values])[batch_codes]
        return codes, fingerprint

    def _check_categories(self, name: str, new: list[str], flows: Batch) -> None:
        count = len(self._codes[name])
        if name in self._guessed:
            too_many = guessing.IDENTIFIER if count > guessing.MAX_GUESSED_CATEGORIES else None
            if kind := too_many or guessing.reason_not_categories(new):
                raise WrongGuessError(f"column {name!r} holds no categories", name, kind)
        if count > limits.MAX_CATEGORIES:
            raise InputError(
                f"{flows.where(-1)}: column {name!r} has more than "
                f"{limits.MAX_CATEGORIES:,} categories so far; drop it in a --description"
            )
