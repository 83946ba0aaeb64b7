"""Formats text for messages and the terminal."""

from collections.abc import Sequence

_MAX_NAMES = 8


def printable(text: str) -> str:
    """One line, with no control character that could steer the terminal."""
    return "".join(c if c.isprintable() else "?" for c in " ".join(text.split()))


def join_names(names: Sequence[str]) -> str:
    """The first few names, and how many more there are."""
    more = len(names) - _MAX_NAMES
    return ", ".join(names[:_MAX_NAMES]) + (f" and {more} more" if more > 0 else "")
