"""A simulated run's one typed config: the federation's settings, the data and how it is dealt."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from shared_models.config.files import differences, validate_config
from shared_models.config.presets import overlay
from shared_models.config.read_options import ReadOptions
from shared_models.config.settings import (
    Count,
    Duration,
    OpenShare,
    Positive,
    Section,
    Settings,
    Share,
)
from shared_models.util.addresses import Address

Partition = Literal[
    "auto", "iid", "dirichlet", "quantity", "classes", "time", "device", "column", "file"
]
Attack = Literal["label-flip", "sign-flip", "scale", "noise", "forge"]
_PRESET_KEYS = ("preset", "model", "strategy")


def count_of(share: float, edges: int) -> int:
    """At least one, unless the share is 0."""
    return max(round(share * edges), share > 0)


def absolute_paths(paths: Any) -> Any:
    """What is no path or list of paths is left for the config to refuse."""
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    if isinstance(paths, list | tuple) and all(isinstance(p, str | os.PathLike) for p in paths):
        return [str(Path(path).expanduser().absolute()) for path in paths]
    return () if paths is None else paths


class Link(Section):
    mbps: Positive | None = None
    """Megabits a second on each such node's link to its parent; null for no limit."""
    down_mbps: Positive | None = None
    """From the parent, if not `mbps`."""
    latency_ms: Duration = 0
    """One way."""


class NetworkConfig(Section):
    edge: Link = Link()
    gateway: Link = Link()
    edge_speeds: tuple[Positive, ...] = (1,)
    """Against one core of this machine. The edges take them in turn."""
    drop_share: OpenShare = 0
    """Share of the edges that is missing from each round, drawn anew."""
    delay_share: Share = 0
    """Chance that an edge's reply is delayed."""
    delay_seconds: Duration = 60
    """Mean of those delays, which are exponential."""

    @field_validator("edge_speeds", mode="before")
    @classmethod
    def _as_list(cls, speeds: Any) -> Any:
        if speeds in ([], ()):
            raise ValueError("give at least one speed")
        return [speeds] if isinstance(speeds, int | float) else speeds

    @property
    def is_given(self) -> bool:
        return self != NetworkConfig()


class SimulationConfig(Settings, ReadOptions):
    format_version: Literal[1] = 1
    """Of the run folder."""
    data: Annotated[tuple[str, ...], Field(min_length=1)]
    """Files, folders or globs to train on."""
    test: tuple[str, ...] = ()
    """Files to test on, as they are. Without any, test rows are held out of `data`."""
    out: Path
    """The run folder."""
    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """Share of `data` that is held out when there is no `test`."""
    edges: Annotated[int, Field(ge=1, le=100_000)] | Literal["auto"] = "auto"
    """`auto` is 12, fewer for little data, or one for each file with `partition: file`."""
    gateways: Annotated[int, Field(ge=0)] | Literal["auto"] = "auto"
    """`auto` is 3. With 0, the edges talk to the cloud."""
    partition: Partition = "auto"
    """How rows are dealt to edges. `auto` is `time` for capture order, else `dirichlet`."""
    alpha: Annotated[Positive, Field(le=1e6)] = 0.5
    """Concentration of `dirichlet` and `quantity`; smaller is more skewed."""
    classes_per_edge: Count = 2
    """For `partition: classes`."""
    partition_column: str | None = None
    """For `partition: column`."""
    hostile_edges: Annotated[int, Field(ge=0)] = 0
    """How many edges make the `attack`."""
    hostile_share: OpenShare = 0
    """The same, as a share of the edges."""
    hostile_placement: Literal["spread", "together", "largest"] = "spread"
    """`spread` takes the gateways in turn, `together` fills one first, `largest` goes by rows."""
    attack: Attack = "label-flip"
    """What they do."""
    attack_strength: Annotated[float, Field(gt=0, le=1e6)] | None = None
    """The attack's factor. The default is 1 for `sign-flip`, 10,000 for `forge`, and else 100."""
    network: NetworkConfig = NetworkConfig()
    engine: Literal["local", "deployed", "ray"] = "local"
    """Where the edges run: in workers here, as provisioned nodes here, or on a Ray cluster."""
    ray_address: Address | None = None
    """The head of that cluster. The default is `$RAY_ADDRESS`."""
    workers: Annotated[int, Field(ge=1, le=512)] | Literal["auto"] = "auto"
    """Processes that train edges. `auto` is one for each core. It never changes the result."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes CUDA where there is one."""
    tensorboard: bool = False
    """Also log each round to `tensorboard/` in the run folder. Needs the extra of that name."""

    @field_validator("data", "test", "alerts", mode="before")
    @classmethod
    def _as_absolute_paths(cls, paths: Any) -> Any:
        return absolute_paths(paths)

    @field_validator("out", "description", "rules")
    @classmethod
    def _as_absolute_path(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().absolute()

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.edges != "auto" and self.gateways != "auto" and self.gateways > self.edges:
            raise ValueError(f"{self.gateways} gateways need as many edges, not {self.edges}")
        if self.gateways == 0 and self.gateway_rounds > 1:
            raise ValueError("gateway_rounds needs at least one gateway")
        if self.gateways == 0 and self.engine == "deployed":
            raise ValueError("a deployment needs at least one gateway")
        if self.engine == "deployed" and self.network.is_given:
            raise ValueError("`network` is simulated, and the deployed engine has real links")
        if self.hostile_edges and self.hostile_share:
            raise ValueError("give --hostile-edges or hostile_share, not both")
        if (self.partition == "column") != (self.partition_column is not None):
            raise ValueError("--partition column and --set partition_column=NAME go together")
        return self

    @property
    def is_attacked(self) -> bool:
        return bool(self.hostile_edges or self.hostile_share)

    @property
    def hardships(self) -> list[str]:
        """What the edges are put through, in words."""
        hostile = self.hostile_edges or (self.hostile_share and f"{self.hostile_share:.0%}")
        found = {
            f"the attack {self.attack} by {hostile} of the edges": hostile,
            "compression": any(tier.compresses for tier in self.tiers),
            "dropouts": self.network.drop_share,
            "a deadline": self.deadline and self.network.is_given,
        }
        return [words for words, holds in found.items() if holds]

    @property
    def own_device(self) -> str:
        """For this process. A Ray cluster's GPUs may all be on other machines."""
        return "auto" if (self.engine, self.device) == ("ray", "cuda") else self.device

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions.model_validate(self.model_dump(include=set(ReadOptions.model_fields)))


def merge_config(from_file: Mapping[str, Any], given: Mapping[str, Any]) -> SimulationConfig:
    """Given values win over the file's.

    A run's `config.yaml` spells out its preset. So that another preset can still be given, the
    values that merely repeat the file's own preset then give way.
    """
    if any(key in given for key in _PRESET_KEYS):
        chosen = {key: from_file[key] for key in _PRESET_KEYS if key in from_file}
        from_file = (
            differences(from_file, validate_config(Settings, chosen).model_dump(mode="json"))
            | chosen
        )
    return validate_config(SimulationConfig, overlay(from_file, given))
