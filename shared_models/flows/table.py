"""Flows as narrow arrays: what every reader produces and everything else consumes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Order = Literal["capture", "shuffled", "label-blocks"]
Rows = NDArray[np.int64]

UNLABELLED = -1
UNKNOWN_CATEGORY = 0
NO_STRETCH = -1
NO_HOST = 0
NO_PORT = -1


@dataclass(frozen=True)
class Schema:
    """The feature columns, by name."""

    numeric: tuple[str, ...]
    categorical: tuple[str, ...]
    units: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class SourceFile:
    """One file that went into a table."""

    path: str
    digest: str
    rows: int
    order: Order


@dataclass(frozen=True)
class Label:
    """One label as the data spells it (``neptune``), and the class it belongs to (``DoS``)."""

    name: str
    class_name: str
    benign: bool


def class_lookup(labels: Sequence[Label], *, by_name: bool = False) -> NDArray[np.int32]:
    """Maps each label's index to a class number, and UNLABELLED to one more class, the last.

    Classes are numbered as they first appear in ``labels``, or ``by_name``.
    """
    names = list(dict.fromkeys(label.class_name for label in labels))
    if by_name:
        names.sort()
    return np.array([*(names.index(label.class_name) for label in labels), len(names)], np.int32)


@dataclass(frozen=True, kw_only=True)
class Findings:
    """What the reader learned about the files, for the audit."""

    format: str = "arrays"
    dataset: str = "table"
    repairs: dict[str, int] = field(default_factory=dict)
    dropped: dict[str, str] = field(default_factory=dict)
    """Why each column is not a feature."""
    dropped_scores: dict[str, list[float]] = field(default_factory=dict)
    """For dropped columns that predict the label: that accuracy, and the majority's."""
    artefacts: list[str] = field(default_factory=list)
    """Features known to reflect the testbed rather than the traffic."""
    partitions: dict[str, int] = field(default_factory=dict)
    """Rows of each published partition, by the word in its file name."""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class FlowTable:
    """Flows in file order. Every array has one entry per row, and may be memory-mapped."""

    schema: Schema
    numeric: NDArray[np.float32]
    """Rows by ``schema.numeric``, unscaled. NaN is missing; infinities are kept."""
    codes: NDArray[np.int32]
    """Rows by ``schema.categorical``: indices into ``categories``."""
    categories: tuple[tuple[str, ...], ...]
    label: NDArray[np.int32]
    """Indices into ``labels``, or UNLABELLED."""
    labels: tuple[Label, ...]
    file: NDArray[np.int32]
    """Indices into ``files``."""
    files: tuple[SourceFile, ...]
    source_row: NDArray[np.int64]
    """The flow's number among all flows read, from 0. It survives sampling."""
    stretch: NDArray[np.int32]
    """Names an unbroken stretch of one file in time order; NO_STRETCH where rows have none."""
    fingerprint: NDArray[np.uint64]
    """A hash of the features: equal for copies of one row."""
    order: Order
    time: NDArray[np.float64] | None = None
    """Seconds since the epoch; NaN where one row lacks it."""
    device: NDArray[np.uint64] | None = None
    """A hash of the address of the flow's local end."""
    group: NDArray[np.uint64] | None = None
    """A hash of the value in the column that the caller asked to group by."""
    source_host: NDArray[np.uint64] | None = None
    """A hash of the source address, or NO_HOST."""
    destination_host: NDArray[np.uint64] | None = None
    """A hash of the destination address, or NO_HOST."""
    destination_port: NDArray[np.int32] | None = None
    """The port, or NO_PORT."""
    findings: Findings = field(default_factory=Findings)
    folder: Path | None = None
    """Where the arrays are stored, if they are."""

    @classmethod
    def empty(cls, schema: Schema) -> "FlowTable":
        numbers, hashes = np.empty(0, np.int32), np.empty(0, np.uint64)
        return cls(
            schema=schema,
            numeric=np.empty((0, len(schema.numeric)), np.float32),
            codes=np.empty((0, len(schema.categorical)), np.int32),
            categories=((),) * len(schema.categorical),
            label=numbers,
            labels=(),
            file=numbers,
            files=(),
            source_row=np.empty(0, np.int64),
            stretch=numbers,
            fingerprint=hashes,
            order="shuffled",
            time=np.empty(0),
            source_host=hashes,
            destination_host=hashes,
        )

    def __len__(self) -> int:
        return len(self.label)
