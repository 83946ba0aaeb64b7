"""The parent's end of the link: a gRPC server, with all its streams on one thread."""

import asyncio
import logging
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any

import grpc
from cryptography import x509

from shared_models.deployment.children import Children
from shared_models.deployment.identity import Identity
from shared_models.deployment.link import liveness
from shared_models.deployment.link.admission import Admission, RefusedError
from shared_models.deployment.link.frames import (
    METHOD,
    OPTIONS,
    SERVICE,
    Assembler,
    Hello,
    Kind,
    frame,
    pieces_of,
    too_large,
)
from shared_models.deployment.link.resolving import as_text, resolve
from shared_models.deployment.node_folder import Credentials
from shared_models.deployment.status import MAX_PROBLEM_LENGTH, NodeStatus
from shared_models.federation.flower import Message, error_reply, from_bytes, to_bytes
from shared_models.util.errors import InputError

_HELLO_SECONDS = 30
_ROLL_CALL_SECONDS = 3
_EXPIRY_CHECK_SECONDS = 60
_MOST_REFUSALS_KEPT = 1000
_WRITERS_AT_ONCE, _TURN_SECONDS = 16, 0.5
"""Each write holds copies of its message, so streams take turns. A slow one loses its turn."""
_SERVER_OPTIONS = [
    ("grpc.so_reuseport", 0),  # or a second server would silently share the port
    ("grpc.max_concurrent_streams", 1),
    ("grpc.server_handshake_timeout_ms", _HELLO_SECONDS * 1000),
    ("grpc.max_connection_idle_ms", _HELLO_SECONDS * 1000),
]

_log = logging.getLogger(__name__)


@contextmanager
def listen_for_children(
    address: str, credentials: Credentials, admission: Admission
) -> Iterator[None]:
    started: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = Future()
    endpoints = resolve(address)

    async def serve() -> None:
        server = grpc.aio.server(options=OPTIONS + _SERVER_OPTIONS)
        join = grpc.stream_stream_rpc_method_handler(_Door(admission).join)
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(SERVICE, {METHOD: join})]
        )
        tls = grpc.ssl_server_credentials(
            [(credentials.key, credentials.certificate)],
            root_certificates=credentials.authority,
            require_client_auth=True,
        )
        ports = []
        for endpoint in endpoints:
            with suppress(RuntimeError):  # a name may also stand for addresses that the box lacks
                ports.append(server.add_secure_port(as_text(*endpoint), tls))
        if not ports:
            problem = "the port is taken, or the address is not of this box; change `listen`"
            started.set_exception(InputError(f"cannot listen on {address}: {problem}"))
            return
        await server.start()
        stop = asyncio.Event()
        started.set_result((asyncio.get_running_loop(), stop))
        await stop.wait()
        await server.stop(None)
        # Streams end by themselves now. Cancelled with the loop, gRPC would print a traceback each.
        if streams := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(streams, timeout=_ROLL_CALL_SECONDS)

    thread = threading.Thread(target=lambda: asyncio.run(serve()), name="link", daemon=True)
    thread.start()
    loop, stop = started.result()
    _log.info("%s listens on %s", admission.parent, address)
    try:
        yield
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()


