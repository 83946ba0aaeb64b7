"""Builds the network that a spec describes."""

import math

import torch
from torch import nn

from shared_models.config.settings import BUILT_IN_MODELS, Settings
from shared_models.model.spec import ModelSpec
from shared_models.networks.base import Network, NetworkFactory, UserNetwork
from shared_models.networks.baselines import build_baseline
from shared_models.networks.inputs import FlowInput
from shared_models.networks.ogg import Ogg
from shared_models.networks.stwga import Stwga
from shared_models.util.errors import InputError
from shared_models.util.seeds import derive_seed


def build_network(spec: ModelSpec, factory: NetworkFactory | None = None) -> Network:
    """Build the network with its initial weights, which depend only on the seed.

    A spec may come from another machine, so a model's name is never imported: whoever runs
    this node supplies the ``factory`` of a network that is not built in.
    """
    settings = spec.settings
    classes = len(spec.classes)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(settings.seed, "initial weights"))
        inputs = FlowInput(spec.encoder, settings.encoding)
        if settings.model == "stwga":
            return Stwga(inputs, classes, settings.stwga, across_flows=settings.window.spans_flows)
        if settings.model == "ogg":
            return Ogg(inputs, classes, settings.ogg, pretrained=pretraining_rounds(settings) > 0)
        if settings.model in BUILT_IN_MODELS:
            return build_baseline(inputs, classes, settings)
        if factory is None:
            raise InputError(
                f"this model is your own network: name it with --model {settings.model}"
            )
        return _build_user_network(spec, inputs, factory)


def pretraining_rounds(settings: Settings) -> int:
    """How many of the first cloud rounds train OGG's feature transform alone."""
    if settings.model != "ogg" or not settings.ogg.transform:
        return 0
    return min(math.ceil(settings.ogg.pretrain_share * settings.rounds), settings.rounds - 1)


def _build_user_network(spec: ModelSpec, inputs: FlowInput, factory: NetworkFactory) -> Network:
    """Build the module and run it once, so that a mistake shows here and not on every edge."""
    name, classes = spec.settings.model, len(spec.classes)
    try:
        module = factory(inputs.width, classes)
        if not isinstance(module, nn.Module):
            raise TypeError(f"it returned a {type(module).__name__}, not a torch.nn.Module")
        network = UserNetwork(inputs, module).eval()
        with torch.no_grad():
            shape = tuple(network.classify(torch.zeros(2, 3, inputs.width)).shape)
    except Exception as error:
        raise InputError(f"{name}({inputs.width}, {classes}) does not work: {error}") from error
    if shape != (2, 3, classes):
        raise InputError(f"{name} must give {classes} logits for each flow, but gave {shape[2:]}")
    return network
