"""Limits on the size of inputs, so that a wrong or hostile file fails quickly."""

MAX_LINE_BYTES = 1 << 20
MAX_COLUMNS = 2_000
MAX_CATEGORIES = 65_536
MAX_LABELS = 1_000
MAX_ARCHIVE_MEMBERS = 10_000

_MIN_UNPACKED_LIMIT = 64 << 20
_MAX_UNPACKED_LIMIT = 256 << 30
_MAX_COMPRESSION_RATIO = 200


def max_unpacked_bytes(packed_bytes: int) -> int:
    """Return the most bytes that a compressed file of this size may unpack to."""
    return min(max(_MIN_UNPACKED_LIMIT, _MAX_COMPRESSION_RATIO * packed_bytes), _MAX_UNPACKED_LIMIT)
