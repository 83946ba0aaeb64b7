"""A line of `history.jsonl` for each cloud round."""

import os
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError

from shared_models.atomic import write_atomically
from shared_models.errors import InputError
from shared_models.federation.rounds import RoundResult


class ValidationScores(BaseModel):
    macro_f1: float
    attack_recall: float | None
    false_positive_rate: float | None
    accuracy: float
    weighted_f1: float
    rows: int


class Traffic(BaseModel):
    """Bytes of the messages on each hop."""

    bytes_to_gateways: int
    """Upwards, from the edges."""
    bytes_to_cloud: int
    bytes_from_cloud: int
    bytes_to_edges: int

    @staticmethod
    def of(results: Sequence[RoundResult]) -> "Traffic":
        return Traffic(
            bytes_to_gateways=sum(result.reply.totals.bytes_from_edges for result in results),
            bytes_to_cloud=sum(result.bytes_up for result in results),
            bytes_from_cloud=sum(result.bytes_down for result in results),
            bytes_to_edges=sum(result.reply.totals.bytes_to_edges for result in results),
        )

    @staticmethod
    def total(parts: Sequence["Traffic"]) -> "Traffic":
        return Traffic(**{hop: sum(getattr(p, hop) for p in parts) for hop in Traffic.model_fields})


class RoundRecord(Traffic):
    round: int
    pretraining: bool
    seconds: float
    edges: int
    rows_trained: int
    loss: float | None
    validation: ValidationScores | None
    left_out: dict[str, str]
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
