"""Makes stock SuperNodes a gateway's edges. One thread carries all traffic to the SuperLink."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from queue import Empty, SimpleQueue

from cryptography.hazmat.primitives.serialization import load_pem_public_key

from shared_models.deployment.flower_site import HELLO
from shared_models.deployment.identity import key_id
from shared_models.deployment.link.admission import Admission, RefusedError
from shared_models.federation.flower import Grid, Message, RecordDict, as_reply_to

_POLL_SECONDS = 0.25
_REFRESH_SECONDS = 2
_HELLO_RETRY_SECONDS = 30

_log = logging.getLogger(__name__)


@dataclass(eq=False)
class _SuperNode:
    """The `Connection` to one SuperNode."""

    name: str
    node_id: int
    outbox: SimpleQueue[tuple["_SuperNode", Message]]
    next_hello_at: float | None = 0.0
    """When to ask for its `Hello`, or None once it has been asked."""

    def send(self, message: Message) -> None:
        self.outbox.put((self, message))

    def cancel(self, message_id: str) -> None:
        """Do nothing, as Flower cannot take a message back. The reply will be ignored."""

    def close(self, reason: str) -> None:
        """Do nothing, as Flower cannot disconnect a node. It is sent no more messages."""


@contextmanager
def accept_supernodes(grid: Grid, admission: Admission) -> Iterator[None]:
    """Relay between the gateway's children and Flower's ``grid`` for the length of the block."""
    stopped = threading.Event()
    thread = threading.Thread(
        target=_SuperLinkRelay(grid, admission).run, args=(stopped,), daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


class _SuperLinkRelay:
    def __init__(self, grid: Grid, admission: Admission) -> None:
        self._grid = grid
        self._admission = admission
        self._children = admission.children
        self._outbox: SimpleQueue[tuple[_SuperNode, Message]] = SimpleQueue()
        self._nodes: dict[int, _SuperNode] = {}
        self._awaited: dict[str, tuple[_SuperNode, Message | None]] = {}
        """Maps Flower's message id to the node and the original message, or None for a hello."""

    def run(self, stopped: threading.Event) -> None:
        refreshed_at = 0.0
        try:
            while not stopped.is_set():
                if time.monotonic() - refreshed_at > _REFRESH_SECONDS:
                    refreshed_at = time.monotonic()
                    self._refresh_nodes()
                self._flush_outbox()
                for reply in self._grid.pull_messages(list(self._awaited)) if self._awaited else ():
                    self._handle_reply(reply)
        except Exception:
            # The run ends with its ServerApp, and `fedids gateway` then starts another.
            _log.exception("lost the SuperLink")
            os._exit(1)

    def _refresh_nodes(self) -> None:
        """Notice nodes that have come or gone. Each is known by the key that it logged in with."""
        names = {self._children.key_of(name): name for name in self._children}
        online = {
            info.node_id: name
            for info in self._grid.get_nodes()
            if (name := names.get(key_id(load_pem_public_key(info.public_key))))
        }
        for node_id in self._nodes.keys() - online.keys():
            gone = self._nodes.pop(node_id)
            self._children.detach(gone.name, gone)
        for node_id, name in online.items():
            node = self._nodes.setdefault(node_id, _SuperNode(name, node_id, self._outbox))
            if node.next_hello_at is not None and time.monotonic() >= node.next_hello_at:
                node.next_hello_at = None
                self._push(node, Message(RecordDict(), node_id, HELLO), None)

    def _flush_outbox(self) -> None:
        try:
            node, original = self._outbox.get(timeout=_POLL_SECONDS)
            while True:
                kind, group = original.metadata.message_type, original.metadata.group_id
                self._push(
                    node, Message(original.content, node.node_id, kind, group_id=group), original
                )
                node, original = self._outbox.get_nowait()
        except Empty:
            return

    def _push(self, node: _SuperNode, message: Message, original: Message | None) -> None:
        for message_id in filter(None, self._grid.push_messages([message])):
            self._awaited[message_id] = (node, original)

    def _handle_reply(self, reply: Message) -> None:
        if not (awaited := self._awaited.pop(reply.metadata.reply_to_message_id, None)):
            return
        node, original = awaited
        if original is None:
            self._admit(node, reply)
            return
        self._children.receive_reply(node.name, node, as_reply_to(reply, original))
        if original.metadata.group_id:
            self._children.update_status(
                node.name, round=int(original.metadata.group_id.split(".")[0])
            )

    def _admit(self, node: _SuperNode, reply: Message) -> None:
        try:
            hello = self._admission.check_hello_reply(node.name, reply)
        except RefusedError as refusal:
            _log.warning("refused %s: %s", node.name, refusal)
            self._children.set_problem(node.name, str(refusal))
            node.next_hello_at = time.monotonic() + _HELLO_RETRY_SECONDS
            return
        if self._nodes.get(node.node_id) is node and node.name in self._children:
            self._children.attach(node.name, node, hello.status)
