"""Stacks gateways on edges, inside this process: a gateway only waits while its edges train."""

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from gateway.gateway import Gateway
from shared_models.errors import RunError
from shared_models.federation.apps import client_app
from shared_models.federation.flower import (
    ClientApp,
    Grid,
    Message,
    new_context,
)
from shared_models.federation.grid import Deliver, NodeGrid
from simulations.engines.jobs import JobQueue
from simulations.scenario import Scenario


@contextmanager
def queued_grid(scenario: Scenario, jobs: JobQueue) -> Iterator[Grid]:
    """The cloud's Grid over edges whose messages workers take from the queue."""
    edges = {
        name: as_bytes(partial(jobs.submit, name, rows=len(rows)))
        for name, rows in scenario.edges.items()
    }
    try:
        with cloud_grid(edges, scenario.gateways) as grid:
            yield grid
    except RunError as error:
        raise jobs.failure or error from None


@contextmanager
def cloud_grid(
    edges: Mapping[str, Deliver], gateways: Mapping[str, Sequence[str]]
) -> Iterator[Grid]:
    """The Grid that the cloud sees: the gateways, or the edges if there are none."""
    with ExitStack() as stack:
        children: dict[str, Deliver] = {}
        for name, members in gateways.items():
            gateway = Gateway(name, NodeGrid({edge: edges[edge] for edge in members}))
            thread = ThreadPoolExecutor(1, name)
            stack.callback(thread.shutdown, wait=False, cancel_futures=True)
            children[name] = on_thread(client_app(gateway.answer, reveal_errors=True), thread)
        yield NodeGrid(children or edges)


def on_thread(app: ClientApp, thread: ThreadPoolExecutor) -> Deliver:
    return lambda message: thread.submit(app, message, new_context())


def as_bytes(submit: Callable[[Callable[[], bytes]], Future[bytes]]) -> Deliver:
    """To the run's own workers, for which a pickle is safe, and far quicker than protobuf."""

    def deliver(message: Message) -> Future[Message]:
        reply: Future[Message] = Future()
        job = submit(partial(pickle.dumps, message))

        def forward(job: Future[bytes]) -> None:
            with suppress(InvalidStateError):  # the round has ended without this reply
                if job.cancelled():
                    reply.cancel()
                elif failure := job.exception():
                    reply.set_exception(failure)
                else:
                    reply.set_result(pickle.loads(job.result()))

        job.add_done_callback(forward)
        reply.add_done_callback(lambda _: job.cancel())
        return reply

    return deliver
