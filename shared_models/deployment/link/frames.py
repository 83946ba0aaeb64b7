"""What is on the wire. A frame is one byte for its kind, then a Flower message, JSON or an id.

A long frame goes in pieces, so that the receiver hears from the sender all the while.
"""

import math
from collections.abc import Iterator
from enum import IntEnum
from importlib.metadata import version

from pydantic import BaseModel, Field

from shared_models.deployment.status import NodeStatus, Word
from shared_models.flows.survey import Name

SERVICE, METHOD = "fedids.Link", "Join"
LARGEST_FRAME = 64 << 20
LARGEST_STATUS = 4 << 20
VERSION = version("fedids")

_HEADERS, _TLS_OVERHEAD = 1 + 5 + 9, 22
"""Of a piece: its kind, gRPC's and HTTP/2's. Of a TLS 1.3 record."""
_PIECE = (1 << 14) - _HEADERS
"""Fills one TLS record, which is the least that a receiver can read."""
_NEVER = 2**31 - 1
OPTIONS = [
    ("grpc.max_receive_message_length", LARGEST_FRAME),
    # gRPC's pings and settings wait behind the data on a slow link, so a late answer to one says
    # nothing. `liveness` finds the peers that are gone.
    ("grpc.keepalive_time_ms", _NEVER),
    ("grpc.http2.ping_timeout_ms", _NEVER),
    ("grpc.http2.settings_timeout", _NEVER),
    ("grpc.http2.max_ping_strikes", 0),
    ("grpc.enable_channelz", 0),
]


class Kind(IntEnum):
    HELLO = 1
    """Up, first of all: a `Hello`."""
    WELCOME = 2
    """Down, if the child may join."""
    MESSAGE = 3
    WITHDRAW = 4
    """Down: the id of a message that is no longer awaited."""
    STATUS = 5
    """Up, on each change: a `NodeStatus`."""
    ROLL_CALL = 6
    """Down and back, when a second connection claims to be this child."""
    HEARTBEAT = 7
    """Either way, when there has been nothing else to send."""
    PART = 8
    """Some of a long frame's body. The last piece has the frame's own kind."""


class Greeting(BaseModel):
    """The part of a hello that every version can read."""

    version: Word


class Hello(Greeting):
    features: Word
    columns: list[Name] = Field(default=[], max_length=10_000)
    """An edge's features."""
    status: NodeStatus


def frame(kind: Kind, body: bytes | str = b"") -> bytes:
    return bytes([kind]) + (body.encode() if isinstance(body, str) else body)


def pieces_of(data: bytes) -> Iterator[bytes]:
    for start in range(1, max(len(data), 2), _PIECE):
        is_last = start + _PIECE >= len(data)
        yield frame(Kind(data[0]) if is_last else Kind.PART, data[start : start + _PIECE])


class Assembler:
    """Puts one stream's pieces together again."""

    def __init__(self) -> None:
        self._body = bytearray()

    def add(self, piece: bytes) -> tuple[Kind, bytes] | None:
        """The kind and body of the frame that this piece ends. Raises ValueError for a bad one."""
        if not piece:
            raise ValueError("an empty frame")
        kind = Kind(piece[0])
        self._body += piece[1:]
        largest = LARGEST_FRAME if kind in (Kind.MESSAGE, Kind.PART) else LARGEST_STATUS
        if len(self._body) >= largest:
            raise ValueError(f"a {kind.name} frame of over {largest} bytes")
        if kind is Kind.PART:
            return None
        body, self._body = bytes(self._body), bytearray()
        return kind, body


def on_the_wire(size: int) -> int:
    """What TCP carries for a message of this size, with the frame, gRPC, HTTP/2 and TLS 1.3."""
    return size + (_HEADERS + _TLS_OVERHEAD) * max(math.ceil(size / _PIECE), 1)


def too_large(data: bytes) -> str | None:
    if len(data) <= LARGEST_FRAME:
        return None
    return (
        f"a message of {len(data) >> 20} MiB is over the link's limit of {LARGEST_FRAME >> 20} MiB;"
        " use a smaller network"
    )
