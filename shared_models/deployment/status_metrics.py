"""Exposes a node's status as Prometheus metrics."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from shared_models.deployment.status import NodeStatus

Gauges = Mapping[str, tuple[str, float]]
"""Maps the name of each further gauge to its help text and value."""

_NODE_GAUGES: dict[str, tuple[str, Callable[[NodeStatus], float | None]]] = {
    "connected": ("1 while the node is connected to its parent.", lambda node: node.connected),
    "round": ("The last cloud round that the node worked on.", lambda node: node.round),
    "rows": ("The flows that the node or its edges hold.", lambda node: node.rows),
    "problem": ("1 while `fedids status` shows a problem.", lambda node: bool(node.problem)),
    "stands_out": ("1 if its replies stood out in this run.", lambda node: bool(node.stands_out)),
    "last_seen_timestamp_seconds": ("When an absent node left.", lambda node: node.last_seen),
}


class StatusCollector(Collector):
    def __init__(self, status: Callable[[], NodeStatus], gauges: Gauges) -> None:
        self._status = status
        self._gauges = gauges

    def collect(self) -> Iterator[Metric]:
        nodes = list(self._status().walk())
        for name, (text, value_of) in _NODE_GAUGES.items():
            family = GaugeMetricFamily(f"fedids_{name}", text, labels=["node", "role"])
            for node in nodes:
                if (value := value_of(node)) is not None:
                    family.add_metric([node.name, node.role], value)
            yield family
        models = GaugeMetricFamily(
            "fedids_model_info", "The finished model on the node.", labels=["node", "version"]
        )
        for node in nodes:
            if node.model:
                models.add_metric([node.name, node.model], 1)
        yield models
        for name, (text, value) in dict(self._gauges).items():
            yield GaugeMetricFamily(f"fedids_{name}", text, value)
