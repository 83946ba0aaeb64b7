"""When two spellings are one label."""

import re
import unicodedata
from functools import lru_cache

# The en dash of CICIDS2017, and what becomes of it in files that were decoded wrongly.
_DASHES = re.compile(
    r"\u00ef\u00bf\u00bd|\u00e2\u20ac\u201c|[\u2010-\u2015\u0096]|(?<= )\ufffd+(?= )"
)
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00\u200b\ufeff]")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def plain_text(text: str) -> str:
    """The text with single spaces, one form of each letter, and no padding or colour codes."""
    return " ".join(unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).split())


def tidy_label(text: str) -> str:
    """The label with single spaces, plain dashes and no closing full stop."""
    return plain_text(_DASHES.sub("-", text)).rstrip(".") or text


@lru_cache(maxsize=4096)
def label_key(text: str) -> str:
    """Equal for labels that differ only in case, spacing, dashes and underscores."""
    text = tidy_label(text)
    if _NUMBER.fullmatch(text):
        return re.sub(r"\.0+$", "", text)
    return re.sub(r"[\s_\-\ufffd]", "", text.casefold())


def spelling_key(name: str) -> str:
    """Equal for the spellings of one class's name on different edges."""
    return " ".join(name.casefold().replace("_", " ").split())
