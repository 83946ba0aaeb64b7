"""A GRU that trains faster on a CPU, where PyTorch has no fused one.

Both directions take each step together, and all that needs no earlier step is done for the whole
window at once. Shapes: L steps, D directions, W windows, H units. Gates are in PyTorch's order.
"""

from typing import Any

import torch
from torch import Tensor, nn

from shared_models.networks.layers import states_of


class Gru(nn.GRU):
    """One layer, over windows by flows by features, from a state of zero."""

    def __init__(self, width: int, units: int, *, both_ways: bool) -> None:
        super().__init__(width, units, batch_first=True, bidirectional=both_ways)

    def states(self, windows: Tensor) -> Tensor:
        if not (windows.is_cpu and torch.is_grad_enabled()):
            return states_of(self, windows)
        ways = ["l0", "l0_reverse"][: 1 + self.bidirectional]
        w_input, b_input, w_state, b_state = (
            [getattr(self, f"{name}_{way}") for way in ways]
            for name in ("weight_ih", "bias_ih", "weight_hh", "bias_hh")
        )
        steps = windows.transpose(0, 1).contiguous()
        inputs = [steps, steps.flip(0)] if self.bidirectional else [steps]
        gates = torch.stack(list(map(nn.functional.linear, inputs, w_input, b_input)), dim=1)
        gates = gates.to(w_state[0].dtype)  # rounding would build up over the steps
        states = _Recurrence.apply(gates, torch.stack(w_state), torch.stack(b_state)[:, None])  # type: ignore[no-untyped-call]
        forwards, *backwards = states.unbind(1)
        return torch.cat([forwards, *(way.flip(0) for way in backwards)], dim=-1).transpose(0, 1)


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gates: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """From the input's share of the gates (L, D, W, 3H) to the states (L, D, W, H)."""
        units = weight.shape[2]
        of_state = bias.expand_as(gates).clone(memory_format=torch.contiguous_format)
        states = gates.new_zeros(len(gates) + 1, *gates.shape[1:3], units)
        valves, news = gates[..., : 2 * units].clone(), gates[..., 2 * units :].clone()
        transposed = weight.mT.contiguous() if len(gates) > 1 else weight.mT
        before = states[0]
        for step, (own, own_valve, own_new, valve, reset, update, new, after) in enumerate(
            zip(
                of_state,
                *torch.split(of_state, 2 * units, dim=-1),
                valves,
                *valves.chunk(2, dim=-1),
                news,
                states[1:],
                strict=True,
            )
        ):
            if step:
                own.baddbmm_(before, transposed)
            valve.add_(own_valve).sigmoid_()
            new.addcmul_(reset, own_new).tanh_()
            before = torch.lerp(new, before, update, out=after)
        ctx.save_for_backward(weight, states, valves, news, of_state[..., 2 * units :])
        return states[1:].clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weight, states, valves, news, own_new = ctx.saved_tensors
        resets, updates = valves.chunk(2, dim=-1)
        by_new = (1 - updates) * (1 - news * news)
        by_own_new = by_new * resets
        by_reset = by_own_new * own_new * (1 - resets)
        by_update = (states[:-1] - news) * updates * (1 - updates)
        # How each state moves with its step's gates. The loop scales it by the state's gradient.
        to_own = torch.stack([by_reset, by_update, by_own_new], dim=-2)
        flat, to_states = (
            to_own.flatten(-2),
            gradients[0].clone(memory_format=torch.contiguous_format),
        )
        owns, flats, wides, narrows, keeps = (
            tensor.unbind()
            for tensor in (to_own, flat, to_states[..., None, :], to_states, updates)
        )
        for step in reversed(range(len(news))):
            owns[step].mul_(wides[step])
            if step:
                narrows[step - 1].addcmul_(narrows[step], keeps[step]).baddbmm_(flats[step], weight)
        later, earlier = (t.transpose(0, 1).flatten(1, 2) for t in (flat[1:], states[1:-1]))
        to_weight, to_bias = later.mT @ earlier, flat.sum(dim=(0, 2))[:, None]
        torch.mul(to_states, by_new, out=to_own[..., 2, :])
        return flat, to_weight, to_bias
