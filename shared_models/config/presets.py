"""Presets: the defaults that depend on the chosen preset, model and strategy."""

from collections.abc import Mapping
from typing import Any

Values = Mapping[str, Any]

_PAPER: Values = {
    "rounds": 20,
    "local_epochs": 1,
    "aggregator": "mean",
    "refit": {"round_trips": 0},
    "alert": {"threshold": False, "novelty": False},
    "encoding": {"embedding_width": 4, "clip": 10_000},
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

_SINGLE_FLOWS: Values = {"window": {"mode": "single"}}
_BY_MODEL: Mapping[str, Values] = {
    **dict.fromkeys(
        ("ann", "cnn", "cnn-softmax", "alexnet", "s-ndae", "cwgan-cssae"), _SINGLE_FLOWS
    ),
    **{
        name: {"window": {"flows": 50, "stride": 25}} for name in ("lstm", "bilstm", "gru", "bigru")
    },
}

# Each baseline is preprocessed and trained as in the paper that uses it for comparison.
_STWGA_PAPER: Values = {"encoding": {"scaling": "min-max"}, **_SINGLE_FLOWS}
_OGG_PAPER: Values = {
    "encoding": {"scaling": "z-score"},
    "train": {"learning_rate": 1e-4, "imbalance": "smote"},
}
_PAPER_BY_MODEL: Mapping[str, Values] = {
    **dict.fromkeys(("stwga", "cnn-softmax", "cnn-lstm", "alexnet", "s-ndae"), _STWGA_PAPER),
    "cwgan-cssae": {**_STWGA_PAPER, "train": {"imbalance": "class-weights"}},
    **dict.fromkeys(
        ("ogg", "ann", "cnn", "lstm", "bilstm", "gru", "bigru", "gcn", "cnn-gru"), _OGG_PAPER
    ),
}

_BY_STRATEGY: Mapping[str, Values] = {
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
            both_are_mappings = isinstance(value, Mapping) and isinstance(below, Mapping)
            merged[key] = overlay(merged[key], value) if both_are_mappings else value
    return merged


def apply_presets(given: Values) -> dict[str, Any]:
    """Fill in the defaults that the given preset, model and strategy imply. Given values win."""
    preset, model = str(given.get("preset", "default")), str(given.get("model", "stwga"))
    return overlay(
        _BY_MODEL.get(model, {}),
        *([_PAPER, _PAPER_BY_MODEL.get(model, {})] if preset == "paper" else []),
        _BY_STRATEGY.get(str(given.get("strategy")), {}),
        given,
    )
