"""The detector's stats as Prometheus metrics."""

import time
from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edge_client.detection.pipeline import DetectorStats

_PREFIX = "fedids_detector_"


class DetectorCollector(Collector):
    def __init__(self, stats: DetectorStats) -> None:
        self._stats = stats

    def collect(self) -> Iterator[Metric]:
        stats, drift = self._stats, dict(self._stats.drift)
        for name, text, count in (
            ("flows_scored", "Flows scored.", stats.flows_scored),
            ("bad_lines", "Lines that were skipped.", stats.bad_lines.count),
            ("alerts", "Alerts written, after grouping.", stats.alerts),
        ):
            yield CounterMetricFamily(_PREFIX + name, text, count)
        flagged = CounterMetricFamily(
            _PREFIX + "flows_flagged", "Flows that raised or joined an alert.", labels=["class"]
        )
        for name, count in dict(stats.flagged).items():
            flagged.add_metric([name], count)
        yield flagged
        if stats.last_flow_at is not None:
            age = time.time() - stats.last_flow_at
            yield GaugeMetricFamily(
                _PREFIX + "last_flow_age_seconds", "Seconds since a flow was last scored.", age
            )
        yield _gauge("backlog_bytes", "Bytes of the log not read yet.", "log", dict(stats.backlog))
        levels = {log: monitor.level for log, monitor in drift.items()}
        yield _gauge("drift", "Share of recent flows unlike the training data.", "log", levels)
        warnings = {log: monitor.is_high for log, monitor in drift.items()}
        yield _gauge("drift_warning", "1 while drift is high.", "log", warnings)
        model = {stats.model: 1} if stats.model else {}
        yield _gauge("model_info", "The model in use.", "version", model)


def _gauge(name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(_PREFIX + name, text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
