"""When two spellings are one label."""

import re

# The en dash of CICIDS2017, and what becomes of it in files that were decoded wrongly.
_DASHES = re.compile(
    r"\u00ef\u00bf\u00bd|\u00e2\u20ac\u201c|[\u2010-\u2015\u0096]|(?<= )\ufffd+(?= )"
)
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def tidy_label(text: str) -> str:
    """The label with single spaces, plain dashes and no closing full stop."""
    return " ".join(_DASHES.sub("-", text).split()).rstrip(".") or text


def label_key(text: str) -> str:
    """Equal for labels that differ only in case, spacing, dashes and underscores."""
    text = tidy_label(text)
    if _NUMBER.fullmatch(text):
        return re.sub(r"\.0+$", "", text)
    return re.sub(r"[\s_\-\ufffd]", "", text.casefold())
