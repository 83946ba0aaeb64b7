"""The child's end of the link. It connects, reconnects, and passes messages to a ClientApp."""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue

import grpc

from shared_models.deployment.identity import tls_name
from shared_models.deployment.link import liveness
from shared_models.deployment.link.diagnosis import diagnose
from shared_models.deployment.link.frames import (
    GRPC_OPTIONS,
    METHOD,
    SERVICE,
    VERSION,
    Assembler,
    Hello,
    Kind,
    frame,
    size_problem,
    split_frame,
)
from shared_models.deployment.link.resolver import grpc_target, resolve
from shared_models.deployment.node_config import Parent
from shared_models.deployment.node_folder import Credentials
from shared_models.deployment.runtime import NodeRuntime
from shared_models.deployment.status import NodeStatus
from shared_models.federation.flower import (
    ClientApp,
    Message,
    error_reply,
    from_bytes,
    new_context,
    to_bytes,
)
from shared_models.util.cancellation import cancelled_on
from shared_models.util.errors import InputError

_MIN_BACKOFF, _MAX_BACKOFF = 0.25, 5.0
_CLOSE_SECONDS = 2
_MAX_PENDING = 8
"""The limit on unanswered messages. An honest parent has at most one request and one model out."""

_log = logging.getLogger(__name__)


def _open_channel(target: str, parent: Parent, credentials: Credentials) -> grpc.Channel:
    tls = grpc.ssl_channel_credentials(
        credentials.authority, credentials.key, credentials.certificate
    )
    options = [
        ("grpc.default_authority", tls_name(parent.key)),
        ("grpc.enable_http_proxy", 0),
        ("grpc.enable_retries", 0),
        ("grpc.use_local_subchannel_pool", 1),  # or a new channel inherits the old one's back-off
    ]
    return grpc.secure_channel(target, tls, GRPC_OPTIONS + options)


def _close_channel(channel: grpc.Channel) -> None:
    """gRPC waits for a write in progress, which on a dead link lasts until TCP gives up."""
    closing = threading.Thread(target=channel.close, daemon=True)
    closing.start()
    closing.join(_CLOSE_SECONDS)


@dataclass
class _Session:
    """The state of one connection to the parent. A reconnection starts a new session."""

    outbox: SimpleQueue[bytes | None] = field(default_factory=SimpleQueue)
    pending: dict[str, tuple[Message, threading.Event]] = field(default_factory=dict)
    sent_status: NodeStatus | None = None
    is_admitted: bool = False
    silence: liveness.SilenceTimer = field(default_factory=liveness.SilenceTimer)
    ended: threading.Event = field(default_factory=threading.Event)

    def pieces_to_send(self) -> Iterator[bytes]:
        while True:
            try:
                data = self.outbox.get(timeout=liveness.HEARTBEAT_SECONDS)
            except Empty:
                data = frame(Kind.HEARTBEAT)
            if data is None:
                return
            yield from split_frame(data)

    def receive_frames(self, call: grpc.Call) -> Iterator[tuple[Kind, bytes]]:
        """Yield the parent's frames, and cancel the call if the parent falls silent."""
        self.silence.reset()
        threading.Thread(target=self._cancel_on_silence, args=(call,), daemon=True).start()
        assembler = Assembler()
        for piece in call:
            self.silence.reset()
            if received := assembler.add(piece):
                yield received

    def _cancel_on_silence(self, call: grpc.Call) -> None:
        while left := self.silence.seconds_left():
            if self.ended.wait(left):
                return
        call.cancel()

    def end(self) -> None:
        self.ended.set()
        self.outbox.put(None)
        for message_id in list(self.pending):
            self.cancel(message_id)

    def cancel(self, message_id: str) -> None:
        if work := self.pending.pop(message_id, None):
            _, cancelled = work
            cancelled.set()


