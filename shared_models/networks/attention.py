"""STWGA's gated attention with relative positions (Eq. 20).

Shapes: B flows, H heads, I and J positions (attending and attended), D channels of a head.
"""

import torch
from torch import Tensor, nn

_SHORT = 2
"""Up to this many positions, broadcasting is faster than a tiny matrix product for each flow."""


class GatedAttention(nn.Module):
    """out_i = sum_j softmax_j(q_i.k_j + Gq q_i.rq_ij + Gk k_j.rk_ij) (Gv1 v_j + Gv2 rv_ij)

    Each r_ij is learned for the offset j - i, and shared by the heads.
    """

    offsets: Tensor

    def __init__(self, in_channels: int, channels: int, heads: int, positions: int) -> None:
        super().__init__()
        self.heads = heads
        self.is_short = positions <= _SHORT
        head_channels = channels // heads
        self.query_key_value = nn.Linear(in_channels, 3 * channels, bias=False)
        self.relative = nn.Parameter(
            torch.randn(3, 2 * positions - 1, head_channels) / head_channels**0.5
        )
        # Gq, Gk, Gv1, Gv2. The position terms start small, because they are still random.
        self.gates = nn.Parameter(torch.tensor([0.1, 0.1, 1.0, 0.1]))
        steps = torch.arange(positions)
        self.register_buffer("offsets", steps - steps[:, None] + positions - 1, persistent=False)

    def forward(self, sequence: Tensor) -> Tensor:
        """The input and the output are both flows by positions by channels."""
        # `unflatten` would fix the number of flows in the ONNX export, so this uses `view`.
        by_head = self.query_key_value(sequence).view(*sequence.shape[:2], 3, self.heads, -1)
        query, key, value = by_head.permute(2, 0, 3, 1, 4)
        gate_query, gate_key, gate_value, gate_position = self.gates
        relative_query, relative_key, relative_value = self.relative[:, self.offsets]
        if self.is_short:
            query, key, value = (
                query[:, :, :, None],
                key[:, :, None],
                value[:, :, None],
            )  # B H I J D
            products = query * (key + gate_query * relative_query) + key * (gate_key * relative_key)
            weights = products.sum(dim=-1, keepdim=True).softmax(dim=-2)
            values = gate_value * value + gate_position * relative_value
            summed: Tensor = (weights * values).sum(dim=-2)
            return summed.transpose(1, 2).flatten(2)
        weights = (
            query @ key.transpose(-1, -2)
            + torch.einsum("bhid,ijd->bhij", query, gate_query * relative_query)
            + torch.einsum("bhjd,ijd->bhij", key, gate_key * relative_key)
        ).softmax(dim=-1)
        attended: Tensor = gate_value * (weights @ value) + torch.einsum(
            "bhij,ijd->bhid", weights, gate_position * relative_value
        )
        return attended.transpose(1, 2).flatten(2)
