"""Keeps a process that runs for years at the size that it needs."""

import ctypes
from contextlib import suppress

_M_ARENA_MAX = -8


def use_one_heap() -> None:
    """glibc gives each thread a heap of its own, and each keeps the most that it ever held."""
    with suppress(AttributeError):  # another C library
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def release_free_memory() -> None:
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
