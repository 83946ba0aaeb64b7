import pytest
import torch

from shared_models.networks.gru import Gru


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("flows", [1, 2, 9])
def test_states_and_gradients_are_pytorch_s(bidirectional, flows):
    torch.manual_seed(0)
    gru = Gru(5, 4, bidirectional=bidirectional).double()
    windows = torch.randn(3, flows, 5, dtype=torch.float64, requires_grad=True)
    pull = torch.randn(3, flows, 4 * (1 + bidirectional), dtype=torch.float64)

    def outcome(states):
        return states, torch.autograd.grad(states, [windows, *gru.parameters()], pull)

    torch.testing.assert_close(outcome(gru.states(windows)), outcome(gru(windows)[0]))
