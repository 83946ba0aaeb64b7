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
    GRPC_OPTIONS,
    METHOD,
    SERVICE,
    Assembler,
    Hello,
    Kind,
    frame,
    size_problem,
    split_frame,
)
from shared_models.deployment.link.resolver import resolve
from shared_models.deployment.node_folder import Credentials
from shared_models.deployment.status import NodeStatus
from shared_models.federation.flower import Message, error_reply, from_bytes, to_bytes
from shared_models.util.addresses import join_address
from shared_models.util.errors import InputError

_HELLO_SECONDS = 30
_PING_SECONDS = 3
_EXPIRY_CHECK_SECONDS = 60
_MAX_REFUSALS_KEPT = 1000
_MAX_WRITERS, _WRITE_SLOT_SECONDS = 16, 0.5
"""Each write holds copies of its message in memory, so only a few streams may write at once. A slow
write gives up its slot after this time, and carries on without one."""
_SHUTDOWN_SECONDS = 3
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
    """Run the server on a background thread for the length of the block."""
    started: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = Future()
    endpoints = resolve(address)

    async def serve() -> None:
        server = grpc.aio.server(options=GRPC_OPTIONS + _SERVER_OPTIONS)
        join = grpc.stream_stream_rpc_method_handler(_LinkService(admission).join)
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
                ports.append(server.add_secure_port(join_address(*endpoint), tls))
        if not ports:
            problem = "the port is taken, or the address is not of this box; change `listen`"
            started.set_exception(InputError(f"cannot listen on {address}: {problem}"))
            return
        await server.start()
        stop = asyncio.Event()
        started.set_result((asyncio.get_running_loop(), stop))
        await stop.wait()
        await server.stop(None)
        # Let the streams end. If the loop cancelled them, gRPC would print a traceback for each.
        if streams := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(streams, timeout=_SHUTDOWN_SECONDS)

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
    """One child's connection. Any thread may call ``send``, ``cancel`` and ``close``."""

    def __init__(
        self, identity: Identity, context: Any, children: Children, write_slots: asyncio.Semaphore
    ) -> None:
        self._identity = identity
        self._context = context
        self._children = children
        self._write_slots = write_slots
        self._loop = asyncio.get_running_loop()
        self._outbox: dict[str, Message | bytes] = {"welcome": frame(Kind.WELCOME)}
        self._has_output = asyncio.Event()
        self._frame_received = asyncio.Event()
        self._silence = liveness.SilenceTimer()
        self._ended: asyncio.Future[str | None] = self._loop.create_future()

    def send(self, message: Message) -> None:
        self._call_on_loop(self._enqueue, message.metadata.message_id, message)

    def cancel(self, message_id: str) -> None:
        self._call_on_loop(self._cancel, message_id)

    def close(self, reason: str) -> None:
        self._call_on_loop(self._end, reason)

    async def answers_ping(self) -> bool:
        self._frame_received.clear()
        self._enqueue("ping", frame(Kind.PING))
        with suppress(TimeoutError):
            await asyncio.wait_for(self._frame_received.wait(), _PING_SECONDS)
        return self._frame_received.is_set()

    async def run(self) -> str | None:
        """Serve the stream until it ends. Return the reason if the child must be told one."""
        jobs = (self._read, self._write, self._end_on_silence, self._end_on_expiry)
        tasks = [asyncio.create_task(job()) for job in jobs]
        for task in tasks:
            task.add_done_callback(self._on_task_done)
        try:
            return await self._ended
        finally:
            for task in tasks:
                task.cancel()

    def _call_on_loop(self, action: Any, *arguments: object) -> None:
        with suppress(RuntimeError):  # the server has stopped
            self._loop.call_soon_threadsafe(action, *arguments)

    def _enqueue(self, key: str, item: Message | bytes) -> None:
        self._outbox[key] = item
        self._has_output.set()

    def _cancel(self, message_id: str) -> None:
        if self._outbox.pop(message_id, None) is None:
            self._enqueue(f"cancel {message_id}", frame(Kind.CANCEL, message_id))

    def _end(self, reason: str | None) -> None:
        if not self._ended.done():
            self._ended.set_result(reason)

    def _on_task_done(self, task: asyncio.Task[str | None]) -> None:
        self._end(None if task.cancelled() or task.exception() else task.result())

    async def _write(self) -> str | None:
        while True:
            while self._outbox:
                async with asyncio.TaskGroup() as writing, self._write_slots:
                    if self._outbox:  # it may have been cancelled meanwhile
                        written = writing.create_task(self._write_frame(self._next_frame()))
                        await asyncio.wait([written], timeout=_WRITE_SLOT_SECONDS)
            self._has_output.clear()
            try:
                async with asyncio.timeout(liveness.HEARTBEAT_SECONDS):
                    await self._has_output.wait()
            except TimeoutError:
                self._enqueue("heartbeat", frame(Kind.HEARTBEAT))

    async def _write_frame(self, data: bytes) -> None:
        for piece in split_frame(data):
            await self._context.write(piece)

    def _next_frame(self) -> bytes:
        """Serialise the next item only now, so that queued messages can share their content."""
        item = self._outbox.pop(next(iter(self._outbox)))
        if isinstance(item, bytes):
            return item
        data = frame(Kind.MESSAGE, to_bytes(item))
        if problem := size_problem(data):
            self._children.receive_reply(self._identity.name, self, error_reply(item, problem))
            return frame(Kind.CANCEL, item.metadata.message_id)
        return data

    async def _read(self) -> str | None:
        assembler = Assembler()
        while (piece := await self._context.read()) is not grpc.aio.EOF:
            self._silence.reset()
            try:
                if received := assembler.add(piece):
                    self._handle_frame(*received)
            except Exception as error:  # the child may have sent anything
                return f"a frame from {self._identity.name} cannot be read ({type(error).__name__})"
            del received, piece  # or every idle stream would hold its last reply
        return None

    def _handle_frame(self, kind: Kind, body: bytes) -> None:
        name = self._identity.name
        self._frame_received.set()
        if kind is Kind.MESSAGE:
            self._children.receive_reply(name, self, from_bytes(body))
        elif kind is Kind.STATUS:
            self._children.set_status(name, self, NodeStatus.model_validate_json(body))

    async def _end_on_silence(self) -> str | None:
        while left := self._silence.seconds_left():
            await asyncio.sleep(left)
        name, seconds = self._identity.name, liveness.SILENCE_SECONDS
        _log.warning("nothing has come from %s for %g s", name, seconds)
        return None

    async def _end_on_expiry(self) -> str | None:
        """End the stream when the child's certificate expires. TLS checks it only on connecting."""
        while not (problem := self._identity.validity_problem()):
            await asyncio.sleep(_EXPIRY_CHECK_SECONDS)
        return problem


