"""A parent's children, whether connected or not, and the messages that wait for them.

A message waits for a child that has been away for less than the grace time, and is sent again if
the child goes away before it answers. Requests are complete in themselves, so a node that restarts
in time changes nothing in the run.
"""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from shared_models.deployment.identity import Role
from shared_models.deployment.status import NodeStatus
from shared_models.federation.flower import Message, error_reply
from shared_models.federation.grid import NOT_CONNECTED, Deliver

_MOST_SENDS = 3
"""Of one message. A child that dies of it each time must not hold the round up."""

_log = logging.getLogger(__name__)


class Connection(Protocol):
    """The way to one child. No method may block."""

    def send(self, message: Message) -> None: ...

    def withdraw(self, message_id: str) -> None: ...

    def close(self, reason: str) -> None: ...


@dataclass
class _Pending:
    message: Message
    reply: Future[Message] = field(default_factory=Future)
    sends: int = 0

    def settle(self, reply: Message) -> None:
        with suppress(InvalidStateError):  # the round has ended without it
            self.reply.set_result(reply)


@dataclass
class _Child:
    key: str
    status: NodeStatus
    away_since: float = field(default_factory=time.monotonic)
    connection: Connection | None = None
    letters: dict[str, _Pending] = field(default_factory=dict)


class Children(Mapping[str, Deliver]):
    """Safe to use from any thread."""

    def __init__(self, role: Role, grace: float, last_known: tuple[NodeStatus, ...] = ()) -> None:
        self.role = role
        self.grace = grace
        self._last_known = {status.name: status for status in last_known}
        self._children: dict[str, _Child] = {}
        self._lock = threading.RLock()

    def __getitem__(self, name: str) -> Deliver:
        return partial(self._post, self._children[name])

    def __iter__(self) -> Iterator[str]:
        with self._lock:
            return iter(list(self._children))

    def __len__(self) -> int:
        return len(self._children)

    def key_of(self, name: str) -> str | None:
        return child.key if (child := self._children.get(name)) else None

    def connection_of(self, name: str) -> Connection | None:
        return child.connection if (child := self._children.get(name)) else None

    def statuses(self) -> tuple[NodeStatus, ...]:
        with self._lock:
            return tuple(child.status for _, child in sorted(self._children.items()))

    def away(self) -> set[str]:
        """Those whose grace has run out."""
        with self._lock:
            return {name for name, child in self._children.items() if self._is_lost(child)}

    def enrol(self, keys: Mapping[str, str]) -> None:
        """Make these the children. Any other is cut off at once."""
        with self._lock:
            for name, child in list(self._children.items()):
                if keys.get(name) != child.key:
                    _log.warning("%s is revoked", name)
                    del self._children[name]
                    if child.connection is not None:
                        child.connection.close(f"{name} has been revoked")
                    self._give_up(child, "revoked")
            for name in keys.keys() - self._children.keys():
                status = self._last_known.pop(name, NodeStatus(name=name, role=self.role))
                self._children[name] = _Child(keys[name], status)

    def attach(self, name: str, connection: Connection, status: NodeStatus) -> None:
        with self._lock:
            child = self._children[name]
            child.connection = connection
            self.report(name, connection, status)
            _log.info("%s has joined", name)
            for letter in list(child.letters.values()):
                self._send(child, letter)

    def detach(self, name: str, connection: Connection) -> None:
        with self._lock:
            if child := self._behind(name, connection):
                child.connection, child.away_since = None, time.monotonic()
                child.status = child.status.as_disconnected(time.time())
                _log.info("%s has left", name)

    def report(self, name: str, connection: Connection, status: NodeStatus) -> None:
        """A child speaks for itself, and a gateway for its edges, but not about who they are."""
        beneath = status.children if self.role == "gateway" else ()
        edges = tuple(edge.replace(role="edge", children=()) for edge in beneath)
        with self._lock:
            if child := self._behind(name, connection):
                child.status = status.replace(
                    name=name,
                    role=self.role,
                    connected=True,
                    last_seen=None,
                    stands_out=None,
                    children=edges,
                )

    def update_status(self, name: str, **facts: object) -> None:
        with self._lock:
            if child := self._children.get(name):
                child.status = child.status.replace(**facts)

    def receive_reply(self, name: str, connection: Connection, reply: Message) -> None:
        """A reply counts only for a message that this child has and that is still awaited."""
        with self._lock:
            child = self._behind(name, connection)
            if child and (letter := child.letters.get(reply.metadata.reply_to_message_id)):
                letter.settle(reply)

    def expire(self) -> None:
        """Stop waiting for children whose grace has run out."""
        with self._lock:
            for child in self._children.values():
                if child.letters and self._is_lost(child):
                    self._give_up(child, NOT_CONNECTED)

    def _behind(self, name: str, connection: Connection) -> _Child | None:
        child = self._children.get(name)
        return child if child and child.connection is connection else None

    def _is_lost(self, child: _Child) -> bool:
        return child.connection is None and time.monotonic() - child.away_since >= self.grace

    def _post(self, child: _Child, message: Message) -> Future[Message]:
        letter, message_id = _Pending(message), message.metadata.message_id
        with self._lock:
            child.letters[message_id] = letter
            letter.reply.add_done_callback(partial(self._forget, child, message_id))
            if self._is_lost(child):
                self._give_up(child, NOT_CONNECTED)
            else:
                self._send(child, letter)
        return letter.reply

    def _send(self, child: _Child, letter: _Pending) -> None:
        if child.connection is None:
            return
        letter.sends += 1
        if letter.sends > _MOST_SENDS:
            letter.settle(error_reply(letter.message, "left each time before it answered"))
        else:
            child.connection.send(letter.message)

    def _forget(self, child: _Child, message_id: str, reply: Future[Message]) -> None:
        with self._lock:
            del child.letters[message_id]
            if reply.cancelled() and child.connection is not None:
                child.connection.withdraw(message_id)

    def _give_up(self, child: _Child, reason: str) -> None:
        for letter in list(child.letters.values()):
            letter.settle(error_reply(letter.message, reason))
