"""Stacks gateways on edges, inside this process: a gateway only waits while its edges train."""

import pickle
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from gateway.gateway import Gateway
from shared_models.families.plugins import NO_PLUGINS, Plugins
from shared_models.families.registry import Families
from shared_models.federation.absence import ReplyError
from shared_models.federation.apps import client_app
from shared_models.federation.compression.channel import ChildChannel
from shared_models.federation.compression.error_feedback import COMPRESSION_FOLDER
from shared_models.federation.compression.payload import is_compressed
from shared_models.federation.flower import (
    ClientApp,
    Grid,
    Message,
    error_reply,
    new_context,
    new_message,
)
from shared_models.federation.grid import Deliver, NodeGrid
from shared_models.federation.messages import Reply
from shared_models.federation.phase import Phase
from shared_models.federation.round import QuorumError
from shared_models.util.errors import RunError
from simulations.engines.jobs import JobQueue
from simulations.engines.link_simulator import LinkSimulator
from simulations.scenario import Scenario

_Result = TypeVar("_Result")


@contextmanager
def queued_grid(scenario: Scenario, plugins: Plugins, jobs: JobQueue) -> Iterator[Grid]:
    """The cloud's Grid over edges whose messages workers take from the queue."""
    network = LinkSimulator(scenario.config, list(scenario.edges), scenario.gateways)

    def deliver(name: str, message: Message) -> Future[Message]:
        """To the run's own workers, for which a pickle is safe, and far quicker than protobuf."""

        def read(answer: bytes) -> Message:
            outcome: tuple[Message, float] = pickle.loads(answer)
            reply, network.worked[name] = outcome
            return reply

        rows = len(scenario.edges[name])
        return _then(jobs.submit(name, partial(pickle.dumps, message), rows), read)

    edges = {name: partial(deliver, name) for name in scenario.edges}
    try:
        with cloud_grid(edges, scenario.gateways, scenario.config.out, network, plugins) as grid:
            yield grid
    except RunError as error:
        raise jobs.failure or error from None


@contextmanager
def cloud_grid(
    edges: Mapping[str, Deliver],
    gateways: Mapping[str, Sequence[str]],
    folder: Path | None = None,
    network: LinkSimulator | None = None,
    plugins: Plugins = NO_PLUGINS,
) -> Iterator[Grid]:
    """The Grid that the cloud sees: the gateways, or the edges if there are none.

    What the nodes keep between rounds goes into the run's ``folder``.
    """

    def folder_of(node: str) -> Path | None:
        return folder and folder / COMPRESSION_FOLDER / "nodes" / node

    grid_of, worked = (network.grid, network.worked) if network else (NodeGrid, {})
    phases = {phase.message_type: phase for phase in Families(plugins).phases}
    ends = {
        name: partial(_decompress_for, deliver, ChildChannel(folder_of(name)), phases)
        for name, deliver in edges.items()
    }
    with ExitStack() as stack:
        children: dict[str, Deliver] = {}
        for name, members in gateways.items():
            grid = grid_of({edge: ends[edge] for edge in members})
            gateway = Gateway(name, grid, folder_of(name))
            app = client_app(gateway.answer, phases.values(), folder_of(name), reveal_errors=True)
            thread = ThreadPoolExecutor(1, name)
            stack.callback(thread.shutdown, wait=False, cancel_futures=True)
            children[name] = on_thread(
                app, thread, partial(worked.__setitem__, name), grid.estimated_time
            )
        top = grid_of(children or ends, of_gateways=bool(children))
        try:
            yield top
        except QuorumError as error:
            if top.estimated_time() is None:
                raise
            advice = "on this network, raise `deadline` or lower `quorum`, and go on with --resume"
            raise QuorumError(f"{error}; {advice}", error.absent) from None


def on_thread(
    app: ClientApp,
    thread: ThreadPoolExecutor,
    took: Callable[[float], None],
    clock: Callable[[], float | None] = time.thread_time,
) -> Deliver:
    def answer(message: Message) -> Message:
        began = clock() or 0
        reply = app(message, new_context())
        took((clock() or 0) - began)
        return reply

    return lambda message: thread.submit(answer, message)


def _decompress_for(
    deliver: Deliver, channel: ChildChannel, phases: Mapping[str, Phase], message: Message
) -> Future[Message]:
    """An edge's end of a compressed hop stays here, so that any worker can still run any edge."""
    if not is_compressed(message.content):
        return deliver(message)
    to = message.metadata
    try:
        request, encode_reply = channel.receive(phases[to.message_type], message.content)
    except ReplyError as error:
        refused: Future[Message] = Future()
        refused.set_result(error_reply(message, str(error), error.cause))
        return refused

    def compress(reply: Message) -> Message:
        if reply.has_error():
            return reply
        return Message(encode_reply(Reply.from_content(reply.content)), reply_to=message)

    plain = new_message(request.to_content(), to.message_type, to.dst_node_id, to.group_id, None)
    return _then(deliver(plain), compress)


def _then(first: Future[_Result], turn: Callable[[_Result], Message]) -> Future[Message]:
    reply: Future[Message] = Future()

    def forward(first: Future[_Result]) -> None:
        with suppress(InvalidStateError):  # the round has ended without this reply
            if first.cancelled():
                reply.cancel()
                return
            try:
                reply.set_result(turn(first.result()))
            except Exception as failure:
                reply.set_exception(failure)

    first.add_done_callback(forward)
    reply.add_done_callback(lambda _: first.cancel())
    return reply
