"""A line of `history.jsonl` for each cloud round."""

import os
from pathlib import Path

from pydantic import BaseModel, ValidationError

from cloud_server.stages import Stage
from shared_models.util.atomic import write_atomically
from shared_models.util.logs import DATA_LOSS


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

    def truncate(self, rounds: int) -> None:
        """Also drops damaged lines. The run needs none of them."""
        lines = self._lines()
        kept = [line for line in lines if (r := _parsed(line)) and r.round <= rounds]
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
        return list(filter(None, map(_parsed, self._lines())))

    def _lines(self) -> list[bytes]:
        return self._path.read_bytes().splitlines(keepends=True) if self._path.exists() else []


def _parsed(line: bytes) -> RoundRecord | None:
    try:
        return RoundRecord.model_validate_json(line) if line.endswith(b"\n") else None
    except ValidationError:
        return None
