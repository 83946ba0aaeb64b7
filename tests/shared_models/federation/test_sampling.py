"""`edge_share`, with edges that are away or failing."""

import numpy as np
import pytest

from gateway.gateway import Gateway
from shared_models.config.settings import Settings
from shared_models.deployment.children import Children
from shared_models.deployment.status import NodeStatus
from shared_models.federation.grid import NodeGrid
from shared_models.federation.messages import Reply, Request, RoundStats
from shared_models.federation.phases.train import TRAIN
from shared_models.federation.round import QuorumError
from shared_models.util.cancellation import CancelledError
from shared_models.util.errors import RunError
from shared_models.util.seeds import derive_rng
from tests.support import deliver_to

NAMES = [f"e{n:02}" for n in range(12)]


class Site:
    """A gateway with twelve enrolled edges, of which a quarter train."""

    def __init__(self, connected, *, grace=0, failing=()):
        self.children, self.asked, self._failing = Children("edge", grace), [], failing
        self.children.enrol(dict.fromkeys(NAMES, "key"))
        for name in connected:
            self.connect(name)
        self.gateway = Gateway("north", NodeGrid(self.children, away=self.children.away))
        self.on_request = lambda: None

    def connect(self, name):
        site = self

        def answer(phase, request):
            if name in self._failing:
                raise RunError("its disk is broken")
            return Reply(10, request.arrays, RoundStats(edges=1))

        class Connection:
            def send(self, message):
                site.asked.append(name)
                site.on_request()
                site.children.receive_reply(name, self, deliver_to(answer)(message).result())

        self.children.attach(name, Connection(), NodeStatus(name=name, role="edge"))

    def train(self, seed):
        self.asked.clear()
        settings = Settings(edge_share=0.25, seed=seed)
        return self.gateway.answer(TRAIN, Request(settings, {"parameters": np.zeros(1)}, 1))


def by_the_seed(seed):
    return [NAMES[at] for at in sorted(derive_rng(seed, "north", 1, 1).permutation(12)[:3])]


def test_the_draw_is_from_connected_edges_and_by_the_seed_alone_when_all_are():
    whole, short = Site(NAMES), Site(NAMES[3:])
    for seed in range(20):
        whole.train(seed)
        assert whole.asked == by_the_seed(seed)
        assert (short.train(seed).rows, len(short.asked)) == (30, 3)
        assert set(whole.asked) - set(NAMES[:3]) <= set(short.asked)


def test_an_edge_within_its_grace_time_is_drawn_and_waited_for():
    restarting = by_the_seed(0)[-1]
    site = Site(set(NAMES) - {restarting}, grace=1e6)
    site.on_request = lambda: len(site.asked) == 2 and site.connect(restarting)
    assert site.train(0).rows == 30
    assert site.asked == by_the_seed(0)


def test_connected_edges_that_fail_are_replaced_while_others_are_left():
    assert Site(NAMES, failing=by_the_seed(0)).train(0).rows == 30
    with pytest.raises(QuorumError, match="its disk is broken"):
        Site(NAMES, failing=NAMES).train(0)


def test_a_round_that_is_sent_again_skips_the_edges_that_used_up_its_time():
    site = Site(NAMES, failing=by_the_seed(0))

    def give_up():
        if len(site.asked) > 3:
            raise CancelledError

    site.on_request = give_up
    with pytest.raises(CancelledError):
        site.train(0)
    assert site.train(0).rows == 30
