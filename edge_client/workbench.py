"""A device with the current network on it. Edges simulated in one process share one."""

from functools import cached_property

import numpy as np
import torch

from shared_models.federation.messages import Arrays, Request
from shared_models.model.spec import ModelSpec
from shared_models.networks.base import Network, NetworkFactory
from shared_models.networks.building import build_network, pretraining_rounds
from shared_models.networks.train_step import TrainStep
from shared_models.networks.training import train_step_for
from shared_models.networks.weights import FlatWeights


class Mounted:
    def __init__(self, spec: ModelSpec, network: Network) -> None:
        self.spec, self.network, self.weights = spec, network, FlatWeights(network)
        self.unchanged: Arrays = {}
        """The weights that the network has, unless it has trained since."""

    @cached_property
    def train_step(self) -> TrainStep:
        return train_step_for(self.network, self.spec)


class Workbench:
    def __init__(self, device: torch.device, factory: NetworkFactory | None = None) -> None:
        self.device = device
        self._factory = factory
        self._mounted: Mounted | None = None

    def mount(self, request: Request, *, to_train: bool = False) -> Mounted:
        """The request's network, with the request's weights."""
        spec, mounted = request.spec, self._mounted
        if mounted is None or not (mounted.spec is spec or mounted.spec == spec):
            network = build_network(spec, self._factory).to(self.device)
            mounted = self._mounted = Mounted(spec, network)
        given = {name: request.arrays[name] for name in ("parameters", "buffers")}
        if not all(np.array_equal(mounted.unchanged.get(n, [np.nan]), given[n]) for n in given):
            mounted.unchanged = {}
            mounted.weights.write(given)
        mounted.unchanged = {} if to_train else given
        mounted.network.pretraining = request.cloud_round <= pretraining_rounds(spec.settings)
        return mounted