class _Stream:
    """One child's connection. ``send``, ``withdraw`` and ``close`` come from any thread."""

    def __init__(
        self, identity: Identity, context: Any, children: Children, turns: asyncio.Semaphore
    ) -> None:
        self._identity = identity
        self._context = context
        self._children = children
        self._turns = turns
        self._loop = asyncio.get_running_loop()
        self._outbox: dict[str, Message | bytes] = {"welcome": frame(Kind.WELCOME)}
        self._has_mail = asyncio.Event()
        self._present = asyncio.Event()
        self._silence = liveness.Silence()
        self._ended: asyncio.Future[str | None] = self._loop.create_future()

    def send(self, message: Message) -> None:
        self._on_loop(self._queue, message.metadata.message_id, message)

    def withdraw(self, message_id: str) -> None:
        self._on_loop(self._withdraw, message_id)

    def close(self, reason: str) -> None:
        self._on_loop(self._end, reason)

    async def answers_roll_call(self) -> bool:
        self._present.clear()
        self._queue("roll call", frame(Kind.ROLL_CALL))
        with suppress(TimeoutError):
            await asyncio.wait_for(self._present.wait(), _ROLL_CALL_SECONDS)
        return self._present.is_set()

    async def run(self) -> str | None:
        """Until the child goes, or must go for the reason that this returns."""
        jobs = (self._read, self._write, self._end_on_silence, self._outlive)
        tasks = [asyncio.create_task(job()) for job in jobs]
        for task in tasks:
            task.add_done_callback(self._task_ended)
        try:
            return await self._ended
        finally:
            for task in tasks:
                task.cancel()

    def _on_loop(self, action: Any, *arguments: object) -> None:
        with suppress(RuntimeError):  # the server has stopped
            self._loop.call_soon_threadsafe(action, *arguments)

    def _queue(self, key: str, item: Message | bytes) -> None:
        self._outbox[key] = item
        self._has_mail.set()

    def _withdraw(self, message_id: str) -> None:
        if self._outbox.pop(message_id, None) is None:
            self._queue(f"not {message_id}", frame(Kind.WITHDRAW, message_id))

    def _end(self, reason: str | None) -> None:
        if not self._ended.done():
            self._ended.set_result(reason)

    def _task_ended(self, task: asyncio.Task[str | None]) -> None:
        self._end(None if task.cancelled() or task.exception() else task.result())

    async def _write(self) -> str | None:
        while True:
            while self._outbox:
                async with asyncio.TaskGroup() as writing, self._turns:
                    if self._outbox:  # it may have been withdrawn meanwhile
                        written = writing.create_task(self._write_frame(self._next_frame()))
                        await asyncio.wait([written], timeout=_TURN_SECONDS)
            self._has_mail.clear()
            try:
                async with asyncio.timeout(liveness.HEARTBEAT_SECONDS):
                    await self._has_mail.wait()
            except TimeoutError:
                self._queue("heartbeat", frame(Kind.HEARTBEAT))

    async def _write_frame(self, data: bytes) -> None:
        for piece in pieces_of(data):
            await self._context.write(piece)

    def _next_frame(self) -> bytes:
        """Messages are serialised last, so that those that wait share their content."""
        item = self._outbox.pop(next(iter(self._outbox)))
        if isinstance(item, bytes):
            return item
        data = frame(Kind.MESSAGE, to_bytes(item))
        if fault := too_large(data):
            self._children.receive_reply(self._identity.name, self, error_reply(item, fault))
            return frame(Kind.WITHDRAW, item.metadata.message_id)
        return data

    async def _read(self) -> str | None:
        assembler = Assembler()
        while (piece := await self._context.read()) is not grpc.aio.EOF:
            self._silence.reset()
            try:
                if whole := assembler.add(piece):
                    self._take(*whole)
            except Exception as error:  # the bytes are a child's
                return f"a frame from {self._identity.name} cannot be read ({type(error).__name__})"
            del whole, piece  # or every idle stream would hold its last reply
        return None

    def _take(self, kind: Kind, body: bytes) -> None:
        name = self._identity.name
        self._present.set()
        if kind is Kind.MESSAGE:
            self._children.receive_reply(name, self, from_bytes(body))
        elif kind is Kind.STATUS:
            self._children.report(name, self, NodeStatus.model_validate_json(body))

    async def _end_on_silence(self) -> str | None:
        while left := self._silence.seconds_left():
            await asyncio.sleep(left)
        name, seconds = self._identity.name, liveness.SILENCE_SECONDS
        _log.warning("nothing has come from %s for %g s", name, seconds)
        return None

    async def _outlive(self) -> str | None:
        """TLS looks at a certificate only once, and a stream may last for years."""
        while not (fault := self._identity.time_fault()):
            await asyncio.sleep(_EXPIRY_CHECK_SECONDS)
        return fault


class _Door:
    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._children = admission.children
        self._refusals: dict[str, str] = {}
        self._turns = asyncio.Semaphore(_WRITERS_AT_ONCE)

    async def join(self, requests: object, context: Any) -> None:
        [pem] = context.auth_context()["x509_pem_cert"]
        identity = Identity.of(x509.load_pem_x509_certificate(pem))
        name = identity.name
        # Otherwise the first write sends them, and a refusal during that write never arrives.
        await context.send_initial_metadata(())
        try:
            self._admission.check_identity(identity)
            hello = await self._hello(name, context)
            await self._make_room(name)
            self._admission.check_identity(identity)  # it may have been revoked meanwhile
        except RefusedError as refusal:
            await self._refuse(identity, context, str(refusal))
        self._refusals.pop(name, None)
        stream = _Stream(identity, context, self._children, self._turns)
        self._children.attach(name, stream, hello.status)
        try:
            reason = await stream.run()
        finally:
            self._children.detach(name, stream)
        if reason:
            await self._refuse(identity, context, reason)

    async def _hello(self, name: str, context: Any) -> Hello:
        assembler, whole = Assembler(), None
        try:
            async with asyncio.timeout(_HELLO_SECONDS):
                while whole is None:
                    whole = assembler.add(await context.read())
        except (TimeoutError, ValueError):
            raise RefusedError(f"{name} sent no greeting") from None
        kind, body = whole
        return self._admission.check_hello(name, body if kind is Kind.HELLO else b"")

    async def _make_room(self, name: str) -> None:
        """A box that lost power leaves its old stream open. A twin's stream still answers."""
        while isinstance(earlier := self._children.connection_of(name), _Stream):
            if await earlier.answers_roll_call():
                raise RefusedError(f"{name} is already connected; run its folder on one box only")
            self._children.detach(name, earlier)
            earlier.close(f"{name} has connected again")

    async def _refuse(self, identity: Identity, context: Any, reason: str) -> None:
        name = identity.name
        if self._refusals.get(name) != reason:
            _log.warning("refused %s: %s", name, reason)
            if len(self._refusals) < _MOST_REFUSALS_KEPT:
                self._refusals[name] = reason
        if self._children.key_of(name) == identity.key and not self._children.connection_of(name):
            self._children.update_status(name, problem=reason[:MAX_PROBLEM_LENGTH])
        await context.abort(grpc.StatusCode.PERMISSION_DENIED, reason)
