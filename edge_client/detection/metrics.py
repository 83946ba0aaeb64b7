"""The detector's totals as Prometheus metrics."""

import time
from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edge_client.detection.lane import Totals

_PREFIX = "fedids_detector_"


class DetectorCollector(Collector):
    def __init__(self, totals: Totals) -> None:
        self._totals = totals

    def collect(self) -> Iterator[Metric]:
        totals, drift = self._totals, dict(self._totals.drift)
        for name, text, count in (
            ("flows_scored", "Flows scored.", totals.flows_scored),
            ("bad_lines", "Lines that were skipped.", totals.bad_lines.count),
            ("alerts", "Alerts written, after grouping.", totals.alerts),
        ):
            yield CounterMetricFamily(_PREFIX + name, text, count)
        flagged = CounterMetricFamily(
            _PREFIX + "flows_flagged", "Flows that raised or joined an alert.", labels=["class"]
        )
        for name, count in dict(totals.flagged).items():
            flagged.add_metric([name], count)
        yield flagged
        if totals.last_flow_at is not None:
            age = time.time() - totals.last_flow_at
            yield GaugeMetricFamily(_PREFIX + "last_flow_age_seconds", "Since it was scored.", age)
        yield _gauge("backlog_bytes", "Yet to be read.", "log", dict(totals.backlog))
        levels = {log: watch.level for log, watch in drift.items()}
        yield _gauge("drift", "Share of recent flows unlike the training data.", "log", levels)
        warnings = {log: watch.is_high for log, watch in drift.items()}
        yield _gauge("drift_warning", "1 while drift is high.", "log", warnings)
        model = {totals.model: 1} if totals.model else {}
        yield _gauge("model_info", "The model in use.", "version", model)


def _gauge(name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(_PREFIX + name, text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
