"""Makes stock SuperNodes the cloud's own edges, after the checks that a gateway would make."""

import logging
import time
from collections.abc import Iterable

from shared_models.config.settings import Settings
from shared_models.deployment.children import Children
from shared_models.deployment.flower_site import HELLO
from shared_models.deployment.link.admission import Admission, RefusedError
from shared_models.federation.flower import Grid, Message, RecordDict
from shared_models.federation.grid import NodeGrid, name_by_id

_HELLO_RETRY_SECONDS = 60

_log = logging.getLogger("flwr")  # so that `flwr run --stream` shows it


class AdmittedSuperNodes(NodeGrid):
    """Flower's Grid, without the nodes that run another version or read other features."""

    def __init__(self, grid: Grid, settings: Settings) -> None:
        super().__init__({})
        self._grid, self._deadline = grid, settings.deadline
        self._admission = Admission("the cloud", Children("edge", 0), settings.features)
        self._admitted: set[int] = set()
        self._next_hello_at: dict[int, float] = {}

    def node_names(self) -> dict[int, str]:
        online, now = set(self._grid.get_node_ids()), time.monotonic()
        if new := [n for n in online - self._admitted if now >= self._next_hello_at.get(n, now)]:
            self._admit(new)
        self._admitted &= online
        return {node: name_by_id(node) for node in self._admitted}

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return self._grid.create_message(content, message_type, dst_node_id, group_id, ttl)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        return self._grid.send_and_receive(messages, timeout=timeout)

    def _admit(self, nodes: list[int]) -> None:
        sent = [self.create_message(RecordDict(), HELLO, node, "") for node in nodes]
        replies = self.send_and_receive(sent, timeout=self._deadline)
        reply_to = {reply.metadata.reply_to_message_id: reply for reply in replies}
        for node, message in zip(nodes, sent, strict=True):
            name = name_by_id(node)
            try:
                if (reply := reply_to.get(message.metadata.message_id)) is None:
                    raise RefusedError("no hello message before the deadline")
                hello = self._admission.check_hello_reply(name, reply)
            except RefusedError as refusal:
                _log.warning("refused %s: %s (check its install and --node-config)", name, refusal)
                self._next_hello_at[node] = time.monotonic() + _HELLO_RETRY_SECONDS
            else:
                _log.info("%s has joined as %s", hello.status.name, name)
                self._admitted.add(node)
