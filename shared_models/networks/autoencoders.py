"""The two baselines with losses of their own. All parts train in one step, so they federate."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import cross_entropy, mse_loss, one_hot

from shared_models.flows.table import UNLABELLED
from shared_models.networks.base import Network
from shared_models.networks.inputs import FlowInput
from shared_models.networks.layers import dense

_NOISE = 16
_GRADIENT_PENALTY = 10
_WORTH_OF_A_GENERATED_ROW = 0.1


class _AutoEncoder(nn.Module):
    """Non-symmetric: several layers in, one layer out."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.encode = dense(*widths, activation=nn.ELU)
        self.decode = nn.Linear(widths[-1], widths[0])


class _Stack(Network):
    def __init__(self, inputs: FlowInput, classes: int, *stages: tuple[int, ...]) -> None:
        super().__init__(inputs)
        self.stages, width = nn.ModuleList(), inputs.width
        for widths in stages:
            self.stages.append(_AutoEncoder(width, *widths))
            width = widths[-1]
        self.output = nn.Linear(width, classes)
        self._levels: list[Tensor] = []
        """The last batch, and each stage's code of it."""

    def classify(self, windows: Tensor) -> Tensor:
        self._levels = [windows]
        for stage in self.stages:
            self._levels.append(stage.get_submodule("encode")(self._levels[-1]))
        logits: Tensor = self.output(self._levels[-1])
        return logits

    def auxiliary_loss(self, targets: Tensor) -> Tensor:
        errors = [
            mse_loss(stage.get_submodule("decode")(code), given.detach())
            for stage, (given, code) in zip(self.stages, pairwise(self._levels), strict=True)
        ]
        return torch.stack(errors).sum()


class StackedNdae(_Stack):
    """S-NDAE: two stacked non-symmetric deep autoencoders, under a linear classifier."""

    def __init__(self, inputs: FlowInput, classes: int) -> None:
        super().__init__(inputs, classes, (64, 32, 32), (32, 32, 32))


class CwganCssae(_Stack):
    """A stacked autoencoder that also learns from the rows of a conditional Wasserstein GAN.

    Its sensitivity to cost is the setting ``train.imbalance``.
    """

    def __init__(self, inputs: FlowInput, classes: int) -> None:
        super().__init__(inputs, classes, (128,), (64,), (32,))
        width = inputs.width
        self.generator = dense(_NOISE + classes, 64, 128).append(nn.Linear(128, width))
        self.critic = dense(width + classes, 128, 64, activation=nn.ELU).append(nn.Linear(64, 1))

    def auxiliary_loss(self, targets: Tensor) -> Tensor:
        reconstruction = super().auxiliary_loss(targets)
        known = targets != UNLABELLED
        real, targets = self._levels[0].detach().flatten(0, 1)[known], targets[known]
        # Every class of the batch is generated equally often, which lifts the rare ones.
        drawn = torch.multinomial(1 / targets.bincount()[targets], len(targets), replacement=True)
        real, targets = real[drawn], targets[drawn]
        condition = one_hot(targets, self.output.out_features).to(real.dtype)
        noise = torch.randn(len(real), _NOISE, device=real.device)
        fake = self.generator(torch.cat([noise, condition], dim=1))

        def judged(rows: Tensor) -> Tensor:
            verdict: Tensor = self.critic(torch.cat([rows, condition], dim=1))
            return verdict

        between = real.lerp(fake.detach(), torch.rand_like(real[:, :1])).requires_grad_()
        [slope] = torch.autograd.grad(judged(between).sum(), between, create_graph=True)
        critic = (judged(fake.detach()) - judged(real)).mean()
        critic = critic + _GRADIENT_PENALTY * (slope.norm(dim=1) - 1).square().mean()
        frozen = {name: weight.detach() for name, weight in self.critic.named_parameters()}
        generator = -functional_call(
            self.critic, frozen, torch.cat([fake, condition], dim=1)
        ).mean()
        taught = cross_entropy(self.classify(fake.detach()), targets)
        total: Tensor = reconstruction + critic + generator + _WORTH_OF_A_GENERATED_ROW * taught
        return total
