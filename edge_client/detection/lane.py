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
from edge_client.detection.learning import Learner
from edge_client.detection.options import DetectOptions
from edge_client.detection.preparing import Preparer
from edge_client.detection.scorer import Classified, Scorer
from edge_client.ingest.formats.bad_lines import BadLines
from edge_client.ingest.live.parsing import ParsedBatch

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
        learner: Learner | None = None,
    ) -> None:
        self._name, self._totals, self._all = name, totals, options.all
        self._in_order, self._learner = in_order, learner
        self._preparer = Preparer(judge, host_counts, labels=learner.reading if learner else None)
        self.grouper = Grouper(options.group_seconds)
        self._judge: Judge
        self._begin(judge)

    def take_up(self, judge: Judge) -> Iterator[list[Event]]:
        """The old model finishes its flows. Groups and counts go on."""
        if (
            judge.version != self._judge.version
            or judge.baseline_schema != self._judge.baseline_schema
        ):
            yield from self.flush()
            self._preparer.take_up(judge)
            self._begin(judge)
        self._judge = judge

    def _begin(self, judge: Judge) -> None:
        self._judge, self._totals.model = judge, judge.version
        self.scorer = Scorer(judge, in_order=self._in_order)
        self._writer = EventWriter(judge, self._name)
        self._drift = self._totals.drift[self._name] = DriftWatch(judge, self._name)

    def push(self, parsed: ParsedBatch) -> Iterator[list[Event]]:
        flows = self._preparer.prepare(parsed, self._totals.flows_read)
        self._totals.flows_read += len(flows)
        return self._events(self.scorer.push(flows))

    def flush(self) -> Iterator[list[Event]]:
        return self._events(self.scorer.flush())

    def tick(self) -> Iterator[list[Event]]:
        return self._counted(self.grouper.tick())

    def close(self) -> Iterator[list[Event]]:
        """Gives all that is still owed."""
        yield from self.flush()
        yield from self._counted(self.grouper.settle())

    def _scored(self, batches: Iterable[Classified]) -> Iterator[Scored]:
        """A flow is learned only after it has been scored, and by a baseline that lacks it."""
        learner = self._learner
        for flows, logits in batches:
            start = 0
            while start < len(flows):
                part = slice(start, start := start + (learner.room if learner else len(flows)))
                judge = learner.judge if learner else self._judge
                yield (scored := judge.verdicts(flows.take(part), logits[part]))
                if learner:
                    learner.add(scored)

    def _events(self, batches: Iterable[Classified]) -> Iterator[list[Event]]:
        totals, names = self._totals, self._judge.spec.classes.names
        for scored in self._scored(batches):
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
                yield from self._counted(self.grouper.add(scored, names, self._writer.events))

    def _counted(self, events: list[Event]) -> Iterator[list[Event]]:
        if events:
            self._totals.alerts += sum("alert" in event for event in events)
            yield events
