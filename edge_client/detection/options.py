"""What an operator may choose for a detector, besides how its files are read."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from shared_models.config.settings import Section
from shared_models.util.addresses import Address


class DetectOptions(Section):
    follow: bool = False
    """Keep reading the logs as they grow."""
    all: bool = False
    """An event for every flow, with no grouping."""
    group_seconds: Annotated[float, Field(ge=0, le=86_400)] = 60
    """The first period over which like alerts are summed up; 0 for an alert for each flow."""
    state: Path | None = None
    """The folder that keeps a follower's place. By default the node's, or else the user's."""
    metrics: Address | None = None
    """Where to serve Prometheus metrics."""
    threads: Annotated[int, Field(ge=1, le=512)] = 1
    """CPU threads for the network."""
