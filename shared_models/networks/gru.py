"""A GRU that trains faster on a CPU, where PyTorch has no fused one.

Both directions take each step together, and whatever does not depend on an earlier step is computed
for the whole window at once. The gates are in PyTorch's order: reset, update, new.
Shapes: L steps, D directions, W windows, H units.
"""

from typing import Any

import torch
from torch import Tensor, nn

from shared_models.networks.layers import rnn_states


class Gru(nn.GRU):
    """One GRU layer that takes windows by flows by features, and starts from a zero state."""

    def __init__(self, width: int, units: int, *, bidirectional: bool) -> None:
        super().__init__(width, units, batch_first=True, bidirectional=bidirectional)

    def states(self, windows: Tensor) -> Tensor:
        if not (windows.is_cpu and torch.is_grad_enabled()):
            return rnn_states(self, windows)
        suffixes = ["l0", "l0_reverse"][: 1 + self.bidirectional]
        w_input, b_input, w_state, b_state = (
            [getattr(self, f"{name}_{suffix}") for suffix in suffixes]
            for name in ("weight_ih", "bias_ih", "weight_hh", "bias_hh")
        )
        steps = windows.transpose(0, 1).contiguous()
        inputs = [steps, steps.flip(0)] if self.bidirectional else [steps]
        gates = torch.stack(list(map(nn.functional.linear, inputs, w_input, b_input)), dim=1)
        gates = gates.to(w_state[0].dtype)  # rounding would build up over the steps
        states = _Recurrence.apply(gates, torch.stack(w_state), torch.stack(b_state)[:, None])  # type: ignore[no-untyped-call]
        forwards, *backwards = states.unbind(1)
        return torch.cat([forwards, *(part.flip(0) for part in backwards)], dim=-1).transpose(0, 1)


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gates: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """Map the input's terms of the gates (L, D, W, 3H) to the states (L, D, W, H)."""
        units = weight.shape[2]
        hidden_gates = bias.expand_as(gates).clone(memory_format=torch.contiguous_format)
        states = gates.new_zeros(len(gates) + 1, *gates.shape[1:3], units)
        sigmoid_gates, candidates = gates[..., : 2 * units].clone(), gates[..., 2 * units :].clone()
        transposed = weight.mT.contiguous() if len(gates) > 1 else weight.mT
        before = states[0]
        for step, (hidden, hidden_gate, hidden_new, gate, reset, update, new, after) in enumerate(
            zip(
                hidden_gates,
                *torch.split(hidden_gates, 2 * units, dim=-1),
                sigmoid_gates,
                *sigmoid_gates.chunk(2, dim=-1),
                candidates,
                states[1:],
                strict=True,
            )
        ):
            if step:
                hidden.baddbmm_(before, transposed)
            gate.add_(hidden_gate).sigmoid_()
            new.addcmul_(reset, hidden_new).tanh_()
            before = torch.lerp(new, before, update, out=after)
        ctx.save_for_backward(
            weight, states, sigmoid_gates, candidates, hidden_gates[..., 2 * units :]
        )
        return states[1:].clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weight, states, sigmoid_gates, candidates, hidden_new = ctx.saved_tensors
        resets, updates = sigmoid_gates.chunk(2, dim=-1)
        by_new = (1 - updates) * (1 - candidates * candidates)
        by_hidden_new = by_new * resets
        by_reset = by_hidden_new * hidden_new * (1 - resets)
        by_update = (states[:-1] - candidates) * updates * (1 - updates)
        # This starts as each state's derivative by its gates. The loop applies the chain rule.
        grad_gates = torch.stack([by_reset, by_update, by_hidden_new], dim=-2)
        flat, grad_states = (
            grad_gates.flatten(-2),
            gradients[0].clone(memory_format=torch.contiguous_format),
        )
        gate_steps, flat_steps, broadcast_steps, state_steps, update_steps = (
            tensor.unbind()
            for tensor in (grad_gates, flat, grad_states[..., None, :], grad_states, updates)
        )
        for step in reversed(range(len(candidates))):
            gate_steps[step].mul_(broadcast_steps[step])
            if step:
                state_steps[step - 1].addcmul_(state_steps[step], update_steps[step]).baddbmm_(
                    flat_steps[step], weight
                )
        later, earlier = (t.transpose(0, 1).flatten(1, 2) for t in (flat[1:], states[1:-1]))
        grad_weight, grad_bias = later.mT @ earlier, flat.sum(dim=(0, 2))[:, None]
        torch.mul(grad_states, by_new, out=grad_gates[..., 2, :])
        return flat, grad_weight, grad_bias
