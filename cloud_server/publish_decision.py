"""The outcome of a deployed cloud's run, which is stored in the run's `verdict.json`."""

import hashlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from pydantic import Field

from shared_models.config.settings import Section
from shared_models.model.metrics import Scores
from shared_models.util.atomic import write_atomically
from shared_models.util.versioned_json import parse_stored

DECISION_FILE = "verdict.json"
Holdings = Mapping[str, Mapping[str, int]]
"""For each edge, the number of its training rows in each class."""


class KnownAttack(Section):
    """What the model in use achieves on one attack, and where that attack's flows are."""

    recall: float
    """The share of its flows that raised an alarm when the model was published."""
    slipped: float = 0
    """The total recall that successive models have lost since the best one."""
    holders: dict[str, int] = {}
    """The number of its training rows on each edge."""


class PublishDecision(Section):
    """Whether a run's model was published, and on what evidence."""

    format_version: int = 2
    published: bool
    failed: bool = False
    """The run ended without a model that could be checked."""
    finished: float = Field(default_factory=time.time)
    """When the run ended, in seconds since 1970."""
    reasons: tuple[str, ...] = ()
    """Why nothing was published, with the remedy."""
    warnings: tuple[str, ...] = ()
    current: Scores | None = None
    """The scores of the model that was in use, on the same rows as the ``candidate``."""
    candidate: Scores | None = None
    attacks: dict[str, KnownAttack] | None = None
    """The attacks of the model that is in use after this run, or None if they are not known."""
    lacked: str | None = None
    """The `holdings_fingerprint` of the edges' data, if more flows or edges could help."""

    @classmethod
    def load(cls, run: Path) -> Self | None:
        path = run / DECISION_FILE
        return parse_stored(cls, path.read_bytes(), path) if path.exists() else None

    def replace(self, **fields: object) -> Self:
        """Return a copy with these fields changed, in the current format version."""
        return self.model_validate(self.model_dump(exclude={"format_version"}) | fields)

    def save(self, run: Path) -> None:
        write_atomically(run / DECISION_FILE, self.model_dump_json(indent=1))

    def status_text(self, run: Path) -> str | None:
        """Return the line that `fedids status` shows, or None if there is nothing to report."""
        if self.failed:
            outcome = f"run {run.name} failed"
        elif self.published:
            outcome = f"the model of run {run.name} is published"
        else:
            outcome = f"the model of run {run.name} is held back"
        # Format 1 had one reason for holding back, and did not store it.
        reasons = self.reasons or (() if self.published else ("it validates worse",))
        details = "; ".join((*reasons, *self.warnings))
        return f"{outcome}: {details}" if details else None


def holdings_fingerprint(holdings: Holdings) -> str:
    """Return a hash that changes when an edge or a class comes or goes, or its rows double."""
    sizes = [(e, name, n.bit_length()) for e, held in holdings.items() for name, n in held.items()]
    return hashlib.sha256(repr(sorted(sizes)).encode()).hexdigest()[:16]
