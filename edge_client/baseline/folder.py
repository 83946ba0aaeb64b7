"""A baseline on disk, and on a node the sample that it was fitted to. Neither leaves the box."""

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
from edge_client.baseline.report import BaselineReport, Learned
from shared_models.config.settings import Section
from shared_models.flows.table import Schema
from shared_models.util.atomic import folder_lock, write_atomically
from shared_models.util.logs import LOSSES
from shared_models.util.versioned_json import DamagedError, parse_stored

_BASELINE_FILE = "baseline.safetensors"
_SAMPLE_FILES = ("flows.safetensors", "flows.previous.safetensors")
_MOST_LEARNED = 100


@dataclass(frozen=True)
class SiteBaseline:
    baseline: Baseline
    report: BaselineReport

    def reporting(self, **facts: object) -> Self:
        return replace(self, report=self.report.model_copy(update=facts))

    def following(self, earlier: "SiteBaseline | None", news: Sequence[Learned] = ()) -> Self:
        """With the history of what was learned."""
        learned, count = (
            (earlier.report.learned, earlier.report.learned_in_all) if earlier else ((), 0)
        )
        latest = (*news, *learned)[:_MOST_LEARNED]
        return self.reporting(learned=latest, learned_in_all=count + len(news))


@dataclass(frozen=True)
class KeptSample:
    rows: pl.DataFrame
    schema: Schema
    model: str | None = None
    """The version that its classifier's scores are from."""


class _Header(Section):
    format_version: int = 1
    sha256: str
    features: Schema
    report: BaselineReport | None = None
    model: str | None = None


class BaselineFolder:
    """Beside the calibration: in a node's state, or in a model folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.baseline_file = self.path / _BASELINE_FILE

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The detector, the edge and `calibrate` all write here."""
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        self.path.mkdir(exist_ok=True)
        with folder_lock(self.path, wait=True):
            yield

    def baseline(self) -> SiteBaseline | None:
        """Raises DamagedError."""
        if not self.baseline_file.exists():
            return None
        header, arrays = _read(self.baseline_file)
        assert header.report is not None
        return SiteBaseline(Baseline.of_arrays(arrays, header.features), header.report)

    def intact_baseline(self) -> SiteBaseline | None:
        with suppress(DamagedError):
            return self.baseline()
        return None

    @property
    def has_sample(self) -> bool:
        return any((self.path / name).exists() for name in _SAMPLE_FILES)

    def save_baseline(self, fitted: SiteBaseline) -> None:
        baseline = fitted.baseline
        _write(self.baseline_file, baseline.arrays(), baseline.schema, report=fitted.report)

    def sample(self) -> KeptSample | None:
        """A damaged one gives way to the one before it."""
        for path in filter(Path.exists, map(self.path.joinpath, _SAMPLE_FILES)):
            try:
                header, arrays = _read(path)
            except DamagedError:
                LOSSES.warning("%s was damaged, and what only it held is learned anew", path)
                with suppress(OSError):
                    path.unlink()
            else:
                rows = pl.read_ipc(arrays["table"].tobytes())
                return KeptSample(rows, header.features, header.model)
        return None

    def save_sample(self, kept: KeptSample, *, is_new: bool = False) -> None:
        """One that ``is_new`` must never give way to the one before it."""
        latest, previous = map(self.path.joinpath, _SAMPLE_FILES)
        previous.unlink(missing_ok=True)
        if latest.exists() and not is_new:
            with suppress(OSError):  # not every file system has links
                previous.hardlink_to(latest)
        kept.rows.write_ipc(table := io.BytesIO(), compression="lz4")
        arrays = {"table": np.frombuffer(table.getbuffer(), np.uint8)}
        _write(latest, arrays, kept.schema, model=kept.model)

    def clear(self) -> None:
        for path in self.path.iterdir():
            path.unlink()


def _digest(arrays: dict[str, Any]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def _write(path: Path, arrays: dict[str, Any], schema: Schema, **more: Any) -> None:
    header = _Header(sha256=_digest(arrays), features=schema, **more).model_dump_json()
    content = safetensors.numpy.save(arrays, {"fedids": header})
    write_atomically(path, content, private=more.get("report") is None)


def _read(path: Path) -> tuple[_Header, dict[str, Any]]:
    try:
        with safe_open(path, "numpy") as file:
            header = parse_stored(_Header, (file.metadata() or {})["fedids"], path)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError) as error:
        raise DamagedError(f"{path} is damaged; run `fedids calibrate` again") from error
    if _digest(arrays) != header.sha256:
        raise DamagedError(f"{path} is damaged; run `fedids calibrate` again")
    return header, arrays
