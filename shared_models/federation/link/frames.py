"""What is on the wire. A frame is one byte for its kind, then a Flower message, JSON or an id."""

import math
from enum import IntEnum
from importlib.metadata import version

from pydantic import BaseModel, Field

from shared_models.deployment.status import NodeStatus, Word
from shared_models.flows.survey import Name

SERVICE, METHOD = "fedids.Link", "Join"
LARGEST_FRAME = 64 << 20
LARGEST_STATUS = 4 << 20
VERSION = version("fedids")

_TLS_RECORD = 1 << 14
_PING_MS, _PING_TIMEOUT_MS = 10_000, 20_000
OPTIONS = [
    ("grpc.max_receive_message_length", LARGEST_FRAME),
    ("grpc.max_send_message_length", LARGEST_FRAME),
    # Pings hold a NAT's mapping open, and find a frozen or cut-off peer within half a minute.
    ("grpc.keepalive_time_ms", _PING_MS),
    ("grpc.keepalive_timeout_ms", _PING_TIMEOUT_MS),
    ("grpc.http2.ping_timeout_ms", _PING_TIMEOUT_MS),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", _PING_MS // 2),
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


def unframe(data: bytes) -> tuple[Kind, bytes]:
    """Raises ValueError for what is not a frame."""
    if not data:
        raise ValueError("an empty frame")
    kind = Kind(data[0])
    if kind is not Kind.MESSAGE and len(data) > LARGEST_STATUS:
        raise ValueError(f"a {kind.name} frame of {len(data)} bytes")
    return kind, data[1:]


def on_the_wire(size: int) -> int:
    """What TCP carries for a message of this size, with the frame, gRPC, HTTP/2 and TLS 1.3."""
    size += 1 + 5 + 9
    return size + 22 * math.ceil(size / _TLS_RECORD)


def too_large(data: bytes) -> str | None:
    if len(data) <= LARGEST_FRAME:
        return None
    return (
        f"a message of {len(data) >> 20} MiB is over the link's limit of {LARGEST_FRAME >> 20} MiB;"
        " use a smaller network"
    )
