"""Carries a trained network over to a run that may have more classes."""

from collections.abc import Callable

import numpy as np

from shared_models.flows.classes import ClassList
from shared_models.flows.spelling import spelling_key
from shared_models.model.spec import ModelSpec
from shared_models.networks.base import Network
from shared_models.networks.output_layer import read_layer, write_layer
from shared_models.networks.weights import read_tensors, write_tensors

_ARCHITECTURE = {"stwga", "ogg"}
"""The sections of the settings that shape a network."""


def has_same_architecture(old: ModelSpec, new: ModelSpec) -> bool:
    return all(getattr(old.settings, key) == getattr(new.settings, key) for key in _ARCHITECTURE)


def add_classes(
    old: Network, old_classes: ClassList, classes: ClassList, build: Callable[[], Network]
) -> Network | None:
    """A network for ``classes``, in which each new class starts as the mean of the old ones.

    ``build`` makes an untrained one. None if the network has no output layer to extend.
    """
    keys = list(map(spelling_key, classes.names))
    indices = [keys.index(spelling_key(name)) for name in old_classes.names]
    if indices == list(range(len(classes))):
        return old
    new, trained = build(), read_tensors(old)
    old_layer, new_layer = old.output_layer(), new.output_layer()
    if old_layer is None or new_layer is None:
        return None
    tensors = {
        name: trained[name] if trained[name].shape == initial.shape else initial
        for name, initial in read_tensors(new).items()
    }
    write_tensors(new, tensors)
    known = read_layer(old_layer)
    matrix = np.tile(known.mean(axis=0), (len(classes), 1))
    matrix[indices] = known
    write_layer(new_layer, matrix)
    return new
