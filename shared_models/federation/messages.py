"""Requests go down the tiers and replies come up. Both travel as Flower messages.

Weights are under ``arrays`` and the row count is ``num-examples``, where Flower's own
strategies look for them. Everything else is JSON, so no message can carry code.
"""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray
from pydantic import Field

from shared_models.config.settings import Section, Settings
from shared_models.federation.flower import (
    Array,
    ArrayRecord,
    ConfigRecord,
    MetricRecord,
    RecordDict,
)
from shared_models.flows.survey import Name, Survey, Tally, add_counts
from shared_models.model.spec import ModelSpec
from shared_models.model.weights import Arrays

GROUP_BEFORE_ROUNDS = "0.1.0"
"""The `Request.group` of every request that comes before round 1."""
SPEC = "spec"
"""The key of the spec in a request's header."""
LONGEST_REASON = 500
Reason = Annotated[str, Field(max_length=LONGEST_REASON)]
_MOST_UNKNOWN_CLASSES = 10_000
_Record = TypeVar("_Record")

Kind = Literal["weights", "statistics", "counts", "sums", "gradients", "gram"]
"""What an array in a reply holds, which decides how it is compressed.

- `weights`: the request's array of the same name, after training.
- `statistics`: the like, but only ever averaged, as batch norm's are.
- `counts` and `sums`: whole and real numbers that add up across edges, and are sent exactly.
- `gradients`: sums that may be rounded, with the phase's own codec.
- `gram`: sums of outer products, in the last two axes.
"""


class ArraySpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: DTypeLike
    kind: Kind

    def zeros(self) -> NDArray[Any]:
        return np.zeros(self.shape, self.dtype)


@dataclass(frozen=True)
class Request:
    """A request is complete in itself, so a node that has just joined or restarted can answer."""

    plan: Settings | ModelSpec
    """The settings alone for the survey, and afterwards the spec that the survey led to."""
    arrays: Arrays = field(default_factory=dict)
    cloud_round: int = 0
    gateway_round: int = 1
    trip: int = 0
    """Numbers the requests after the last round, from 1. It is 0 until then."""

    @property
    def settings(self) -> Settings:
        return self.plan.settings if isinstance(self.plan, ModelSpec) else self.plan

    @property
    def spec(self) -> ModelSpec:
        if not isinstance(self.plan, ModelSpec):
            raise ValueError("the request has no spec")
        return self.plan

    @property
    def is_final(self) -> bool:
        """Whether the rounds are over."""
        return self.trip > 0

    @property
    def group(self) -> str:
        """Flower's group id for the request's messages."""
        return f"{self.cloud_round}.{self.gateway_round}.{self.trip}"

    @property
    def stage_name(self) -> str:
        if self.is_final:
            return "after the rounds"
        return f"round {self.cloud_round}" if self.cloud_round else "the survey"

    @property
    def progress(self) -> float:
        """The share of the run's training that is done."""
        settings = self.settings
        done = (self.cloud_round - 1) * settings.gateway_rounds + self.gateway_round - 1
        return done / (settings.rounds * settings.gateway_rounds)

    def header(self) -> dict[str, str | int]:
        """Everything but the arrays."""
        is_spec = isinstance(self.plan, ModelSpec)
        return {
            SPEC if is_spec else "settings": _as_json(_ByIdentity(self.plan)),
            "cloud-round": self.cloud_round,
            "gateway-round": self.gateway_round,
            "trip": self.trip,
        }

    @classmethod
    def from_header(cls, header: Mapping[str, object], arrays: Arrays) -> Self:
        return cls(
            plan=_parse_spec(str(header[SPEC]))
            if SPEC in header
            else Settings.model_validate_json(str(header["settings"])),
            arrays=arrays,
            cloud_round=_whole_number(header["cloud-round"]),
            gateway_round=_whole_number(header["gateway-round"]),
            trip=_whole_number(header["trip"]),
        )

    def to_content(self) -> RecordDict:
        config = ConfigRecord(dict(self.header()))
        return RecordDict({"config": config, "arrays": _to_record(self.arrays)})

    @classmethod
    def from_content(cls, content: RecordDict) -> Self:
        return cls.from_header(_record_in(content, "config", ConfigRecord), _arrays_in(content))


