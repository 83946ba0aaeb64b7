import numpy as np
import pytest
from flwr.serverapp.strategy import FedAdam, FedAvgM

from shared_models.config.settings import ServerSettings
from shared_models.federation.aggregation.server_optimiser import server_step
from shared_models.federation.flower import Array, ArrayRecord, Message, new_message
from shared_models.federation.messages import Reply

START = np.linspace(-1, 1, 6, dtype=np.float32)


def flower_fedavgm():
    strategy = FedAvgM(server_learning_rate=0.8, server_momentum=0.6)
    strategy.current_arrays = ArrayRecord({"parameters": Array(START)})
    return strategy


@pytest.mark.parametrize(
    ("settings", "make_strategy"),
    [
        (ServerSettings(learning_rate=0.8, momentum=0.6), flower_fedavgm),
        (ServerSettings(optimiser="adam", learning_rate=0.1, momentum=0.9), FedAdam),
    ],
)
def test_server_optimisers_step_as_flowers_do(settings, make_strategy):
    rng, strategy = np.random.default_rng(0), make_strategy()
    weights, state = {"parameters": START}, {}
    for number in range(1, 6):
        merged = {"parameters": weights["parameters"] + rng.normal(size=6).astype(np.float32)}
        content = Reply(10, merged).to_content()
        if isinstance(strategy, FedAdam):
            strategy.current_arrays = dict(weights)  # as its configure_train does
        reply = Message(content, reply_to=new_message(content, "train", 1, "", None))
        theirs, _ = strategy.aggregate_train(number, [reply])
        weights, state = server_step(settings, weights, merged, state, number)
        np.testing.assert_allclose(weights["parameters"], theirs["parameters"].numpy(), atol=1e-5)
        assert weights["parameters"].dtype == np.float32


def test_momentum_leaves_batch_norm_statistics_at_their_mean():
    current = {"parameters": START, "buffers": np.array([1.0])}
    merged = {"parameters": START, "buffers": np.array([0.1])}
    weights, _ = server_step(ServerSettings(learning_rate=3, momentum=0.9), current, merged, {}, 1)
    assert weights["buffers"].tolist() == [0.1]
