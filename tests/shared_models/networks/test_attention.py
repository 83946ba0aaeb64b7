import torch

from shared_models.networks.attention import GatedAttention


def test_gated_attention_is_equation_20():
    torch.manual_seed(0)
    flows, positions, heads, width = 2, 5, 2, 3
    attention = GatedAttention(4, heads * width, heads, positions).double()
    torch.nn.init.normal_(attention.gates)
    sequence = torch.randn(flows, positions, 4, dtype=torch.float64)
    g_q, g_k, g_v1, g_v2 = attention.gates
    w_q, w_k, w_v = attention.query_key_value.weight.chunk(3)
    r_q, r_k, r_v = attention.relative

    expected = torch.zeros(flows, positions, heads * width, dtype=torch.float64)
    for flow in range(flows):
        for head in range(heads):
            own = slice(head * width, (head + 1) * width)
            q, k, v = ([(w @ y)[own] for y in sequence[flow]] for w in (w_q, w_k, w_v))
            for i in range(positions):
                offset = [j - i + positions - 1 for j in range(positions)]
                affinity = [
                    q[i] @ k[j] + g_q * (q[i] @ r_q[offset[j]]) + g_k * (k[j] @ r_k[offset[j]])
                    for j in range(positions)
                ]
                for j, weight in enumerate(torch.stack(affinity).softmax(0)):
                    expected[flow, i, own] += weight * (g_v1 * v[j] + g_v2 * r_v[offset[j]])

    actual = attention(sequence)
    torch.testing.assert_close(actual, expected)
    learned = list(attention.parameters())
    torch.testing.assert_close(
        torch.autograd.grad(actual.square().sum(), learned),
        torch.autograd.grad(expected.square().sum(), learned),
    )
