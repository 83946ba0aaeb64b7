"""The detector's options, apart from those that say how files are read."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from edge_client.baseline.periods import FIRST_PERIOD, LONGEST_PERIOD
from shared_models.config.settings import Section
from shared_models.util.addresses import Address


class DetectOptions(Section):
    follow: bool = False
    """Keep reading the logs as they grow."""
    all: bool = False
    """Write an event for every flow, alert or not, with no grouping."""
    group_seconds: Annotated[float, Field(ge=0, le=LONGEST_PERIOD)] = FIRST_PERIOD
    """Similar alerts are first summed up after this many seconds. 0 turns grouping off."""
    state: Path | None = None
    """The folder in which `follow` saves its position in each log. The default is the node's
    `state/`, or else a folder under `~/.local/state/fedids`."""
    metrics: Address | None = None
    """The `host:port` at which to serve Prometheus metrics."""
    threads: Annotated[int, Field(ge=1, le=512)] = 1
    """The number of CPU threads that run the network."""
