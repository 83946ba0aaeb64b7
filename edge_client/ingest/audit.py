"""Summarises a table, and finds what in it could inflate a model's scores."""

from collections import Counter
from pathlib import PurePath

import numpy as np
from pydantic import BaseModel

from edge_client.ingest import leaks
from shared_models.flows.table import UNLABELLED, FlowTable, Order


class Suspect(BaseModel):
    """A column that predicts the label on its own."""

    column: str
    accuracy: float
    baseline: float
    """The accuracy of always guessing the majority class."""
    is_feature: bool


class AuditedFile(BaseModel):
    path: str
    rows: int
    order: Order


class Audit(BaseModel):
    """The object that ``fedids inspect --json`` prints."""

    format: str
    dataset: str
    files: list[AuditedFile]
    rows: int
    features: list[str]
    classes: dict[str, int]
    benign: list[str]
    unlabelled: int
    order: Order
    repairs: dict[str, int]
    dropped: dict[str, str]
    duplicates: int
    """The number of rows that repeat an earlier row's features and label."""
    suspects: list[Suspect]
    notes: list[str]


def audit(table: FlowTable) -> Audit:
    unlabelled, *sizes = np.bincount(table.label - UNLABELLED, minlength=len(table.labels) + 1)
    classes: Counter[str] = Counter()
    for label, size in zip(table.labels, sizes, strict=True):
        classes[label.class_name] += int(size)
    ranked = dict(sorted((+classes).items(), key=lambda item: (-item[1], item[0])))
    benign = {label.class_name for label in table.labels if label.benign}
    findings = table.findings
    return Audit(
        format=findings.format,
        dataset=findings.dataset,
        files=[AuditedFile(path=f.path, rows=f.rows, order=f.order) for f in table.files],
        rows=len(table),
        features=list(table.schema.names),
        classes=ranked,
        benign=[name for name in ranked if name in benign],
        unlabelled=int(unlabelled),
        order=table.order,
        repairs=findings.repairs,
        dropped=findings.dropped,
        duplicates=_count_duplicates(table),
        suspects=_find_suspects(table),
        notes=[*_swapped_name_notes(table), *findings.notes],
    )


def _count_duplicates(table: FlowTable) -> int:
    keys = np.asarray(table.label).astype(np.uint64)
    keys += table.fingerprint
    keys.sort()
    return int(np.count_nonzero(keys[1:] == keys[:-1]))


def _find_suspects(table: FlowTable) -> list[Suspect]:
    count = min(len(table), leaks.SAMPLE_ROWS)
    rows = np.sort(np.random.default_rng(0).choice(len(table), count, replace=False))
    leak_test = leaks.LeakTest(table.label[rows], table.labels)
    features = {
        **dict(zip(table.schema.numeric, np.asarray(table.numeric[rows]).T, strict=True)),
        **dict(zip(table.schema.categorical, np.asarray(table.codes[rows]).T, strict=True)),
    }
    scores = [(name, score, False) for name, score in table.findings.dropped_scores.items()]
    for name, column in features.items():
        is_artefact = name in table.findings.artefacts
        if score := leak_test.score(
            column, leaks.MIN_ARTEFACT_ERROR_REDUCTION if is_artefact else leaks.MIN_ERROR_REDUCTION
        ):
            scores.append((name, score, True))
    return [
        Suspect(column=name, accuracy=accuracy, baseline=baseline, is_feature=is_feature)
        for name, (accuracy, baseline), is_feature in sorted(scores, key=lambda one: -one[1][0])
    ]


def _swapped_name_notes(table: FlowTable) -> list[str]:
    """Warn of files that are named for one published partition but have another's row count."""
    partitions = table.findings.partitions
    return [
        f"{name} has the {rows:,} rows of the {actual} partition: many mirrors have swapped "
        f"the names of the {table.findings.dataset} files."
        for file in table.files
        for name in [PurePath(file.path).name]
        for actual, rows in partitions.items()
        if file.rows == rows
        and any(word in name.lower() for word in partitions if word != actual)
        and actual not in name.lower()
    ]
