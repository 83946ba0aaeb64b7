"""Links and boxes that exist only on a clock: the time a deployment would take, and its dropouts.

Each parent has a clock, which moves on by its own work and by its slowest child's answer.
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
from simulations.config import SimulationConfig, count_of

_DRAWS = 1000


class LinkSimulator:
    def __init__(
        self, config: SimulationConfig, edges: Sequence[str], gateways: Mapping[str, Sequence[str]]
    ) -> None:
        self._config, self._links, self._edges = config, config.network, list(edges)
        self._sites = list(gateways.values()) or [[edge] for edge in edges]
        self._speeds = dict(zip(edges, itertools.cycle(self._links.edge_speeds), strict=False))
        self.worked: dict[str, float] = {}
        """The seconds that each node's last answer took, on a core of this machine."""
        self.missing = lru_cache(maxsize=4)(self._draw_missing)
        self.missing("a trial")

    def grid(self, nodes: Mapping[str, Deliver], *, of_gateways: bool = False) -> NodeGrid:
        if self._links.is_given:
            return _TimedGrid(nodes, self, of_gateways=of_gateways)
        return NodeGrid(nodes, of_gateways=of_gateways)

    def seconds(self, node: str, message: Message, reply: Message) -> float:
        """From sending the message to having the reply."""
        links, group = self._links, message.metadata.group_id
        link = links.edge if node in self._speeds else links.gateway
        seconds = 2e-3 * link.latency_ms + self.worked.get(node, 0) / self._speeds.get(node, 1)
        for sent, megabits in ((message, link.down_mbps or link.mbps), (reply, link.mbps)):
            seconds += 8e-6 * wire_size(sent) / (megabits or math.inf)
        if node in self._speeds and links.delay_share and group != GROUP_BEFORE_ROUNDS:
            rng = derive_rng(self._config.seed, "delay", node, group, message.metadata.message_type)
            if rng.random() < links.delay_share:
                seconds += rng.exponential(links.delay_seconds)
        return seconds

    def _draw_missing(self, group: str) -> frozenset[str]:
        """A cloud that lacks its quorum would try again, so such a draw is made again."""
        count = (
            0
            if group == GROUP_BEFORE_ROUNDS
            else count_of(self._links.drop_share, len(self._edges))
        )
        rng, quorum_size = derive_rng(self._config.seed, "drop", group), self._config.quorum_size
        for _ in range(_DRAWS):
            missing = frozenset(self._edges[at] for at in rng.permutation(len(self._edges))[:count])
            ready = [s for s in self._sites if len(set(s) - missing) >= quorum_size(len(s))]
            if len(ready) >= quorum_size(len(self._sites)):
                return missing
        raise InputError(
            f"with {count} of {len(self._edges)} edges missing, a round would hardly ever have its"
            " quorum; lower network.drop_share or quorum"
        )


class _TimedGrid(NodeGrid):
    """A deadline is on the clock. In real time, edges only wait their turn for a core."""

    def __init__(
        self, nodes: Mapping[str, Deliver], network: LinkSimulator, *, of_gateways: bool
    ) -> None:
        super().__init__(nodes, of_gateways=of_gateways)
        self._network, self._waited = network, 0.0

    def estimated_time(self) -> float:
        return self._waited + time.thread_time()

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        names, replies, sent = self.node_names(), [], {}
        for message in messages:
            node = names[message.metadata.dst_node_id]
            if node in self._network.missing(message.metadata.group_id):
                replies.append(not_connected_reply(message))
            else:
                sent[message.metadata.message_id] = (node, message)
        longest, patience = 0.0, math.inf if timeout is None else timeout
        for reply in super().send_and_receive([message for _, message in sent.values()]):
            seconds = self._network.seconds(*sent[reply.metadata.reply_to_message_id], reply)
            longest = max(longest, seconds)
            if seconds <= patience:
                replies.append(reply)
        self._waited += min(longest, patience)
        return replies
