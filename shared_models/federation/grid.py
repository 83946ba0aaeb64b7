"""A Flower Grid over named nodes, each reached through a function that returns a future."""

import math
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Future, wait

from shared_models.federation.absence import not_connected_reply
from shared_models.federation.flower import (
    Grid,
    Message,
    RecordDict,
    Run,
    as_reply_to,
    new_message,
)
from shared_models.util.cancellation import raise_if_cancelled
from shared_models.util.seeds import derive_seed

Deliver = Callable[[Message], Future[Message]]
_CANCEL_CHECK_SECONDS = 0.25


def node_id(name: str) -> int:
    return derive_seed(0, "node", name)


class NodeGrid(Grid):
    """``nodes`` may gain and lose members while the Grid is in use.

    They are taken to be edges, unless ``of_gateways`` is true. ``away`` lists those that are not
    connected, and so would not be waited for.
    """

    def __init__(
        self,
        nodes: Mapping[str, Deliver],
        *,
        of_gateways: bool = False,
        away: Callable[[], Collection[str]] = tuple,
    ) -> None:
        self._nodes, self.of_gateways, self.away = nodes, of_gateways, away
        self._run = Run.create_empty(0)
        self._pending: dict[str, tuple[Message, Future[Message]]] = {}

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def estimated_time(self) -> float | None:
        """Where links are simulated, the seconds on the clock of this Grid's owner."""
        return None

    def node_names(self) -> dict[int, str]:
        return {node_id(name): name for name in list(self._nodes)}

    def get_node_ids(self) -> Iterable[int]:
        return list(self.node_names())

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return new_message(content, message_type, dst_node_id, group_id, ttl)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        names = self.node_names()
        ids = []
        for message in messages:
            deliver = self._nodes.get(names.get(message.metadata.dst_node_id, ""), _unreachable)
            self._pending[message.metadata.message_id] = (message, deliver(message))
            ids.append(message.metadata.message_id)
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        done = [i for i in message_ids if i in self._pending and self._pending[i][1].done()]
        answered = [self._pending.pop(message_id) for message_id in done]
        return [as_reply_to(future.result(), message) for message, future in answered]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        """Messages unanswered at the timeout are forgotten, so a late reply counts nowhere."""
        ids = list(self.push_messages(messages))
        try:
            end = time.monotonic() + (math.inf if timeout is None else timeout)
            unanswered = {self._pending[message_id][1] for message_id in ids}
            while unanswered and (left := end - time.monotonic()) > 0:
                raise_if_cancelled()
                unanswered = wait(unanswered, min(left, _CANCEL_CHECK_SECONDS)).not_done
            return self.pull_messages(ids)
        finally:
            for message_id in self._pending.keys() & ids:
                self._pending.pop(message_id)[1].cancel()


def child_names(grid: Grid) -> dict[int, str]:
    """The Grid's nodes by id, in the order of their names. Flower's own nodes have only ids."""
    if isinstance(grid, NodeGrid):
        names = grid.node_names()
    else:
        names = {node: name_by_id(node) for node in grid.get_node_ids()}
    return dict(sorted(names.items(), key=lambda item: item[1]))


def name_by_id(node: int) -> str:
    return f"node-{node}"


def has_gateways(grid: Grid) -> bool:
    return isinstance(grid, NodeGrid) and grid.of_gateways


def estimated_time(grid: Grid) -> float | None:
    return grid.estimated_time() if isinstance(grid, NodeGrid) else None


def _unreachable(message: Message) -> Future[Message]:
    future: Future[Message] = Future()
    future.set_result(not_connected_reply(message))
    return future
