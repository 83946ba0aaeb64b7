"""`node.yaml`, for each kind of node. Provisioning writes it."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, field_validator

from shared_models.flows.options import ReadOptions
from shared_models.settings import Count, Section, Settings

USUAL_DEADLINE = 600
_ADDRESS = re.compile(r"([A-Za-z0-9][A-Za-z0-9._-]*|\[[0-9A-Fa-f:.]+\]):(\d{1,5})")


def split_address(address: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(address)
    if not match or not 0 < int(match[2]) < 1 << 16:
        raise ValueError(f"{address!r} is not host:port, such as 192.0.2.1:7443")
    return match[1].strip("[]"), int(match[2])


def _checked_address(address: str) -> str:
    split_address(address)
    return address


Address = Annotated[str, AfterValidator(_checked_address)]
Runtime = Literal["link", "flower"]
Seconds = Annotated[float, Field(ge=0, le=1e7)]


class Parent(Section):
    name: str
    address: Address
    key: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]


class NodeConfig(Section):
    format_version: Literal[1] = 1
    metrics: Address | None


class ParentConfig(NodeConfig):
    listen: Address
    grace: Seconds
    children: dict[str, str]
    """The id of each one's key. Nobody else is let in."""


class CloudConfig(ParentConfig):
    start_wait: Seconds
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
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes the box's GPU if it has one."""
    threads: Annotated[int, Field(ge=1, le=512)] = 1
    """CPU threads for training. One gives the simulation's weights, and leaves cores free."""
    model: str | None = None
    """`package.module:Name` of your own network. A parent can never name code."""
    fewest_rows: Count = 10
    """With fewer training rows the edge sends no statistics, whatever its parent asks."""

    @field_validator("data", mode="before")
    @classmethod
    def _as_list(cls, paths: Any) -> Any:
        return [paths] if isinstance(paths, str) else paths

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions.model_validate(self.model_dump(include=set(ReadOptions.model_fields)))


class EdgeConfig(NodeConfig, EdgeOptions):
    parent: Parent
    runtime: Runtime = "link"
