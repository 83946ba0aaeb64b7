"""A device with the current network on it. Edges simulated in one process share one."""

from functools import cached_property

import numpy as np
import torch

from shared_models.blueprint import Blueprint
from shared_models.federation.messages import Arrays, Request
from shared_models.networks.base import Network, NetworkFactory
from shared_models.networks.building import build_network, pretraining_rounds
from shared_models.networks.stepper import Stepper
from shared_models.networks.training import stepper_for
from shared_models.networks.weights import FlatWeights


class Mounted:
    def __init__(self, blueprint: Blueprint, network: Network) -> None:
        self.blueprint, self.network, self.weights = blueprint, network, FlatWeights(network)
        self.unchanged: Arrays = {}
        """The weights that the network has, unless it has trained since."""

    @cached_property
    def stepper(self) -> Stepper:
        return stepper_for(self.network, self.blueprint)


class Workbench:
    def __init__(self, device: torch.device, factory: NetworkFactory | None = None) -> None:
        self.device = device
        self._factory = factory
        self._mounted: Mounted | None = None

    def mount(self, request: Request, *, to_train: bool = False) -> Mounted:
        """The request's network, with the request's weights."""
        blueprint, mounted = request.blueprint, self._mounted
        if mounted is None or not (
            mounted.blueprint is blueprint or mounted.blueprint == blueprint
        ):
            network = build_network(blueprint, self._factory).to(self.device)
            mounted = self._mounted = Mounted(blueprint, network)
        given = {name: request.arrays[name] for name in ("parameters", "buffers")}
        if not all(np.array_equal(mounted.unchanged.get(n, [np.nan]), given[n]) for n in given):
            mounted.unchanged = {}
            mounted.weights.write(given)
        mounted.unchanged = {} if to_train else given
        mounted.network.pretraining = request.cloud_round <= pretraining_rounds(blueprint.settings)
        return mounted
