"""How well one column alone predicts the label: a look-up table, fitted on half of a sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_client.ingest.order import attack_flags
from shared_models.flows.table import UNLABELLED, Label, class_lookup

SAMPLE_ROWS = 20_000
SUSPECT_FROM = 0.9
"""Share of the majority guess's errors that a feature must remove to be a suspect."""
KNOWN_SUSPECT_FROM = 0.3
"""The same for addresses, identifiers and artefacts, which should predict nothing."""

_BINS = 128
_FEWEST_ERRORS = 5


class LookUpTest:
    """Predicts benign or attack; the class, where the rows are all one or the other."""

    def __init__(self, label: NDArray[np.int32], labels: Sequence[Label]) -> None:
        self._rows = np.random.default_rng(0).permutation(np.flatnonzero(label != UNLABELLED))
        known = label[self._rows]
        attacks = attack_flags(labels)[known]
        mixed = attacks.any() and not attacks.all()
        target = attacks.astype(np.int32) if mixed else class_lookup(labels)[known]
        self._fitted, self._scored = np.array_split(target, 2)
        self._sizes = np.bincount(self._fitted, minlength=int(target.max(initial=0)) + 1)
        self._errors = int(np.count_nonzero(self._scored != self._sizes.argmax()))

    def score(self, column: NDArray[Any], threshold: float) -> list[float] | None:
        """The column's accuracy and the majority's, if it removes that share of the errors."""
        if self._errors < _FEWEST_ERRORS:
            return None
        values, codes = np.unique(column[self._rows], return_inverse=True)
        errors = self._errors_of(codes)
        if len(values) > _BINS:  # Counters and clocks never repeat, but their ranges tell.
            ranks = np.cumsum(np.bincount(codes))[codes]
            errors = min(errors, self._errors_of(ranks * _BINS // len(codes)))
        if errors > (1 - threshold) * self._errors:
            return None
        return [1 - count / len(self._scored) for count in (errors, self._errors)]

    def _errors_of(self, codes: NDArray[np.int64]) -> int:
        fitted, scored = np.array_split(codes, 2)
        classes = len(self._sizes)
        votes = np.bincount(fitted * classes + self._fitted, minlength=(codes.max() + 1) * classes)
        # Less than one vote for the larger class settles ties and unseen values.
        guesses = (votes.reshape(-1, classes) + self._sizes / (len(fitted) + 1)).argmax(axis=1)
        return int(np.count_nonzero(guesses[scored] != self._scored))
