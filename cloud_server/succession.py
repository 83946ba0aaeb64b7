"""A model that follows another: it starts from that one, and has to validate no worse."""

from collections.abc import Callable

import numpy as np

from shared_models.blueprint import Blueprint
from shared_models.federation.messages import Arrays, Reply, Request
from shared_models.federation.phases import HISTOGRAM, VALIDATE, Phase
from shared_models.flows.classes import ClassList
from shared_models.flows.spelling import spelling_key
from shared_models.metrics import Scores
from shared_models.model_folder import Model
from shared_models.networks.base import NetworkFactory
from shared_models.networks.building import build_network
from shared_models.networks.output_layer import read_layer, write_layer
from shared_models.networks.weights import read_tensors, read_weights, write_tensors
from shared_models.settings import BUILT_IN_MODELS
from shared_models.verdicts import confusion_at

_MOST_GROWTH = 10
"""An encoder that came from a much smaller sample is worth replacing, weights and all."""
_SHAPING = {"model", "task", "features", "encoding", "stwga", "ogg"}
_OF_THE_JUDGING = (
    *("seed", "split", "validation_share", "deadline", "quorum"),
    *("aggregator", "aggregation", "compression", "compress"),
)
_NEVER = -1e3


def carried_on(
    last: Model, fresh: Blueprint, factory: NetworkFactory | None
) -> tuple[Blueprint, Arrays] | None:
    """The last model with any new classes added, or None if a run does better to start afresh."""
    old = last.blueprint
    if (
        len(old.classes) < 2  # its network was never trained
        or old.settings.model_dump(include=_SHAPING) != fresh.settings.model_dump(include=_SHAPING)
        or old.settings.window.spans_flows != fresh.settings.window.spans_flows
        or old.encoder.source_schema != fresh.encoder.source_schema
        or fresh.encoder.rows > _MOST_GROWTH * old.encoder.rows
    ):
        return None
    classes = fresh.classes.including(old.classes)
    blueprint = fresh.model_copy(update={"encoder": old.encoder, "classes": classes})
    weights = _with_classes(last, blueprint, factory, silenced=False)
    return None if weights is None else (blueprint, weights)


def validate_both(
    last: Model, new: Model, ask: Callable[[Phase, Request], Reply], factory: NetworkFactory | None
) -> tuple[Scores, Scores] | None:
    """Both on the new run's validation rows and classes; None if they cannot be compared."""
    if not _can_be_compared(last.blueprint, new.blueprint):
        return None
    classes = new.blueprint.classes.including(last.blueprint.classes)
    same_rows = {key: getattr(new.blueprint.settings, key) for key in _OF_THE_JUDGING}
    scores = []
    for model in (last, new):
        settings = model.blueprint.settings.model_copy(update=same_rows)
        blueprint = model.blueprint.model_copy(
            update={"settings": settings, "classes": classes, "most_rows": new.blueprint.most_rows}
        )
        if (weights := _with_classes(model, blueprint, factory, silenced=True)) is None:
            return None
        request = Request(blueprint, weights, settings.rounds, trip=1)
        if model.threshold is None:
            confusion = ask(VALIDATE, request).arrays["confusion"]
        else:
            histogram = ask(HISTOGRAM, request).arrays["histogram"]
            confusion = confusion_at(histogram, classes.benign, model.threshold)
        if not confusion.any():
            return None
        scores.append(Scores.of(confusion, classes.names, classes.benign))
    return scores[0], scores[1]


def _can_be_compared(old: Blueprint, new: Blueprint) -> bool:
    """The edges must still have the old model's features, and its code if that is a user's."""
    return (
        (old.classes.task, old.settings.features) == (new.classes.task, new.settings.features)
        and set(old.encoder.names) <= set(new.encoder.names)
        and old.settings.model in (*BUILT_IN_MODELS, new.settings.model)
    )


def _with_classes(
    model: Model, blueprint: Blueprint, factory: NetworkFactory | None, *, silenced: bool
) -> Arrays | None:
    """The model's weights for a longer class list. ``silenced`` classes are never predicted."""
    old, new = build_network(model.blueprint, factory), build_network(blueprint, factory)
    write_tensors(old, model.tensors)
    places = _places(model.blueprint.classes, blueprint.classes)
    if places == list(range(len(blueprint.classes))):
        return read_weights(old)
    old_layer, new_layer = old.output_layer(), new.output_layer()
    if old_layer is None or new_layer is None:
        return None
    kept = {
        name: model.tensors[name] if model.tensors[name].shape == initial.shape else initial
        for name, initial in read_tensors(new).items()
    }
    write_tensors(new, kept)
    known = read_layer(old_layer)
    matrix = np.tile(known.mean(axis=0), (len(blueprint.classes), 1))
    matrix[:, -1] += _NEVER * silenced
    matrix[places] = known
    write_layer(new_layer, matrix)
    return read_weights(new)


def _places(some: ClassList, among: ClassList) -> list[int]:
    keys = list(map(spelling_key, among.names))
    return [keys.index(spelling_key(name)) for name in some.names]
