"""Stores a baseline and, on a node, the sample that it was fitted to. Neither leaves the box."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from edge_client.baseline.baseline import Baseline
from edge_client.baseline.report import BaselineReport, LearnedBehaviour
from shared_models.config.settings import Section
from shared_models.flows.table import Schema
from shared_models.util.atomic import folder_lock, write_atomically
from shared_models.util.logs import DATA_LOSS
from shared_models.util.versioned_json import DamagedError, parse_stored

_BASELINE_FILE = "baseline.safetensors"
_SAMPLE_FILES = ("flows.safetensors", "flows.previous.safetensors")
_MAX_LEARNED = 100


@dataclass(frozen=True)
class SiteBaseline:
    """A baseline and its report, which holds its threshold."""

    baseline: Baseline
    report: BaselineReport

    def with_report(self, **changes: object) -> Self:
        return replace(self, report=self.report.model_copy(update=changes))

    def with_history(
        self, earlier: "SiteBaseline | None", newly_learned: Sequence[LearnedBehaviour] = ()
    ) -> Self:
        """Carry over the ``earlier`` baseline's learned behaviours, and add the new ones."""
        learned, count = (
            (earlier.report.learned, earlier.report.learned_in_all) if earlier else ((), 0)
        )
        latest = (*newly_learned, *learned)[:_MAX_LEARNED]
        return self.with_report(learned=latest, learned_in_all=count + len(newly_learned))


@dataclass(frozen=True)
class StoredSample:
    rows: pl.DataFrame
    schema: Schema
    model: str | None = None
    """The version of the model that gave the rows their classifier scores."""


class _Header(Section):
    format_version: int = 1
    sha256: str
    features: Schema
    report: BaselineReport | None = None
    model: str | None = None


class BaselineFolder:
    """The folder `baseline/`, which lies in a node's state or in a model folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.baseline_file = self.path / _BASELINE_FILE

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Lock the folder, since the detector, the edge and `calibrate` all write to it."""
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        self.path.mkdir(exist_ok=True)
        with folder_lock(self.path, wait=True):
            yield

    def read_baseline(self) -> SiteBaseline | None:
        """Return None if there is no baseline, and raise DamagedError if it is damaged."""
        if not self.baseline_file.exists():
            return None
        header, arrays = _read(self.baseline_file)
        assert header.report is not None
        return SiteBaseline(Baseline.from_arrays(arrays, header.features), header.report)

    def read_intact_baseline(self) -> SiteBaseline | None:
        with suppress(DamagedError):
            return self.read_baseline()
        return None

    @property
    def has_sample(self) -> bool:
        return any((self.path / name).exists() for name in _SAMPLE_FILES)

    def save_baseline(self, fitted: SiteBaseline) -> None:
        baseline = fitted.baseline
        _write(self.baseline_file, baseline.to_arrays(), baseline.schema, report=fitted.report)

    def read_sample(self) -> StoredSample | None:
        """Read the latest sample. If it is damaged, delete it and read the previous one."""
        for path in filter(Path.exists, map(self.path.joinpath, _SAMPLE_FILES)):
            try:
                header, arrays = _read(path)
            except DamagedError:
                DATA_LOSS.warning("%s was damaged; the flows that only it held are lost", path)
                with suppress(OSError):
                    path.unlink()
            else:
                rows = pl.read_ipc(arrays["table"].tobytes())
                return StoredSample(rows, header.features, header.model)
        return None

    def save_sample(self, sample: StoredSample, *, is_new: bool = False) -> None:
        """Save a sample, and keep the previous one as a fallback unless this one ``is_new``."""
        latest, previous = map(self.path.joinpath, _SAMPLE_FILES)
        previous.unlink(missing_ok=True)
        if latest.exists() and not is_new:
            with suppress(OSError):  # not every file system has hard links
                previous.hardlink_to(latest)
        sample.rows.write_ipc(table := io.BytesIO(), compression="lz4")
        arrays = {"table": np.frombuffer(table.getbuffer(), np.uint8)}
        _write(latest, arrays, sample.schema, model=sample.model)

    def clear(self) -> None:
        for path in self.path.iterdir():
            path.unlink()


def _digest(arrays: dict[str, Any]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def _write(path: Path, arrays: dict[str, Any], schema: Schema, **header_fields: Any) -> None:
    header = _Header(sha256=_digest(arrays), features=schema, **header_fields).model_dump_json()
    content = safetensors.numpy.save(arrays, {"fedids": header})
    write_atomically(path, content, private=header_fields.get("report") is None)


def _read(path: Path) -> tuple[_Header, dict[str, Any]]:
    damaged = DamagedError(f"{path} is damaged; run `fedids calibrate` again")
    try:
        with safe_open(path, "numpy") as file:
            header = parse_stored(_Header, (file.metadata() or {})["fedids"], path)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError) as error:
        raise damaged from error
    if _digest(arrays) != header.sha256:
        raise damaged
    return header, arrays
