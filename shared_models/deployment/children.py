"""Tracks a parent's children, connected or not, and the messages that await their replies.

A message waits for a child that has been disconnected for less than the grace time. It is sent
again if the child disconnects before it replies. Each request is self-contained, so a node that
restarts in time changes nothing in the run.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from shared_models.deployment.identity import Role
from shared_models.deployment.status import NodeStatus, truncate
from shared_models.federation.absence import Cause, not_connected_reply
from shared_models.federation.flower import Message, error_reply
from shared_models.federation.grid import Deliver

_MAX_SENDS = 3
"""The limit on sends of one message, so that a child that crashes on it cannot stall a round."""

_log = logging.getLogger(__name__)


class Connection(Protocol):
    """The transport to one child. No method may block."""

    def send(self, message: Message) -> None: ...

    def cancel(self, message_id: str) -> None: ...

    def close(self, reason: str) -> None: ...


@dataclass
class _Pending:
    """A message that has not been answered yet."""

    message: Message
    reply: Future[Message] = field(default_factory=Future)
    sends: int = 0

    def resolve(self, reply: Message) -> None:
        with suppress(InvalidStateError):  # the round has ended without it
            self.reply.set_result(reply)


@dataclass
class _Child:
    key: str
    status: NodeStatus
    disconnected_at: float = field(default_factory=time.monotonic)
    connection: Connection | None = None
    pending: dict[str, _Pending] = field(default_factory=dict)


class Children(Mapping[str, Deliver]):
    """Maps each child's name to a function that sends it a message. It is thread-safe."""

    def __init__(self, role: Role, grace: float, last_known: tuple[NodeStatus, ...] = ()) -> None:
        self.role = role
        self.grace = grace
        self._last_known = {status.name: status for status in last_known}
        self._children: dict[str, _Child] = {}
        self._lock = threading.RLock()

    def __getitem__(self, name: str) -> Deliver:
        return partial(self._submit, self._children[name])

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
        """Return the children that have been disconnected for longer than the grace time."""
        with self._lock:
            return {name for name, child in self._children.items() if self._is_past_grace(child)}

    def enrol(self, keys: Mapping[str, str]) -> None:
        """Set the children, by name and key id. Any other child is revoked and disconnected."""
        with self._lock:
            for name, child in list(self._children.items()):
                if keys.get(name) != child.key:
                    _log.warning("%s is revoked", name)
                    del self._children[name]
                    if child.connection is not None:
                        child.connection.close(f"{name} has been revoked")
                    self._fail_pending(child, partial(error_reply, reason="revoked"))
            for name in keys.keys() - self._children.keys():
                status = self._last_known.pop(name, NodeStatus(name=name, role=self.role))
                self._children[name] = _Child(keys[name], status)

    def attach(self, name: str, connection: Connection, status: NodeStatus) -> None:
        """Record that a child has connected, and send it the messages that were waiting."""
        with self._lock:
            child = self._children[name]
            child.connection = connection
            self.set_status(name, connection, status)
            _log.info("%s has joined", name)
            for request in list(child.pending.values()):
                self._send(child, request)

    def detach(self, name: str, connection: Connection) -> None:
        with self._lock:
            if child := self._child_on(name, connection):
                child.connection, child.disconnected_at = None, time.monotonic()
                child.status = child.status.as_disconnected(time.time())
                _log.info("%s has left", name)

    def set_status(self, name: str, connection: Connection, status: NodeStatus) -> None:
        """Store the status that a child reports, without trusting the name or roles in it."""
        reported = status.children if self.role == "gateway" else ()
        edges = tuple(edge.replace(role="edge", children=()) for edge in reported)
        with self._lock:
            if child := self._child_on(name, connection):
                child.status = status.replace(
                    name=name,
                    role=self.role,
                    connected=True,
                    last_seen=None,
                    stands_out=None,
                    children=edges,
                )

    def update_status(self, name: str, **fields: object) -> None:
        with self._lock:
            if child := self._children.get(name):
                child.status = child.status.replace(**fields)

    def set_problem(self, name: str, text: str) -> None:
        self.update_status(name, problem=truncate(text))

    def receive_reply(self, name: str, connection: Connection, reply: Message) -> None:
        """Accept a reply only if its message was sent to this child and is still awaited."""
        with self._lock:
            child = self._child_on(name, connection)
            if child and (request := child.pending.get(reply.metadata.reply_to_message_id)):
                request.resolve(reply)

    def expire(self) -> None:
        """Stop waiting for children whose grace has run out."""
        with self._lock:
            for child in self._children.values():
                if child.pending and self._is_past_grace(child):
                    self._fail_pending(child, not_connected_reply)

    def _child_on(self, name: str, connection: Connection) -> _Child | None:
        """Return the child, unless it has been revoked or has a newer connection."""
        child = self._children.get(name)
        return child if child and child.connection is connection else None

    def _is_past_grace(self, child: _Child) -> bool:
        return child.connection is None and time.monotonic() - child.disconnected_at >= self.grace

    def _submit(self, child: _Child, message: Message) -> Future[Message]:
        request, message_id = _Pending(message), message.metadata.message_id
        with self._lock:
            child.pending[message_id] = request
            request.reply.add_done_callback(partial(self._remove_pending, child, message_id))
            if self._is_past_grace(child):
                self._fail_pending(child, not_connected_reply)
            else:
                self._send(child, request)
        return request.reply

    def _send(self, child: _Child, request: _Pending) -> None:
        if child.connection is None:
            return
        request.sends += 1
        if request.sends > _MAX_SENDS:
            reason = "left each time before it answered"
            request.resolve(error_reply(request.message, reason, Cause.KEPT_LEAVING))
        else:
            child.connection.send(request.message)

    def _remove_pending(self, child: _Child, message_id: str, reply: Future[Message]) -> None:
        with self._lock:
            del child.pending[message_id]
            if reply.cancelled() and child.connection is not None:
                child.connection.cancel(message_id)

    def _fail_pending(self, child: _Child, reply_to: Callable[[Message], Message]) -> None:
        for request in list(child.pending.values()):
            request.resolve(reply_to(request.message))
