"""Simulates link rates, edge speeds and dropouts, to estimate how long a deployment would take.

Nothing really waits. Each parent has a simulated clock, which advances by its own work and by its
slowest child's answer.
"""

import itertools
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from shared_models.federation.absence import not_connected_reply
from shared_models.federation.flower import Message
from shared_models.federation.grid import Deliver, NodeGrid
from shared_models.federation.messages import GROUP_BEFORE_ROUNDS
from shared_models.federation.round import wire_size
from shared_models.util.errors import InputError
from shared_models.util.seeds import derive_rng
from simulations.config import SimulationConfig, edges_in_share

_MAX_DRAWS = 1000


class LinkSimulator:
    def __init__(
        self, config: SimulationConfig, edges: Sequence[str], gateways: Mapping[str, Sequence[str]]
    ) -> None:
        self._config, self._network, self._edges = config, config.network, list(edges)
        self._edge_groups = list(gateways.values()) or [[edge] for edge in edges]
        self._speeds = dict(zip(edges, itertools.cycle(self._network.edge_speeds), strict=False))
        self.compute_seconds: dict[str, float] = {}
        """The seconds that each node's last answer took, on a core of this machine."""
        self.dropouts = lru_cache(maxsize=4)(self._draw_dropouts)
        self.dropouts("a trial")  # refuses a `drop_share` that is too high before the run begins

    def grid(self, nodes: Mapping[str, Deliver], *, of_gateways: bool = False) -> NodeGrid:
        if self._network.is_given:
            return _TimedGrid(nodes, self, of_gateways=of_gateways)
        return NodeGrid(nodes, of_gateways=of_gateways)

    def round_trip_seconds(self, node: str, message: Message, reply: Message) -> float:
        """Return the simulated time from sending the message to receiving the reply."""
        network, group = self._network, message.metadata.group_id
        link = network.edge if node in self._speeds else network.gateway
        seconds = 2e-3 * link.latency_ms + self.compute_seconds.get(node, 0) / self._speeds.get(
            node, 1
        )
        for sent, megabits in ((message, link.down_mbps or link.mbps), (reply, link.mbps)):
            seconds += 8e-6 * wire_size(sent) / (megabits or math.inf)
        if node in self._speeds and network.delay_share and group != GROUP_BEFORE_ROUNDS:
            rng = derive_rng(self._config.seed, "delay", node, group, message.metadata.message_type)
            if rng.random() < network.delay_share:
                seconds += rng.exponential(network.delay_seconds)
        return seconds

    def _draw_dropouts(self, group: str) -> frozenset[str]:
        """Draw the edges that miss a round.

        A real cloud retries a round that lacks its quorum, so such a draw is repeated.
        """
        count = (
            0
            if group == GROUP_BEFORE_ROUNDS
            else edges_in_share(self._network.drop_share, len(self._edges))
        )
        rng, quorum_size = derive_rng(self._config.seed, "drop", group), self._config.quorum_size
        for _ in range(_MAX_DRAWS):
            missing = frozenset(self._edges[at] for at in rng.permutation(len(self._edges))[:count])
            ready = [s for s in self._edge_groups if len(set(s) - missing) >= quorum_size(len(s))]
            if len(ready) >= quorum_size(len(self._edge_groups)):
                return missing
        raise InputError(
            f"with {count} of {len(self._edges)} edges missing, a round would hardly ever have its"
            " quorum; lower network.drop_share or quorum"
        )


class _TimedGrid(NodeGrid):
    """A Grid whose deadlines apply to simulated time.

    Real time would be no guide, because simulated edges wait their turn for a core.
    """

    def __init__(
        self, nodes: Mapping[str, Deliver], links: LinkSimulator, *, of_gateways: bool
    ) -> None:
        super().__init__(nodes, of_gateways=of_gateways)
        self._links, self._waited = links, 0.0

    def estimated_time(self) -> float:
        return self._waited + time.thread_time()

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        names, replies, sent = self.node_names(), [], {}
        for message in messages:
            node = names[message.metadata.dst_node_id]
            if node in self._links.dropouts(message.metadata.group_id):
                replies.append(not_connected_reply(message))
            else:
                sent[message.metadata.message_id] = (node, message)
        longest, deadline = 0.0, math.inf if timeout is None else timeout
        for reply in super().send_and_receive([message for _, message in sent.values()]):
            seconds = self._links.round_trip_seconds(
                *sent[reply.metadata.reply_to_message_id], reply
            )
            longest = max(longest, seconds)
            if seconds <= deadline:
                replies.append(reply)
        self._waited += min(longest, deadline)
        return replies
