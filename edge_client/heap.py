"""Limits the memory that the C allocator holds on to in a long-running process."""

import ctypes
from contextlib import suppress

_M_ARENA_MAX = -8


def use_one_heap() -> None:
    """Share one heap among all threads. By default each has its own, which stays at its peak."""
    with suppress(AttributeError):  # another C library
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def release_free_memory() -> None:
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
