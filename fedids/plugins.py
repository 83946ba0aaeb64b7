"""Finds a user's own network, from a class, a function or ``package.module:Name``."""

from __future__ import annotations

import pkgutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from shared_models.families.plugins import NO_PLUGINS, Plugins
from shared_models.util.errors import InputError

if TYPE_CHECKING:
    from shared_models.networks.base import NetworkFactory


def name_of(factory: object) -> str:
    """The value of the setting `model` for a network's class or function."""
    if hasattr(factory, "state_dict") and not isinstance(factory, type):
        raise InputError(
            "give the network's class, or a function of (features, classes), not an instance:"
            " its width is known only after the survey"
        )
    if not callable(factory):
        raise InputError(f"model must be a name, a class or a function, not {factory!r}")
    named = factory if hasattr(factory, "__qualname__") else type(factory)
    return f"{named.__module__}:{named.__qualname__}"


def load_plugins(model: str | NetworkFactory | None) -> Plugins:
    """Call it only with what the user gave, since importing ``package.module:Name`` runs code."""
    if not isinstance(model, str):
        return Plugins(network=model)
    if ":" not in model:
        return NO_PLUGINS
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        return Plugins(network=pkgutil.resolve_name(model))
    except Exception as error:
        raise InputError(f"cannot load the model {model}: {error}") from error
