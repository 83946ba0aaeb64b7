"""Lets long-running work stop once its result is no longer wanted."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

from shared_models.util.errors import RunError

_cancel_event: ContextVar[Event | None] = ContextVar("cancel_event", default=None)


class CancelledError(RunError):
    """The round that this work was for is over."""


@contextmanager
def cancelled_on(event: Event) -> Iterator[None]:
    """Within this block, `raise_if_cancelled` raises once ``event`` is set."""
    token = _cancel_event.set(event)
    try:
        yield
    finally:
        _cancel_event.reset(token)


def raise_if_cancelled() -> None:
    if (event := _cancel_event.get()) is not None and event.is_set():
        raise CancelledError("the parent has stopped waiting for this round")
