"""A line of `history.jsonl` for each cloud round."""

import os
from pathlib import Path

from pydantic import BaseModel, ValidationError

from cloud_server.stages import Stage
from shared_models.atomic import write_atomically
from shared_models.errors import InputError


class ValidationScores(BaseModel):
    macro_f1: float
    attack_recall: float | None
    false_positive_rate: float | None
    accuracy: float
    weighted_f1: float
    rows: int


class RoundRecord(Stage):
    round: int
    pretraining: bool
    edges: int
    rows_trained: int
    loss: float | None
    validation: ValidationScores | None
    unknown_classes: dict[str, int]


class History:
    """A round's line is written before its checkpoint, so the file may be one line ahead."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def append(self, record: RoundRecord) -> None:
        with self._path.open("ab") as file:
            file.write(record.model_dump_json().encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())

    def cut_to(self, rounds: int) -> None:
        write_atomically(self._path, b"".join(self._lines()[:rounds]))

    def read(self) -> list[RoundRecord]:
        try:
            return [RoundRecord.model_validate_json(line) for line in self._lines()]
        except ValidationError as error:
            raise InputError(f"{self._path} is damaged: {error.errors()[0]['msg']}") from error

    def _lines(self) -> list[bytes]:
        return self._path.read_bytes().splitlines(keepends=True) if self._path.exists() else []
