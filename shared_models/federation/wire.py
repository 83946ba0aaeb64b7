"""How large a message may be, and how many bytes it takes on a deployment's link."""

import math

LARGEST_FRAME = 64 << 20
_HEADER_BYTES = 1 + 5 + 9
"""Before each piece of a frame: its kind, gRPC's header and HTTP/2's header."""
_TLS_RECORD_OVERHEAD = 22
PIECE_BYTES = (1 << 14) - _HEADER_BYTES
"""A piece fills one TLS 1.3 record, which is the least that a receiver can read."""


def bytes_on_the_wire(size: int) -> int:
    """What TCP carries for a message of this size."""
    return size + (_HEADER_BYTES + _TLS_RECORD_OVERHEAD) * max(math.ceil(size / PIECE_BYTES), 1)
