"""Finds a user's own network, from a class, a function or ``package.module:Name``."""

from __future__ import annotations

import pkgutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, cast

from shared_models.util.errors import InputError

if TYPE_CHECKING:
    from shared_models.networks.base import NetworkFactory


def name_of(factory: object) -> str:
    if hasattr(factory, "state_dict") and not isinstance(factory, type):
        raise InputError(
            "give the network's class, or a function of (features, classes), not an instance:"
            " its width is known only after the survey"
        )
    if not callable(factory):
        raise InputError(f"model must be a name, a class or a function, not {factory!r}")
    named = factory if hasattr(factory, "__qualname__") else type(factory)
    return f"{named.__module__}:{named.__qualname__}"


def import_factory(name: str) -> NetworkFactory | None:
    """None for a built-in model. Call it only with a name that the user gave, as it runs code."""
    if ":" not in name:
        return None
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        return cast("NetworkFactory", pkgutil.resolve_name(name))
    except Exception as error:
        raise InputError(f"cannot load the model {name}: {error}") from error
