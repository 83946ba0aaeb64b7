"""A run that starts from the last one's model."""

import numpy as np

from shared_models.federation.messages import Arrays
from shared_models.flows.classes import ClassList
from shared_models.flows.spelling import spelling_key
from shared_models.model.folder import Model
from shared_models.model.spec import ModelSpec
from shared_models.networks.base import NetworkFactory
from shared_models.networks.building import build_network
from shared_models.networks.output_layer import read_layer, write_layer
from shared_models.networks.weights import read_tensors, read_weights, write_tensors

_MOST_GROWTH = 10
"""An encoder that came from a much smaller sample is worth replacing, weights and all."""
_SHAPING = {"model", "task", "features", "encoding", "stwga", "ogg"}


def carried_on(
    last: Model, fresh: ModelSpec, factory: NetworkFactory | None
) -> tuple[ModelSpec, Arrays] | None:
    """The last model with any new classes added, or None if a run does better to start afresh."""
    old = last.spec
    if (
        len(old.classes) < 2  # its network was never trained
        or old.settings.model_dump(include=_SHAPING) != fresh.settings.model_dump(include=_SHAPING)
        or old.settings.window.spans_flows != fresh.settings.window.spans_flows
        or old.encoder.source_schema != fresh.encoder.source_schema
        or fresh.encoder.rows > _MOST_GROWTH * old.encoder.rows
    ):
        return None
    classes = fresh.classes.with_classes_of(old.classes)
    spec = fresh.model_copy(update={"encoder": old.encoder, "classes": classes})
    weights = _with_classes(last, spec, factory)
    return None if weights is None else (spec, weights)


def weights_of(model: Model, factory: NetworkFactory | None) -> Arrays | None:
    """None if they do not fit: a later release may have had a setting that shapes the network."""
    network = build_network(model.spec, factory)
    try:
        write_tensors(network, model.tensors)
    except RuntimeError:
        return None
    return read_weights(network)


def _with_classes(model: Model, spec: ModelSpec, factory: NetworkFactory | None) -> Arrays | None:
    """The model's weights for a longer class list."""
    weights, places = (
        weights_of(model, factory),
        _places(model.spec.classes, spec.classes),
    )
    if weights is None or places == list(range(len(spec.classes))):
        return weights
    old, new = build_network(model.spec, factory), build_network(spec, factory)
    write_tensors(old, model.tensors)
    old_layer, new_layer = old.output_layer(), new.output_layer()
    if old_layer is None or new_layer is None:
        return None
    kept = {
        name: model.tensors[name] if model.tensors[name].shape == initial.shape else initial
        for name, initial in read_tensors(new).items()
    }
    write_tensors(new, kept)
    known = read_layer(old_layer)
    matrix = np.tile(known.mean(axis=0), (len(spec.classes), 1))
    matrix[places] = known
    write_layer(new_layer, matrix)
    return read_weights(new)


def _places(some: ClassList, among: ClassList) -> list[int]:
    keys = list(map(spelling_key, among.names))
    return [keys.index(spelling_key(name)) for name in some.names]
