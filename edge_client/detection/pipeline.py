"""Turns the parsed flows of one file, pipe or log into events."""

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
from edge_client.detection.scorer import BatchLogits, Scorer
from edge_client.ingest.formats.bad_lines import BadLines
from edge_client.ingest.live.parsing import ParsedBatch

NOVEL = "novel"
_FLUSH_SECONDS = 0.3
"""How long a flow on a quiet link waits for its window to fill."""


@dataclass
class DetectorStats:
    """Totals over all sources, since the detector started."""

    model: str | None = None
    flows_read: int = 0
    flows_scored: int = 0
    alerts: int = 0
    flagged: Counter[str] = field(default_factory=Counter)
    """The number of flagged flows for each attack class, and for `novel`."""
    bad_lines: BadLines = field(default_factory=BadLines)
    last_flow_at: float | None = None
    """The time at which the last flow was scored."""
    backlog: dict[str, int] = field(default_factory=dict)
    drift: dict[str, DriftMonitor] = field(default_factory=dict)


class LogPipeline:
    """Encodes, scores and groups one source's flows. Its methods yield batches of events."""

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
        self._encoder = FlowEncoder(
            model, host_counts, labels=learner.read_options if learner else None
        )
        self.grouper = Grouper(options.group_seconds)
        self._waiting_since = time.monotonic()
        self._model: LoadedModel
        self._set_model(model)

    def switch_model(self, model: LoadedModel) -> Iterator[list[Event]]:
        """Let the old model score its waiting flows, and then switch. Groups and counts
        continue."""
        if (
            model.version != self._model.version
            or model.baseline_schema != self._model.baseline_schema
        ):
            yield from self.flush()
            self._encoder.switch_model(model)
            self._set_model(model)
        self._model = model

    def _set_model(self, model: LoadedModel) -> None:
        self._model, self._stats.model = model, model.version
        self.scorer = Scorer(model, in_order=self._in_order)
        self._event_builder = EventBuilder(model, self._name)
        self._drift = self._stats.drift[self._name] = DriftMonitor(model, self._name)

    def push(self, parsed: ParsedBatch) -> Iterator[list[Event]]:
        if not self.scorer.waiting:
            self.postpone_flush()
        flows = self._encoder.encode_batch(parsed, self._stats.flows_read)
        self._stats.flows_read += len(flows)
        return self._events(self.scorer.push(flows))

    def flush(self) -> Iterator[list[Event]]:
        return self._events(self.scorer.flush())

    def flush_if_due(self) -> Iterator[list[Event]]:
        """Score the waiting flows if their window has taken too long to fill."""
        if time.monotonic() - self._waiting_since >= _FLUSH_SECONDS:
            yield from self.flush()

    def postpone_flush(self) -> None:
        self._waiting_since = time.monotonic()

    def tick(self) -> Iterator[list[Event]]:
        """Yield the summaries that have become due as time passed."""
        return self._count_alerts(self.grouper.tick())

    def close(self) -> Iterator[list[Event]]:
        """Score the waiting flows, and summarise all open groups."""
        yield from self.flush()
        yield from self._count_alerts(self.grouper.flush())

    def _score_and_learn(self, batches: Iterable[BatchLogits]) -> Iterator[ScoredBatch]:
        """Score each flow before it is learned, so that no baseline scores a flow that it holds."""
        learner = self._learner
        for flows, logits in batches:
            start = 0
            while start < len(flows):
                part = slice(
                    start, start := start + (learner.flows_until_refresh if learner else len(flows))
                )
                model = learner.model if learner else self._model
                yield (scored := model.score(flows.take(part), logits[part]))
                if learner:
                    learner.add(scored)

    def _events(self, batches: Iterable[BatchLogits]) -> Iterator[list[Event]]:
        stats, names = self._stats, self._model.spec.classes.names
        for scored in self._score_and_learn(batches):
            stats.flows_scored += len(scored.flows)
            stats.last_flow_at = time.time()
            attacks = np.bincount(scored.predictions.predicted[scored.is_attack])
            stats.flagged.update({names[at]: int(n) for at, n in enumerate(attacks) if n})
            if novel := int((scored.is_novel & ~scored.is_attack).sum()):
                stats.flagged[NOVEL] += novel
            self._drift.add(scored)
            if self._all:
                yield from self._count_alerts(
                    self._event_builder.build(scored, np.arange(len(scored.flows)))
                )
            else:
                yield from self._count_alerts(
                    self.grouper.add(scored, names, self._event_builder.build)
                )

    def _count_alerts(self, events: list[Event]) -> Iterator[list[Event]]:
        if events:
            self._stats.alerts += sum("alert" in event for event in events)
            yield events
