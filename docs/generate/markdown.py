"""Markdown that the generated pages share."""

from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(" ".join(c.split()).replace("|", r"\|") for c in cells) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def code_block(language: str, code: str) -> str:
    return f"```{language}\n{code}\n```"


def join_blocks(blocks: Iterable[str]) -> str:
    """Join paragraphs, tables and headings into a page, and skip the empty ones."""
    return "\n\n".join(block.strip("\n") for block in blocks if block) + "\n"