class _LinkService:
    """The gRPC service, which admits or refuses each child and then runs its stream."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._children = admission.children
        self._refusals: dict[str, str] = {}
        self._write_slots = asyncio.Semaphore(_MAX_WRITERS)

    async def join(self, requests: object, context: Any) -> None:
        [pem] = context.auth_context()["x509_pem_cert"]
        identity = Identity.of(x509.load_pem_x509_certificate(pem))
        name = identity.name
        # Send the headers now. If the first write sent them, a refusal during it would be lost.
        await context.send_initial_metadata(())
        try:
            self._admission.check_identity(identity)
            hello = await self._read_hello(name, context)
            await self._drop_stale_stream(name)
            self._admission.check_identity(identity)  # it may have been revoked meanwhile
        except RefusedError as refusal:
            await self._refuse(identity, context, str(refusal))
        self._refusals.pop(name, None)
        stream = _Stream(identity, context, self._children, self._write_slots)
        self._children.attach(name, stream, hello.status)
        try:
            reason = await stream.run()
        finally:
            self._children.detach(name, stream)
        if reason:
            await self._refuse(identity, context, reason)

    async def _read_hello(self, name: str, context: Any) -> Hello:
        assembler, received = Assembler(), None
        try:
            async with asyncio.timeout(_HELLO_SECONDS):
                while received is None:
                    received = assembler.add(await context.read())
        except (TimeoutError, ValueError):
            raise RefusedError(f"{name} sent no hello message") from None
        kind, body = received
        return self._admission.check_hello(name, body if kind is Kind.HELLO else b"")

    async def _drop_stale_stream(self, name: str) -> None:
        """Close the child's earlier stream, or refuse the new one if the earlier is still alive.

        A box that lost power leaves its stream open, but only a running node answers a ping.
        """
        while isinstance(earlier := self._children.connection_of(name), _Stream):
            if await earlier.answers_ping():
                raise RefusedError(f"{name} is already connected; run its folder on one box only")
            self._children.detach(name, earlier)
            earlier.close(f"{name} has connected again")

    async def _refuse(self, identity: Identity, context: Any, reason: str) -> None:
        name = identity.name
        if self._refusals.get(name) != reason:
            _log.warning("refused %s: %s", name, reason)
            if len(self._refusals) < _MAX_REFUSALS_KEPT:
                self._refusals[name] = reason
        if self._children.key_of(name) == identity.key and not self._children.connection_of(name):
            self._children.set_problem(name, reason)
        await context.abort(grpc.StatusCode.PERMISSION_DENIED, reason)
