"""What goes down and what comes up, and how both sit in a Flower message.

Weights are under ``arrays`` and the row count is ``num-examples``, where Flower's own
strategies look for them. All else is JSON: nothing here can carry code.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from shared_models.blueprint import Blueprint
from shared_models.federation.flower import (
    Array,
    ArrayRecord,
    ConfigRecord,
    MetricRecord,
    RecordDict,
)
from shared_models.flows.survey import Name, Survey, Tally, add_counts
from shared_models.settings import Section, Settings

Arrays = dict[str, NDArray[Any]]
LONGEST_REASON = 500


@dataclass(frozen=True)
class Request:
    """Complete in itself, so a node that has just joined or restarted can answer it."""

    plan: Settings | Blueprint
    """Settings for the survey, and the blueprint that came of it after."""
    arrays: Arrays = field(default_factory=dict)
    cloud_round: int = 0
    gateway_round: int = 1

    @property
    def settings(self) -> Settings:
        return self.plan.settings if isinstance(self.plan, Blueprint) else self.plan

    @property
    def blueprint(self) -> Blueprint:
        if not isinstance(self.plan, Blueprint):
            raise ValueError("the request has no blueprint")
        return self.plan

    def to_content(self) -> RecordDict:
        kind = "blueprint" if isinstance(self.plan, Blueprint) else "settings"
        config = ConfigRecord(
            {
                kind: self.plan.model_dump_json(),
                "cloud-round": self.cloud_round,
                "gateway-round": self.gateway_round,
            }
        )
        return RecordDict({"config": config, "arrays": _to_record(self.arrays)})

    @classmethod
    def from_content(cls, content: RecordDict) -> Self:
        config = content.config_records["config"]
        return cls(
            plan=_parse_blueprint(str(config["blueprint"]))
            if "blueprint" in config
            else Settings.model_validate_json(str(config["settings"])),
            arrays=_from_record(content.array_records["arrays"]),
            cloud_round=_whole_number(config["cloud-round"]),
            gateway_round=_whole_number(config["gateway-round"]),
        )


class Totals(Section):
    """What happened beneath a node in a round. Counts add up on the way to the cloud."""

    edges: Tally = 0
    rows_trained: Tally = 0
    loss_sum: Annotated[float, Field(ge=0, le=1e100)] = 0.0
    bytes_to_edges: Tally = 0
    bytes_from_edges: Tally = 0
    unknown_classes: dict[Name, Tally] = Field(default={}, max_length=10_000)
    """Rows that were not trained on, as the run has no class for them."""
    left_out: dict[Name, Annotated[str, Field(max_length=LONGEST_REASON)]] = {}
    """Nodes whose reply was not used, and why."""

    @classmethod
    def total(cls, parts: Sequence["Totals"]) -> "Totals":
        return cls.model_construct(
            edges=sum(part.edges for part in parts),
            rows_trained=sum(part.rows_trained for part in parts),
            loss_sum=sum(part.loss_sum for part in parts),
            bytes_to_edges=sum(part.bytes_to_edges for part in parts),
            bytes_from_edges=sum(part.bytes_from_edges for part in parts),
            unknown_classes=add_counts(part.unknown_classes for part in parts),
            left_out={node: why for part in parts for node, why in part.left_out.items()},
        )


@dataclass(frozen=True)
class Reply:
    """An edge's answer. A gateway's has the same form, like that of one big edge."""

    rows: int = 0
    arrays: Arrays = field(default_factory=dict)
    totals: Totals = field(default_factory=Totals)
    survey: Survey | None = None

    def to_content(self) -> RecordDict:
        report = ConfigRecord({"totals": self.totals.model_dump_json(exclude_defaults=True)})
        if self.survey is not None:
            report["survey"] = self.survey.model_dump_json()
        metrics = MetricRecord({"num-examples": self.rows})
        return RecordDict({"arrays": _to_record(self.arrays), "metrics": metrics, "report": report})

    @classmethod
    def from_content(cls, content: RecordDict) -> Self:
        report = content.config_records["report"]
        rows = _whole_number(content.metric_records["metrics"]["num-examples"])
        if rows < 0:
            raise ValueError(f"a negative weight ({rows} rows)")
        return cls(
            rows=rows,
            arrays=_from_record(content.array_records["arrays"]),
            totals=Totals.model_validate_json(str(report["totals"])),
            survey=Survey.model_validate_json(str(report["survey"]))
            if "survey" in report
            else None,
        )


@lru_cache(maxsize=2)
def _parse_blueprint(text: str) -> Blueprint:
    return Blueprint.model_validate_json(text)


def _whole_number(value: object) -> int:
    if not isinstance(value, int):
        raise ValueError("a count that is not a whole number")
    return value


def _to_record(arrays: Arrays) -> ArrayRecord:
    return ArrayRecord({name: Array(array) for name, array in arrays.items()})


def _from_record(record: ArrayRecord) -> Arrays:
    return {name: _in_place(array.data) for name, array in record.items()}


def _in_place(npy: bytes) -> NDArray[Any]:
    """Read-only. Flower's ``numpy()`` copies, which doubles a gateway's memory in a round."""
    shape, by_columns, dtype, offset = _parse_header(
        npy[: 10 + int.from_bytes(npy[8:10], "little")]
    )
    return np.frombuffer(npy, dtype, offset=offset).reshape(shape, order="F" if by_columns else "C")


@lru_cache(maxsize=32)
def _parse_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any], int]:
    stream = io.BytesIO(header)
    np.lib.format.read_magic(stream)
    return *np.lib.format.read_array_header_1_0(stream), stream.tell()
