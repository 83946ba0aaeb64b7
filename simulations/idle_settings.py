"""Refuses settings that would change nothing, since their run would seem to have withstood them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from shared_models.config.settings import GATEWAY_SETTINGS
from shared_models.util.errors import InputError
from simulations.config import SimulationConfig


def _has_top_k(config: SimulationConfig) -> bool:
    return any("top-k" in (tier.up, tier.down) for tier in config.tiers)


_OF_GATEWAYS = (*GATEWAY_SETTINGS, "network.gateway")
_NEEDS: Mapping[str, tuple[str, Callable[[SimulationConfig], bool]]] = {
    **dict.fromkeys(
        ("attack", "attack_strength", "hostile_placement"),
        ("--hostile-edges", lambda config: config.is_attacked),
    ),
    **dict.fromkeys(_OF_GATEWAYS, ("gateways", lambda config: config.gateways != 0)),
    "compress.top_share": ("--compression top-k", _has_top_k),
    "network.delay_seconds": ("network.delay_share", lambda c: c.network.delay_share > 0),
}


def refuse_idle_settings(given: Mapping[str, Any], configs: Sequence[SimulationConfig]) -> None:
    """Of those ``given`` beside any config file, which may be a run's own and list every key."""
    for key, (needed, has_effect) in _NEEDS.items():
        section, _, name = key.rpartition(".")
        values = given.get(section) if section else given
        is_given = isinstance(values, Mapping) and values.get(name) is not None
        if is_given and not any(map(has_effect, configs)):
            raise InputError(f"{key} does nothing without {needed}")
