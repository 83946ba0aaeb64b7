"""Stock SuperNodes as a gateway's edges. One thread carries all traffic with the SuperLink."""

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
from shared_models.deployment.link.greeting import check_greeting
from shared_models.deployment.status import MAX_PROBLEM_LENGTH
from shared_models.federation.flower import Grid, Message, RecordDict, as_reply_to

_POLL_SECONDS = 0.25
_ROLL_SECONDS = 2
_ASK_AGAIN_SECONDS = 30

_log = logging.getLogger(__name__)


@dataclass(eq=False)
class _SuperNode:
    name: str
    node_id: int
    outbox: SimpleQueue[tuple["_SuperNode", Message]]
    greet_from: float | None = 0.0
    """When to ask for its greeting; None once asked."""

    def send(self, message: Message) -> None:
        self.outbox.put((self, message))

    def withdraw(self, message_id: str) -> None:
        """Flower cannot take a message back. Its reply will find nobody waiting."""

    def close(self, reason: str) -> None:
        """Flower cannot cut a node off. It is sent nothing more."""


@contextmanager
def accept_supernodes(grid: Grid, admission: Admission) -> Iterator[None]:
    stopped = threading.Event()
    thread = threading.Thread(target=_Post(grid, admission).run, args=(stopped,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


class _Post:
    def __init__(self, grid: Grid, admission: Admission) -> None:
        self._grid = grid
        self._admission = admission
        self._children = admission.children
        self._outbox: SimpleQueue[tuple[_SuperNode, Message]] = SimpleQueue()
        self._nodes: dict[int, _SuperNode] = {}
        self._awaited: dict[str, tuple[_SuperNode, Message | None]] = {}
        """By Flower's id: the node, and our own message, or None for a greeting."""

    def run(self, stopped: threading.Event) -> None:
        called = 0.0
        try:
            while not stopped.is_set():
                if time.monotonic() - called > _ROLL_SECONDS:
                    called = time.monotonic()
                    self._call_roll()
                self._push_waiting()
                for reply in self._grid.pull_messages(list(self._awaited)) if self._awaited else ():
                    self._take(reply)
        except Exception:
            # The run ends with its ServerApp, and `fedids gateway` then starts another.
            _log.exception("lost the SuperLink")
            os._exit(1)

    def _call_roll(self) -> None:
        """A node's name comes from the key that it has proved to the SuperLink."""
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
            if node.greet_from is not None and time.monotonic() >= node.greet_from:
                node.greet_from = None
                self._push(node, Message(RecordDict(), node_id, HELLO), None)

    def _push_waiting(self) -> None:
        try:
            node, ours = self._outbox.get(timeout=_POLL_SECONDS)
            while True:
                kind, group = ours.metadata.message_type, ours.metadata.group_id
                self._push(node, Message(ours.content, node.node_id, kind, group_id=group), ours)
                node, ours = self._outbox.get_nowait()
        except Empty:
            return

    def _push(self, node: _SuperNode, message: Message, ours: Message | None) -> None:
        for message_id in filter(None, self._grid.push_messages([message])):
            self._awaited[message_id] = (node, ours)

    def _take(self, reply: Message) -> None:
        if not (awaited := self._awaited.pop(reply.metadata.reply_to_message_id, None)):
            return
        node, ours = awaited
        if ours is None:
            self._admit(node, reply)
            return
        self._children.receive_reply(node.name, node, as_reply_to(reply, ours))
        if ours.metadata.group_id:
            self._children.update_status(node.name, round=int(ours.metadata.group_id.split(".")[0]))

    def _admit(self, node: _SuperNode, reply: Message) -> None:
        try:
            hello = check_greeting(self._admission, node.name, reply)
        except RefusedError as refusal:
            _log.warning("refused %s: %s", node.name, refusal)
            self._children.update_status(node.name, problem=str(refusal)[:MAX_PROBLEM_LENGTH])
            node.greet_from = time.monotonic() + _ASK_AGAIN_SECONDS
            return
        if self._nodes.get(node.node_id) is node and node.name in self._children:
            self._children.attach(node.name, node, hello.status)
