"""Named sets of settings, laid beneath whatever the user gives."""

from collections.abc import Mapping
from typing import Any

Values = Mapping[str, Any]

_PAPER: Values = {
    "rounds": 20,
    "local_epochs": 1,
    "encoding": {"bins": 0, "embedding_width": 4, "clip": 10_000},
    "train": {
        "learning_rate": 1e-3,
        "schedule": "constant",
        "weight_decay": 0,
        "imbalance": "none",
    },
    "stwga": {
        "projection": None,
        "channels": (32, 64),
        "heads": 4,
        "lstm_units": 64,
        "residual": False,
    },
    "ogg": {"pretrain_share": 0.25, "residual": False},
}

_BY_PRESET_AND_MODEL: Mapping[tuple[str, str], Values] = {
    ("paper", "stwga"): {"encoding": {"scaling": "min-max"}, "window": {"mode": "single"}},
    ("paper", "ogg"): {
        "encoding": {"scaling": "z-score"},
        "train": {"learning_rate": 1e-4, "imbalance": "smote"},
    },
}

_STRATEGIES: Mapping[str, Values] = {
    "fedprox": {"train": {"proximal_mu": 0.01}},
    "fedavgm": {"server": {"momentum": 0.5}},
    "fedadam": {"server": {"optimiser": "adam", "learning_rate": 0.02, "momentum": 0.9}},
}


def overlay(*layers: Values) -> dict[str, Any]:
    """Merge nested mappings; later layers win."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            below = merged.get(key)
            both_nest = isinstance(value, Mapping) and isinstance(below, Mapping)
            merged[key] = overlay(merged[key], value) if both_nest else value
    return merged


def with_presets(given: Values) -> dict[str, Any]:
    preset, model = str(given.get("preset", "default")), str(given.get("model", "stwga"))
    return overlay(
        _PAPER if preset == "paper" else {},
        _BY_PRESET_AND_MODEL.get((preset, model), {}),
        _STRATEGIES.get(str(given.get("strategy")), {}),
        given,
    )
