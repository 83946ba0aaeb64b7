"""One log's way from parsed flows to events."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from edge_client.detection.batches import ScoredBatch
from edge_client.detection.drift import DriftMonitor
from edge_client.detection.events import Event, EventBuilder
from edge_client.detection.flow_encoder import FlowEncoder
from edge_client.detection.grouping import Grouper
from edge_client.detection.learning import BaselineLearner
from edge_client.detection.loaded_model import LoadedModel
from edge_client.detection.options import DetectOptions
from edge_client.detection.scorer import Classified, Scorer
from edge_client.ingest.formats.bad_lines import BadLines
from edge_client.ingest.live.parsing import ParsedBatch

NOVEL = "novel"


@dataclass
class DetectorStats:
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
    drift: dict[str, DriftMonitor] = field(default_factory=dict)


class LogPipeline:
    def __init__(
        self,
        name: str,
        model: LoadedModel,
        options: DetectOptions,
        stats: DetectorStats,
        *,
        in_order: bool,
        host_counts: NDArray[np.float32] | None = None,
        learner: BaselineLearner | None = None,
    ) -> None:
        self._name, self._stats, self._all = name, stats, options.all
        self._in_order, self._learner = in_order, learner
        self._encoder = FlowEncoder(model, host_counts, labels=learner.reading if learner else None)
        self.grouper = Grouper(options.group_seconds)
        self._model: LoadedModel
        self._begin(model)

    def switch_model(self, model: LoadedModel) -> Iterator[list[Event]]:
        """The old model finishes its flows. Groups and counts go on."""
        if (
            model.version != self._model.version
            or model.baseline_schema != self._model.baseline_schema
        ):
            yield from self.flush()
            self._encoder.switch_model(model)
            self._begin(model)
        self._model = model

    def _begin(self, model: LoadedModel) -> None:
        self._model, self._stats.model = model, model.version
        self.scorer = Scorer(model, in_order=self._in_order)
        self._writer = EventBuilder(model, self._name)
        self._drift = self._stats.drift[self._name] = DriftMonitor(model, self._name)

    def push(self, parsed: ParsedBatch) -> Iterator[list[Event]]:
        flows = self._encoder.encode_batch(parsed, self._stats.flows_read)
        self._stats.flows_read += len(flows)
        return self._events(self.scorer.push(flows))

    def flush(self) -> Iterator[list[Event]]:
        return self._events(self.scorer.flush())

    def tick(self) -> Iterator[list[Event]]:
        return self._counted(self.grouper.tick())

    def close(self) -> Iterator[list[Event]]:
        """Gives all that is still owed."""
        yield from self.flush()
        yield from self._counted(self.grouper.flush())

    def _scored(self, batches: Iterable[Classified]) -> Iterator[ScoredBatch]:
        """A flow is learned only after it has been scored, and by a baseline that lacks it."""
        learner = self._learner
        for flows, logits in batches:
            start = 0
            while start < len(flows):
                part = slice(start, start := start + (learner.room if learner else len(flows)))
                model = learner.model if learner else self._model
                yield (scored := model.score(flows.take(part), logits[part]))
                if learner:
                    learner.add(scored)

    def _events(self, batches: Iterable[Classified]) -> Iterator[list[Event]]:
        stats, names = self._stats, self._model.spec.classes.names
        for scored in self._scored(batches):
            stats.flows_scored += len(scored.flows)
            stats.last_flow_at = time.time()
            attacks = np.bincount(scored.predictions.predicted[scored.is_attack])
            stats.flagged.update({names[at]: int(n) for at, n in enumerate(attacks) if n})
            if novel := int((scored.is_novel & ~scored.is_attack).sum()):
                stats.flagged[NOVEL] += novel
            self._drift.add(scored)
            if self._all:
                yield from self._counted(self._writer.events(scored, np.arange(len(scored.flows))))
            else:
                yield from self._counted(self.grouper.add(scored, names, self._writer.events))

    def _counted(self, events: list[Event]) -> Iterator[list[Event]]:
        if events:
            self._stats.alerts += sum("alert" in event for event in events)
            yield events
