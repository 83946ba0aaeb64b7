"""Lets long work notice that whoever asked for it has stopped waiting."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

from shared_models.util.errors import RunError

_signal: ContextVar[Event | None] = ContextVar("abandoned", default=None)


class CancelledError(RunError):
    """The round that this work was for is over."""


@contextmanager
def cancelled_on(event: Event) -> Iterator[None]:
    token = _signal.set(event)
    try:
        yield
    finally:
        _signal.reset(token)


def raise_if_cancelled() -> None:
    if (event := _signal.get()) is not None and event.is_set():
        raise CancelledError("the parent has stopped waiting for this round")
