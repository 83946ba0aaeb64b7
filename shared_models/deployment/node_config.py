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
    """The id of each one's key. Nobody else is let in."""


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
    """Files, folders or globs on the box. `--data` replaces them."""
    follow: tuple[str, ...] = ()
    """Growing Zeek or Suricata logs, whose recent flows it keeps and trains on."""
    keep_megabytes: Annotated[float, Field(ge=0.01, le=1e6)] = 50
    """How much of each followed log it keeps. Zeek writes about 7,000 flows to a megabyte."""
    alerts_per_day: Positive = DEFAULT_ALERTS_PER_DAY
    """The false alarms that its detector may raise, after grouping."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes the box's GPU if it has one."""
    threads: Annotated[int, Field(ge=1, le=512)] = 1
    """CPU threads for training. One gives the simulation's weights, and leaves cores free."""
    model: str | None = None
    """`package.module:Name` of your own network. A parent can never name code."""
    fewest_rows: Count = 10
    """A class or a category value with fewer flows is in no reply, whatever the parent asks."""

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
