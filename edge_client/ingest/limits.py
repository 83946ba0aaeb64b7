"""What the readers refuse to go past, so that a wrong or hostile file fails quickly."""

MAX_LINE_BYTES = 1 << 20
MAX_COLUMNS = 2_000
MAX_CATEGORIES = 65_536
MAX_LABELS = 1_000
MAX_ARCHIVE_MEMBERS = 10_000

_ALWAYS_UNPACKED = 64 << 20
_NEVER_UNPACKED = 256 << 30
_MAX_COMPRESSION = 200


def max_unpacked_bytes(packed_bytes: int) -> int:
    """The most that a compressed file of this size may hold."""
    return min(max(_ALWAYS_UNPACKED, _MAX_COMPRESSION * packed_bytes), _NEVER_UNPACKED)
