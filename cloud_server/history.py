"""Keeps `history.jsonl`, which has a line for each cloud round."""

import os
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from cloud_server.stages import Stage
from shared_models.model.metrics import Scores
from shared_models.util.atomic import write_atomically
from shared_models.util.logs import DATA_LOSS


class ValidationScores(BaseModel):
    """A round's scores on the validation rows of all edges, as fractions from 0 to 1."""

    macro_f1: float
    """The mean F1 of the classes that are present or predicted."""
    attack_recall: float | None
    """The share of attack rows predicted as any attack. None if there are no attack rows."""
    false_positive_rate: float | None
    """The share of benign rows predicted as any attack. None if there are no benign rows."""
    accuracy: float
    """The share of rows predicted as their true class."""
    weighted_f1: float
    """The mean F1 of the classes, weighted by their rows."""
    rows: int
    """The number of rows that were scored."""

    @classmethod
    def of(cls, scores: Scores | None) -> Self | None:
        return cls.model_validate(scores.model_dump()) if scores else None


class RoundRecord(Stage):
    """One cloud round, as a line of `history.jsonl` records it."""

    round: int
    """The round's number, counted from 1."""
    pretraining: bool
    """Whether the round trained only OGG's feature transform."""
    edges: int
    """The number of edges whose updates were used."""
    rows_trained: int
    """The labelled rows that the edges trained on, counted once for each pass over them."""
    loss: float | None
    """The mean training loss over those rows. None if there were none."""
    validation: ValidationScores | None
    """The scores of the new global model. None if there were no validation rows."""
    unknown_classes: dict[str, int]
    """The rows that were not trained on because the run lacks their class, by class name."""


class RefitRecord(BaseModel):
    """A point on the refit's learning curve. It covers the round trips since the one before."""

    round_trip: int
    """The number of the refit's round trips that are done."""
    round_trips: int
    """The number that the whole refit has."""
    edges: int
    """The number of edges whose gradients were used in the last round trip."""
    rows_trained: int
    """The labelled rows in the edges' batches."""
    loss: float | None
    """The mean training loss over those rows. None if there were none."""
    validation: ValidationScores | None
    """The scores of the refitted model so far. None if there were no validation rows."""


class History:
    """A run's history file. It may be one round ahead, as it is written before the checkpoint."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def append(self, record: RoundRecord) -> None:
        with self._path.open("ab") as file:
            file.write(record.model_dump_json().encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())

    def truncate(self, rounds: int) -> None:
        """Keep only the first ``rounds`` rounds. Drop damaged lines, which a run does not need."""
        lines = self._lines()
        kept = [line for line in lines if (r := _parse_line(line)) and r.round <= rounds]
        if len(kept) < rounds:
            DATA_LOSS.warning(
                "run %s has a damaged %s, which lacks some rounds; the model is not affected",
                self._path.parent.name,
                self._path.name,
            )
        if kept != lines or not self._path.exists():
            write_atomically(self._path, b"".join(kept))

    def read(self) -> list[RoundRecord]:
        """The rounds whose lines are intact."""
        return list(filter(None, map(_parse_line, self._lines())))

    def _lines(self) -> list[bytes]:
        return self._path.read_bytes().splitlines(keepends=True) if self._path.exists() else []


def _parse_line(line: bytes) -> RoundRecord | None:
    try:
        return RoundRecord.model_validate_json(line) if line.endswith(b"\n") else None
    except ValidationError:
        return None