class Uplink:
    """A node's connection to its parent."""

    def __init__(
        self,
        node: NodeRuntime,
        parent: Parent,
        features: str,
        *,
        columns: Callable[[], Sequence[str]] = tuple,
        on_disconnect: Callable[[], None] = lambda: None,
    ) -> None:
        self._node = node
        self._parent = parent
        self._features = features
        self._columns = columns
        self._on_disconnect = on_disconnect
        self._work: SimpleQueue[tuple[_Session, str] | None] = SimpleQueue()
        self._session = _Session()
        self._channel: grpc.Channel | None = None
        self._stopped = threading.Event()

    def serve(self, app: ClientApp) -> None:
        """Answer messages on this thread, one at a time, until ``stop`` or an interrupt."""
        self._node.tasks.append(self._send_status)
        threading.Thread(target=self._keep_connected, name="uplink", daemon=True).start()
        try:
            while work := self._work.get():
                self._answer(app, *work)
        finally:
            self.stop()

    def stop(self) -> None:
        self._stopped.set()
        self._work.put(None)
        if self._channel is not None:
            _close_channel(self._channel)

    def _answer(self, app: ClientApp, session: _Session, message_id: str) -> None:
        if not (work := session.pending.get(message_id)):
            return
        message, cancelled = work
        try:
            with cancelled_on(cancelled):
                reply = app(message, new_context())
        except Exception as error:  # Flower raises for a type of message that the app lacks
            reply = error_reply(message, f"cannot handle this message ({type(error).__name__})")
        if session.pending.pop(message_id, None):
            data = frame(Kind.MESSAGE, to_bytes(reply))
            if problem := size_problem(data):
                data = frame(Kind.MESSAGE, to_bytes(error_reply(message, problem)))
            session.outbox.put(data)

    def _send_status(self) -> None:
        session, status = self._session, self._node.status()
        if session.is_admitted and status != session.sent_status and session.outbox.empty():
            session.sent_status = status
            session.outbox.put(frame(Kind.STATUS, status.model_dump_json(exclude_defaults=True)))

    def _keep_connected(self) -> None:
        backoff = _MIN_BACKOFF
        while not self._stopped.is_set():
            self._session, began = _Session(), time.monotonic()
            try:
                problem = self._run_session(self._session)
            except InputError as error:
                problem = str(error)
            except Exception as error:  # the parent may have sent anything
                problem = f"{self._parent.name} sent an unreadable frame ({type(error).__name__})"
            if self._stopped.is_set():
                return
            self._node.set_problem("link", problem)
            self._on_disconnect()
            was_stable = self._session.is_admitted and time.monotonic() - began > _MAX_BACKOFF
            backoff = _MIN_BACKOFF if was_stable else min(2 * backoff, _MAX_BACKOFF)
            # The jitter keeps the children of a restarted parent from all connecting at once.
            self._stopped.wait(backoff * random.uniform(0.5, 1))

    def _run_session(self, session: _Session) -> str:
        """Connect and stay connected for as long as possible, then return why the session ended."""
        credentials = self._node.folder.credentials()
        endpoints = resolve(self._parent.address)
        hello = Hello(
            version=VERSION,
            features=self._features,
            columns=list(self._columns()),
            status=self._node.status().replace(problem=None),
        )
        session.outbox.put(frame(Kind.HELLO, hello.model_dump_json()))
        channel = self._channel = _open_channel(grpc_target(endpoints), self._parent, credentials)
        try:
            join = channel.stream_stream(f"/{SERVICE}/{METHOD}")
            for kind, body in session.receive_frames(join(session.pieces_to_send())):
                self._handle_frame(session, kind, body)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.PERMISSION_DENIED:
                return f"refused by {self._parent.name}: {error.details():.400}"
            if not session.is_admitted and not self._stopped.is_set():
                return diagnose(self._node.folder, self._parent, endpoints, credentials.authority)
        finally:
            _close_channel(channel)
            session.end()
        return f"lost the connection to {self._parent.name}; reconnecting"

    def _handle_frame(self, session: _Session, kind: Kind, body: bytes) -> None:
        if kind is Kind.WELCOME:
            self._node.set_problem("link", None)
            session.is_admitted = True
            _log.info("%s has joined %s", self._node.name, self._parent.name)
        elif kind is Kind.MESSAGE:
            if len(session.pending) >= _MAX_PENDING:
                raise ValueError("too many messages at once")
            message = from_bytes(body)
            session.pending[message.metadata.message_id] = (message, threading.Event())
            self._work.put((session, message.metadata.message_id))
        elif kind is Kind.CANCEL:
            session.cancel(body.decode())
        elif kind is Kind.PING and session.outbox.qsize() < _MAX_PENDING:
            session.outbox.put(frame(Kind.PING))