class RoundStats(Section):
    """What happened beneath a node in a round. Counts add up on the way to the cloud."""

    edges: Tally = 0
    rows_trained: Tally = 0
    loss_sum: Annotated[float, Field(ge=0, le=1e100)] = 0.0
    bytes_to_edges: Tally = 0
    bytes_from_edges: Tally = 0
    unknown_classes: dict[Name, Tally] = Field(default={}, max_length=_MOST_UNKNOWN_CLASSES)
    """Rows that were not trained on, as the run has no class for them."""
    left_out: dict[Name, Reason] = {}
    """Nodes whose reply was not used, and why."""
    stand_out: dict[Name, Reason] = {}
    """Nodes whose reply is far from their siblings', and how."""

    @property
    def mean_loss(self) -> float | None:
        return self.loss_sum / self.rows_trained if self.rows_trained else None

    @classmethod
    def total(cls, parts: Sequence["RoundStats"]) -> "RoundStats":
        unknown = Counter(add_counts(part.unknown_classes for part in parts))
        return cls.model_construct(
            edges=sum(part.edges for part in parts),
            rows_trained=sum(part.rows_trained for part in parts),
            loss_sum=sum(part.loss_sum for part in parts),
            bytes_to_edges=sum(part.bytes_to_edges for part in parts),
            bytes_from_edges=sum(part.bytes_from_edges for part in parts),
            unknown_classes=dict(unknown.most_common(_MOST_UNKNOWN_CLASSES)),
            left_out={node: why for part in parts for node, why in part.left_out.items()},
            stand_out={node: how for part in parts for node, how in part.stand_out.items()},
        )


@dataclass(frozen=True)
class Reply:
    """An edge's answer. A gateway's has the same form, like that of one big edge."""

    rows: int = 0
    arrays: Arrays = field(default_factory=dict)
    stats: RoundStats = field(default_factory=RoundStats)
    survey: Survey | None = None

    @classmethod
    def of_edge(cls, rows: int, arrays: Arrays) -> Self:
        """One edge's reply, with nothing more to report."""
        return cls(rows, arrays, RoundStats(edges=1))

    def header(self) -> dict[str, str]:
        """Everything but the rows and the arrays."""
        stats = {"stats": self.stats.model_dump_json(exclude_defaults=True)}
        return stats | ({} if self.survey is None else {"survey": self.survey.model_dump_json()})

    @classmethod
    def from_header(cls, header: Mapping[str, object], rows: object, arrays: Arrays) -> Self:
        if (rows := _whole_number(rows)) < 0:
            raise ValueError(f"a negative weight ({rows} rows)")
        survey = Survey.model_validate_json(str(header["survey"])) if "survey" in header else None
        return cls(rows, arrays, RoundStats.model_validate_json(str(header["stats"])), survey)

    def to_content(self) -> RecordDict:
        return RecordDict(
            {
                "arrays": _to_record(self.arrays),
                "metrics": MetricRecord({"num-examples": self.rows}),
                "report": ConfigRecord(dict(self.header())),
            }
        )

    @classmethod
    def from_content(cls, content: RecordDict) -> Self:
        rows = _record_in(content, "metrics", MetricRecord)["num-examples"]
        return cls.from_header(
            _record_in(content, "report", ConfigRecord), rows, _arrays_in(content)
        )


def _record_in(content: RecordDict, name: str, kind: type[_Record]) -> _Record:
    """Flower has typed views for this, but builds them anew on each use."""
    if not isinstance(record := content[name], kind):
        raise ValueError(f"another kind of record as {name}")
    return record


@dataclass(frozen=True)
class _ByIdentity:
    """A cache key that is quicker to compare than the value itself."""

    value: Section

    def __hash__(self) -> int:
        return id(self.value)


@lru_cache(maxsize=2)
def _as_json(plan: _ByIdentity) -> str:
    return plan.value.model_dump_json()


@lru_cache(maxsize=2)
def _parse_spec(text: str) -> ModelSpec:
    return ModelSpec.model_validate_json(text)


def _whole_number(value: object) -> int:
    if not isinstance(value, int):
        raise ValueError("a count that is not a whole number")
    return value


def _to_record(arrays: Arrays) -> ArrayRecord:
    """The bytes of `Array(array)`, with a header that is written once for each shape."""
    record = ArrayRecord()
    for name, array in arrays.items():
        dtype, header = _npy_header(array.dtype, array.shape)
        record[name] = Array(dtype, array.shape, "numpy.ndarray", header + array.tobytes())
    return record


@lru_cache(maxsize=32)
def _npy_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> tuple[str, bytes]:
    like = np.zeros(shape, dtype)
    data = Array(like).data
    return str(dtype), data[: len(data) - like.nbytes]


def _arrays_in(content: RecordDict) -> Arrays:
    record = _record_in(content, "arrays", ArrayRecord)
    return {name: _view_npy(array.data) for name, array in record.items()}


def _view_npy(npy: bytes) -> NDArray[Any]:
    """Read-only. Flower's ``numpy()`` copies, which doubles a gateway's memory in a round."""
    shape, by_columns, dtype, offset = _parse_npy_header(
        npy[: 10 + int.from_bytes(npy[8:10], "little")]
    )
    return np.frombuffer(npy, dtype, offset=offset).reshape(shape, order="F" if by_columns else "C")


@lru_cache(maxsize=32)
def _parse_npy_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any], int]:
    stream = io.BytesIO(header)
    np.lib.format.read_magic(stream)
    return *np.lib.format.read_array_header_1_0(stream), stream.tell()
