"""Notices when recent flows no longer look like the training flows of their predicted classes."""

import logging
import time

import numpy as np

from edge_client.detection.batches import ScoredBatch
from edge_client.detection.loaded_model import LoadedModel
from shared_models.model.profile import COUNTS, cells_of, count_cells

_MEMORY_FLOWS = 5000
_FEWEST_FLOWS = 200
_FLOWS_SAMPLED = 1000
_LEEWAY = 10
"""One site, or one hour, may have this many times the federation's share of any value."""
_WARN_FROM = 0.25
_REMIND_SECONDS = 3600

_log = logging.getLogger(__name__)


class DriftMonitor:
    def __init__(self, model: LoadedModel, source: str) -> None:
        self.level = 0.0
        """In the worst feature, the share of recent flows that training cannot account for."""
        self._spec, self._source = model.spec, source
        self._trained = model.trained.profile.get(COUNTS)
        if self._trained is not None:
            self._recent = np.zeros(self._trained.shape)
        self._said = -np.inf

    @property
    def is_high(self) -> bool:
        return self.level >= _WARN_FROM

    def add(self, scored: ScoredBatch) -> None:
        if self._trained is None:
            return
        count = len(scored.flows)
        step = count // _FLOWS_SAMPLED + 1
        cells = cells_of(self._spec, scored.flows.encoded.take(slice(None, None, step)))
        self._recent *= np.exp(-count / _MEMORY_FLOWS)
        self._recent += step * count_cells(
            cells, scored.predictions.predicted[::step], self._trained.shape
        )
        given, trained = self._recent[:, 0].sum(axis=1), self._trained[:, 0].sum(axis=1)
        known = trained > 0  # too rare a class has no counts
        if given[known].sum() < _FEWEST_FLOWS:
            return
        expected = np.tensordot(given[known] / trained[known], self._trained[known], 1)
        excess = np.maximum(self._recent[known].sum(axis=0) - _LEEWAY * expected, 0).sum(axis=1)
        levels = excess / given[known].sum()
        self.level = float(levels.max())
        if self.is_high and time.monotonic() - self._said > _REMIND_SECONDS:
            self._said = time.monotonic()
            names = self._spec.encoder.names
            worst = [names[at] for at in np.argsort(-levels)[:3] if levels[at] >= _WARN_FROM]
            _log.warning(
                "drift: %.0f%% of the recent flows in %s are unlike the training data, most of all"
                " in %s; its scores may mean little until a model is trained on such traffic",
                100 * self.level,
                self._source,
                ", ".join(worst),
            )
