"""How a deployed cloud's run ended, as its `verdict.json` keeps it."""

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
"""For each edge, its training rows in each class."""


class KnownAttack(Section):
    recall: float
    """The share of its flows that were alarms, when the model was published."""
    slipped: float = 0
    """The recall that model after model has given up since the best one."""
    holders: dict[str, int] = {}
    """Its training rows on each edge."""


class PublishDecision(Section):
    format_version: int = 2
    published: bool
    failed: bool = False
    """The run ended without a model that could be judged."""
    finished: float = Field(default_factory=time.time)
    """In seconds since 1970."""
    reasons: tuple[str, ...] = ()
    """Why nothing was published, with the remedy."""
    warnings: tuple[str, ...] = ()
    current: Scores | None = None
    """The model that was in use, on the same rows as the ``candidate``."""
    candidate: Scores | None = None
    attacks: dict[str, KnownAttack] | None = None
    """Those of the model that is in use after this run. None if they are not known."""
    lacked: str | None = None
    """If other flows or edges could help: the `holdings_fingerprint` of what the edges had."""

    @classmethod
    def load(cls, run: Path) -> Self | None:
        path = run / DECISION_FILE
        return parse_stored(cls, path.read_bytes(), path) if path.exists() else None

    def replace(self, **fields: object) -> Self:
        """In today's format, whichever this one was read from."""
        return self.model_validate(self.model_dump(exclude={"format_version"}) | fields)

    def save(self, run: Path) -> None:
        write_atomically(run / DECISION_FILE, self.model_dump_json(indent=1))

    def status_text(self, run: Path) -> str | None:
        """For the status."""
        if self.failed:
            said = f"run {run.name} failed"
        elif self.published:
            said = f"the model of run {run.name} is published"
        else:
            said = f"the model of run {run.name} is held back"
        # Format 1 had one reason for holding back, and did not store it.
        reasons = self.reasons or (() if self.published else ("it validates worse",))
        details = "; ".join((*reasons, *self.warnings))
        return f"{said}: {details}" if details else None


def holdings_fingerprint(holdings: Holdings) -> str:
    """Changes when an edge or a class comes or goes, or its rows double."""
    sizes = [(e, name, n.bit_length()) for e, held in holdings.items() for name, n in held.items()]
    return hashlib.sha256(repr(sorted(sizes)).encode()).hexdigest()[:16]
