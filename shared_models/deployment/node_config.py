"""`node.yaml`, for each kind of node. Provisioning writes it."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from shared_models.config.read_options import ReadOptions
from shared_models.config.settings import Count, Duration, Positive, Section, Settings
from shared_models.util.addresses import Address

DEFAULT_DEADLINE = 600
DEFAULT_ALERTS_PER_DAY = 10
FOLLOW_NEEDS_THE_LINK = "`follow` needs a resident edge, and so the runtime `link`"
Runtime = Literal["link", "flower"]
Publishing = Literal["if-no-worse", "always"]
Hours = Annotated[float, Field(gt=0, le=1e5)]


class Parent(Section):
    name: str
    address: Address
    key: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]


class NodeConfig(Section):
    format_version: Literal[1] = 1
    metrics: Address | None


class ParentConfig(NodeConfig):
    listen: Address
    grace: Duration
    children: dict[str, str]
    """Each child's name and the id of its key. No other node may connect."""


class CloudConfig(ParentConfig):
    start_wait: Duration
    retrain_hours: Hours | None = None
    publish: Publishing = "if-no-worse"
    training: Settings

    @property
    def features(self) -> str:
        return self.training.features


class GatewayConfig(ParentConfig):
    parent: Parent
    features: Literal["native", "portable"]
    runtime: Runtime = "link"


class EdgeOptions(ReadOptions):
    """What an operator may choose for an edge, besides how its files are read."""

    data: tuple[str, ...] = ()
    """The files, folders or globs on the box to train on. `--data` replaces them."""
    follow: tuple[str, ...] = ()
    """Growing Zeek or Suricata logs, whose recent flows the edge keeps and trains on."""
    keep_megabytes: Annotated[float, Field(ge=0.01, le=1e6)] = 50
    """How many megabytes of each followed log the edge keeps."""
    alerts_per_day: Positive = DEFAULT_ALERTS_PER_DAY
    """The most false alarms that the edge's detector should raise in a day, after grouping."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to train. `auto` uses the box's GPU if it has one."""
    threads: Annotated[int, Field(ge=1, le=512)] = 1
    """The number of CPU threads for training. With 1, the weights match a simulation's."""
    model: str | None = None
    """Your own network, as `module:Name`. An edge never imports a name that its parent sends."""
    fewest_rows: Count = 10
    """The edge leaves a class or a category value out of every reply if it has fewer flows of it
    than this. No parent can lower it."""

    @field_validator("data", "follow", mode="before")
    @classmethod
    def _as_list(cls, paths: Any) -> Any:
        return [paths] if isinstance(paths, str) else paths

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions.model_validate(self.model_dump(include=set(ReadOptions.model_fields)))


class EdgeConfig(NodeConfig, EdgeOptions):
    parent: Parent
    runtime: Runtime = "link"

    @model_validator(mode="after")
    def _can_follow(self) -> Self:
        if self.follow and self.runtime == "flower":
            raise ValueError(FOLLOW_NEEDS_THE_LINK)
        return self
