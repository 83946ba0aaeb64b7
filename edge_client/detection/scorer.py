"""Classifies one log's flows as they come, in the windows that `evaluate` uses."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from edge_client.detection.batches import FlowBatch
from edge_client.detection.loaded_model import LoadedModel
from shared_models.flows.windows import RunningWindows, Windows

Classified = tuple[FlowBatch, NDArray[np.float32]]
"""Flows, with their logits."""


class Scorer:
    def __init__(self, model: LoadedModel, *, in_order: bool) -> None:
        self.model = model
        window = model.spec.settings.window
        self._windows = RunningWindows(window) if window.spans_flows and in_order else None
        self._held: FlowBatch | None = None
        """The flows that a window to come may hold."""

    @property
    def waiting(self) -> int:
        """Flows whose window is not yet full."""
        if self._windows is None or self._held is None:
            return 0
        return self._windows.first + len(self._held) - self._windows.scored

    def push(self, flows: FlowBatch) -> Iterator[Classified]:
        if self._windows is None:
            singles = Windows(1, np.arange(len(flows)), np.zeros(len(flows), np.int16))
            yield flows, self.model.logits(flows.encoded, [singles])
        else:
            self._held = self._held.concat(flows) if self._held else flows
            self._windows.add(flows.metadata["time"].to_numpy())
            yield from self._score(flush=False)

    def flush(self) -> Iterator[Classified]:
        """Scores the waiting flows in a window that ends with them."""
        return self._score(flush=True)

    def _score(self, *, flush: bool) -> Iterator[Classified]:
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
