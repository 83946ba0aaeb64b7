"""The base class of all networks, and the wrapper for a user's own."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from shared_models.networks.inputs import FlowInput

NetworkFactory = Callable[[int, int], nn.Module]
"""Builds a user's network from the width of an encoded flow and the number of classes."""


class Network(nn.Module):
    """Maps windows of encoded flows to logits: windows by flows by classes."""

    output: nn.Linear
    has_fast_paths = False
    """Whether its training step can run in bfloat16 and be replayed as a CUDA graph."""

    def __init__(self, inputs: FlowInput) -> None:
        super().__init__()
        self.inputs = inputs
        self.pretraining = False
        """True in the rounds that train only a first part of the network."""

    def forward(self, numeric: Tensor, codes: Tensor) -> Tensor:
        return self.classify(self.flow_features(self.inputs(numeric, codes)))

    def forward_windows(self, numeric: Tensor, codes: Tensor, positions: Tensor) -> Tensor:
        """Like `forward`, but each flow is given once, and ``positions`` index each window's."""
        return self.classify(self.flow_features(self.inputs(numeric, codes)[None])[0][positions])

    def flow_features(self, flows: Tensor) -> Tensor:
        """Run the layers that see one flow at a time. Overlapping windows share the result."""
        return flows

    def classify(self, windows: Tensor) -> Tensor:
        """Map windows of `flow_features` to logits."""
        raise NotImplementedError

    def output_layer(self) -> nn.Linear | None:
        """The linear layer that gives the logits, if one does."""
        return self.output

    def auxiliary_loss(self, targets: Tensor) -> Tensor | None:
        """A further term of the loss, for the batch that was last classified."""
        return None


class UserNetwork(Network):
    """A user's module. It sees single flows, unless its ``takes_windows`` is true."""

    def __init__(self, inputs: FlowInput, module: nn.Module) -> None:
        super().__init__(inputs)
        self.module = module

    def classify(self, windows: Tensor) -> Tensor:
        takes_windows = getattr(self.module, "takes_windows", False)
        logits: Tensor = self.module(windows if takes_windows else windows.flatten(0, 1))
        return logits if takes_windows else logits.reshape(*windows.shape[:2], *logits.shape[1:])

    def output_layer(self) -> nn.Linear | None:
        """The module's last linear layer, if a test input shows that it gives the logits."""
        layers = [m for m in self.module.modules() if isinstance(m, nn.Linear)]
        if not layers or layers[-1].bias is None:
            return None
        layer, outputs = layers[-1], list[Tensor]()
        probe = torch.linspace(-9, 9, 6 * self.inputs.width, device=layer.weight.device)
        hook = layer.register_forward_hook(lambda _, __, output: outputs.append(output.clone()))
        with hook, torch.no_grad():
            logits = self.eval().classify(probe.view(2, 3, -1))
        is_last = len(outputs) == 1 and torch.equal(outputs[0].flatten(), logits.flatten())
        return layer if is_last else None
