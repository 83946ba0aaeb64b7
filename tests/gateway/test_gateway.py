import numpy as np

from gateway.gateway import Gateway
from shared_models.config.settings import Settings
from shared_models.federation.grid import NodeGrid
from shared_models.federation.messages import Reply, Request, RoundStats
from shared_models.federation.phases.train import TRAIN
from tests.support import deliver_to


def train(steps_and_rows, cloud_round=1, **settings):
    """Each edge adds its step to the weights. Gives the reply, and the edges asked."""
    asked = []

    def edge(name, step, rows):
        def answer(phase, request):
            asked.append(name)
            return Reply(
                rows,
                {"parameters": request.arrays["parameters"] + step},
                RoundStats(edges=1, rows_trained=rows),
            )

        return deliver_to(answer)

    grid = NodeGrid({f"e{n}": edge(f"e{n}", *pair) for n, pair in enumerate(steps_and_rows)})
    request = Request(
        Settings(aggregator="mean", **settings), {"parameters": np.zeros(1)}, cloud_round
    )
    return Gateway("gateway", grid).answer(TRAIN, request), asked


def test_each_gateway_round_starts_from_the_mean_of_the_one_before():
    reply, _ = train([(1, 30), (5, 10)], gateway_rounds=3)
    assert reply.arrays["parameters"].tolist() == [6]
    assert (reply.rows, reply.stats.rows_trained, reply.stats.edges) == (40, 120, 2)


def test_a_gateway_draws_its_share_of_edges_by_seed_and_round():
    def drawn(cloud_round, seed=0):
        reply, asked = train([(1, 10)] * 12, cloud_round, edge_share=0.25, seed=seed)
        assert (len(set(asked)), reply.rows) == (3, 30)
        return asked

    assert drawn(1) == drawn(1)
    assert drawn(1) != drawn(2)
    assert drawn(1) != drawn(1, seed=1)
