"""What a finished run knows about itself: `metrics.json`, and the handle that the API returns."""

import platform
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from pydantic import BaseModel

from cloud_server.checkpoint import Finish
from cloud_server.history import RoundRecord
from cloud_server.stages import Stage, Traffic
from edge_client.ingest.audit import Audit
from shared_models.model.metrics import Scores
from simulations.config import SimulationConfig
from simulations.evaluation import TestScores

METRICS_FILE = "metrics.json"
PREDICTIONS_FILE = "predictions.csv"
REPORT_FILE = "report.html"
_LIBRARIES = ("fedids", "flwr", "torch", "numpy", "polars", "scikit-learn", "imbalanced-learn")


class Metrics(BaseModel):
    format_version: int = 1
    test: TestScores
    validation: Scores | None
    survey: Stage
    finish: Finish | None
    traffic: Traffic
    """Of the whole run."""
    estimated_seconds: float | None
    """That a deployment would take, on the given `network`."""
    hostile_edges: list[str]
    stand_out: dict[str, str]
    test_rows: str
    """How they were chosen, in words."""
    test_rows_also_in_training: int
    """Test rows with the same features as some row of the edges."""
    holdings: dict[str, dict[str, int]]
    gateways: dict[str, list[str]]
    device: str
    versions: dict[str, str]
    data_hashes: dict[str, str]
    test_digests: list[str]
    audit: Audit


@dataclass(frozen=True, repr=False)
class Run:
    config: SimulationConfig
    metrics: Metrics
    history: list[RoundRecord]

    @property
    def folder(self) -> Path:
        return self.config.out

    @property
    def report(self) -> Path:
        return self.folder / REPORT_FILE

    @property
    def test(self) -> TestScores:
        return self.metrics.test

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, test macro-F1 {self.test.macro_f1:.4f})"


def library_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
