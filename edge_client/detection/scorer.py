"""Runs the classifier on one log's flows as they arrive, in the windows that `evaluate` uses."""

from collections.abc import Iterable, Iterator
from itertools import starmap

import numpy as np
from numpy.typing import NDArray

from edge_client.detection.batches import FlowBatch, ScoredBatch
from edge_client.detection.loaded_model import LoadedModel
from shared_models.flows.windows import RunningWindows, Windows

BatchLogits = tuple[FlowBatch, NDArray[np.float32]]


class Scorer:
    def __init__(self, model: LoadedModel, *, in_order: bool) -> None:
        self.model = model
        window = model.spec.settings.window
        self._windows = RunningWindows(window) if window.spans_flows and in_order else None
        self._held: FlowBatch | None = None
        """The flows that a later window may still include."""

    @property
    def waiting(self) -> int:
        """The number of flows that are not scored yet, because their window is not full."""
        if self._windows is None or self._held is None:
            return 0
        return self._windows.first + len(self._held) - self._windows.scored

    def push(self, flows: FlowBatch) -> Iterator[BatchLogits]:
        if self._windows is None:
            singles = Windows(1, np.arange(len(flows)), np.zeros(len(flows), np.int16))
            yield flows, self.model.logits(flows.encoded, [singles])
        else:
            self._held = self._held.concat(flows) if self._held else flows
            self._windows.add(flows.metadata["time"].to_numpy())
            yield from self._score(flush=False)

    def flush(self) -> Iterator[BatchLogits]:
        """Score the waiting flows in a window that ends with them."""
        return self._score(flush=True)

    def _score(self, *, flush: bool) -> Iterator[BatchLogits]:
        windows, held = self._windows, self._held
        if windows is None or held is None:
            return
        first, scored = windows.first, windows.scored
        due = [
            group._replace(starts=group.starts - first) for group in windows.take_ready(flush=flush)
        ]
        self._held = held.take(slice(windows.first - first, None))
        if due:
            flows = held.take(slice(scored - first, windows.scored - first))
            yield flows, self.model.logits(held.encoded, due)


def score_batches(
    model: LoadedModel, batches: Iterable[FlowBatch], *, in_order: bool
) -> Iterator[ScoredBatch]:
    """Score all the batches of one finished log."""
    scorer = Scorer(model, in_order=in_order)
    for flows in batches:
        yield from starmap(model.score, scorer.push(flows))
    yield from starmap(model.score, scorer.flush())
