"""The code that a user adds to a run. This module loads at once, before any library is needed."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from shared_models.federation.family import ModelFamily
    from shared_models.federation.phase import Phase
    from shared_models.networks.base import NetworkFactory


class Hardware(NamedTuple):
    """What a node may compute on."""

    device: str = "cpu"
    """`auto`, `cpu` or `cuda`."""
    threads: int | None = None
    """None leaves the process's setting as it is."""
    worker: int | None = None
    """The number of a simulation's worker. Workers take the GPUs in turn."""


@dataclass(frozen=True)
class FamilyEntry:
    """What a node knows of a family before it loads one. A gateway never needs more."""

    models: Collection[str]
    """The values of the setting `model` that belong to the family."""
    phases: Collection[Phase]
    """The phases that it uses beside the common ones."""
    load: Callable[[Plugins, Hardware], ModelFamily]


@dataclass(frozen=True)
class Plugins:
    """Built where a command starts, from what its user named. A message can never add to it."""

    network: NetworkFactory | None = None
    """The user's own network, for a `model` that is not built in."""
    families: tuple[FamilyEntry, ...] = ()
    """Families beside the built-in ones."""


NO_PLUGINS = Plugins()
