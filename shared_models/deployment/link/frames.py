"""The link's wire format.

A frame is one byte for its kind, followed by a Flower message, JSON or a message id. A long frame
is sent in pieces, so that on a slow link the receiver can tell that the sender is alive.
"""

from collections.abc import Iterator
from enum import IntEnum
from importlib.metadata import version

from pydantic import BaseModel, Field

from shared_models.deployment.status import NodeStatus, ShortText
from shared_models.federation.wire import LARGEST_FRAME, PIECE_BYTES
from shared_models.flows.survey import Name

SERVICE, METHOD = "fedids.Link", "Join"
_MAX_CONTROL_FRAME = 4 << 20
VERSION = version("fedids")

_NEVER = 2**31 - 1
GRPC_OPTIONS = [
    ("grpc.max_receive_message_length", LARGEST_FRAME),
    # On a slow link, gRPC's own pings and settings queue behind the data, so their timeouts would
    # end a healthy connection. `liveness` detects dead peers instead.
    ("grpc.keepalive_time_ms", _NEVER),
    ("grpc.http2.ping_timeout_ms", _NEVER),
    ("grpc.http2.settings_timeout", _NEVER),
    ("grpc.http2.max_ping_strikes", 0),
    ("grpc.enable_channelz", 0),
]


class Kind(IntEnum):
    HELLO = 1
    """The child's first frame, which holds a `Hello`."""
    WELCOME = 2
    """The parent's first frame, if the child may join."""
    MESSAGE = 3
    CANCEL = 4
    """From the parent: the id of a message whose reply it no longer awaits."""
    STATUS = 5
    """From the child: its `NodeStatus`, whenever that changes."""
    PING = 6
    """From the parent, when a second connection claims to be this child. The child echoes it."""
    HEARTBEAT = 7
    """From either end, when it has had nothing else to send."""
    PART = 8
    """A piece of a long frame. The last piece has the frame's own kind."""


class HelloVersion(BaseModel):
    """The part of a `Hello` that every version of fedids can read."""

    version: ShortText


class Hello(HelloVersion):
    """What a child tells its parent when it connects."""

    features: ShortText
    columns: list[Name] = Field(default=[], max_length=10_000)
    """The names of an edge's feature columns."""
    status: NodeStatus


def frame(kind: Kind, body: bytes | str = b"") -> bytes:
    return bytes([kind]) + (body.encode() if isinstance(body, str) else body)


def split_frame(data: bytes) -> Iterator[bytes]:
    for start in range(1, max(len(data), 2), PIECE_BYTES):
        is_last = start + PIECE_BYTES >= len(data)
        yield frame(Kind(data[0]) if is_last else Kind.PART, data[start : start + PIECE_BYTES])


class Assembler:
    """Reassembles the frames of one stream from their pieces."""

    def __init__(self) -> None:
        self._body = bytearray()

    def add(self, piece: bytes) -> tuple[Kind, bytes] | None:
        """Return the kind and body of the frame that this piece completes, if it completes one.

        Raises ValueError if the piece is malformed or the frame is too long.
        """
        if not piece:
            raise ValueError("an empty frame")
        kind = Kind(piece[0])
        self._body += piece[1:]
        largest = LARGEST_FRAME if kind in (Kind.MESSAGE, Kind.PART) else _MAX_CONTROL_FRAME
        if len(self._body) >= largest:
            raise ValueError(f"a {kind.name} frame of over {largest} bytes")
        if kind is Kind.PART:
            return None
        body, self._body = bytes(self._body), bytearray()
        return kind, body


def size_problem(data: bytes) -> str | None:
    """Return an error message if the frame is too large to send, and otherwise None."""
    if len(data) <= LARGEST_FRAME:
        return None
    return (
        f"a message of {len(data) >> 20} MiB is over the link's limit of {LARGEST_FRAME >> 20} MiB;"
        " use a smaller network"
    )
