"""One log's way from parsed flows to events."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from edge_client.detection.drift import DriftWatch
from edge_client.detection.events import Event, EventWriter
from edge_client.detection.flows import Scored
from edge_client.detection.grouping import Grouper
from edge_client.detection.judge import Judge
from edge_client.detection.options import DetectOptions
from edge_client.detection.scorer import Preparer, Scorer
from shared_models.flows.live.parsing import BadLines, Parsed

NOVEL = "novel"


@dataclass
class Totals:
    """Of all logs, since the detector started."""

    model: str | None = None
    flows_read: int = 0
    flows_scored: int = 0
    alerts: int = 0
    flagged: Counter[str] = field(default_factory=Counter)
    """Flows by attack class, or `novel`."""
    bad_lines: BadLines = field(default_factory=BadLines)
    last_flow_at: float | None = None
    """When it was scored."""
    backlog: dict[str, int] = field(default_factory=dict)
    drift: dict[str, DriftWatch] = field(default_factory=dict)


class Lane:
    def __init__(
        self,
        name: str,
        judge: Judge,
        options: DetectOptions,
        totals: Totals,
        *,
        in_order: bool,
        host_counts: NDArray[np.float32] | None = None,
    ) -> None:
        self._judge, self._totals, self._all = judge, totals, options.all
        self._preparer = Preparer(judge, host_counts)
        self.scorer = Scorer(judge, in_order=in_order)
        self.grouper = Grouper(options.group_seconds)
        self._writer = EventWriter(judge, name)
        self._drift = totals.drift[name] = DriftWatch(judge, name)
        totals.model = judge.version

    def push(self, parsed: Parsed) -> Iterator[list[Event]]:
        flows = self._preparer.prepare(parsed, self._totals.flows_read)
        self._totals.flows_read += len(flows)
        return self._events(self.scorer.push(flows))

    def flush(self) -> Iterator[list[Event]]:
        return self._events(self.scorer.flush())

    def tick(self) -> Iterator[list[Event]]:
        return self._counted(self.grouper.tick())

    def close(self) -> Iterator[list[Event]]:
        """Gives all that is still owed. The lane is then spent."""
        yield from self.flush()
        yield from self._counted(self.grouper.owed())

    def _events(self, batches: Iterable[Scored]) -> Iterator[list[Event]]:
        totals, names = self._totals, self._judge.blueprint.classes.names
        for scored in batches:
            totals.flows_scored += len(scored.flows)
            totals.last_flow_at = time.time()
            attacks = np.bincount(scored.verdicts.predicted[scored.is_attack])
            totals.flagged.update({names[at]: int(n) for at, n in enumerate(attacks) if n})
            if novel := int((scored.is_novel & ~scored.is_attack).sum()):
                totals.flagged[NOVEL] += novel
            self._drift.add(scored)
            if self._all:
                yield from self._counted(self._writer.events(scored, np.arange(len(scored.flows))))
            else:
                yield from self._counted(self.grouper.add(scored, self._writer.events))

    def _counted(self, events: list[Event]) -> Iterator[list[Event]]:
        if events:
            self._totals.alerts += sum("alert" in event for event in events)
            yield events
