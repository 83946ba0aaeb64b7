"""Named sets of settings, laid beneath whatever the user gives."""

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

# A baseline is prepared and trained as the paper that compares with it has it.
_OF_STWGA_PAPER: Values = {"encoding": {"scaling": "min-max"}, **_SINGLE_FLOWS}
_OF_OGG_PAPER: Values = {
    "encoding": {"scaling": "z-score"},
    "train": {"learning_rate": 1e-4, "imbalance": "smote"},
}
_PAPER_BY_MODEL: Mapping[str, Values] = {
    **dict.fromkeys(("stwga", "cnn-softmax", "cnn-lstm", "alexnet", "s-ndae"), _OF_STWGA_PAPER),
    "cwgan-cssae": {**_OF_STWGA_PAPER, "train": {"imbalance": "class-weights"}},
    **dict.fromkeys(("ogg", "ann", "cnn", "lstm", "bilstm", "gru", "bigru", "gcn"), _OF_OGG_PAPER),
    "cnn-gru": _OF_OGG_PAPER,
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


def apply_presets(given: Values) -> dict[str, Any]:
    preset, model = str(given.get("preset", "default")), str(given.get("model", "stwga"))
    return overlay(
        _BY_MODEL.get(model, {}),
        *([_PAPER, _PAPER_BY_MODEL.get(model, {})] if preset == "paper" else []),
        _STRATEGIES.get(str(given.get("strategy")), {}),
        given,
    )
