"""Text from files and other nodes, made safe for a terminal."""


def printable(text: str) -> str:
    """One line, with no control character that could steer the terminal."""
    return "".join(c if c.isprintable() else "?" for c in " ".join(text.split()))
