"""Why a child gave no usable reply: a sentence for people, and a cause for code to act on."""

from enum import IntFlag
from typing import NamedTuple

from shared_models.federation.flower import Message, error_reply
from shared_models.util.errors import RunError

NOT_CONNECTED = "not connected"
INVALID_PREFIX = "sent"
"""Begins the reason for refusing an invalid reply. A run's history stores only the reason."""


class Cause(IntFlag):
    """Travels as the code of a Flower error, above the codes that Flower itself uses."""

    OTHER = 0
    NOT_CONNECTED = 1 << 8
    NO_REFERENCE = 1 << 9
    """The child lacks the spec or the weights that a compressed request leaves out."""
    LATE = 1 << 10
    KEPT_LEAVING = 1 << 11
    SYSTEM_ERROR = 1 << 12
    """For example, a full disk."""
    DIVERGED = 1 << 13


class Absence(NamedTuple):
    reason: str
    cause: Cause = Cause.OTHER


MISSED_DEADLINE = Absence("no reply before the deadline", Cause.LATE)


class ReplyError(RunError):
    """A node cannot answer, for a cause that its parent should know."""

    def __init__(self, reason: str, cause: Cause) -> None:
        super().__init__(reason)
        self.cause = cause


def not_connected_reply(message: Message) -> Message:
    return error_reply(message, NOT_CONNECTED, Cause.NOT_CONNECTED)


def absence_in(reply: Message | None) -> Absence | None:
    """None for a reply that has content."""
    if reply is None:
        return MISSED_DEADLINE
    if reply.has_error():
        return Absence(reply.error.reason or "an error", Cause(reply.error.code & sum(Cause)))
    return None
