"""Writes a page of docs/measurements/ from its template, `benchmarks/NAME.md.in`.

A template's sentences are not generated. After a new run, check that they still fit the tables.
"""

import os
import platform
from pathlib import Path

import fedids

TEMPLATES = Path(__file__).parent
PAGES = TEMPLATES.parent / "docs" / "measurements"
CORES = len(os.sched_getaffinity(0))


def table_body(rows):
    """Format rows of cells as the body of a Markdown table."""
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def write_page(name, *, machine=None, **fields):
    """Fill in a template's fields, along with the version of fedids and the machine."""
    machine = machine or f"{CORES} {platform.machine()} cores"
    template = (TEMPLATES / f"{name}.md.in").read_text()
    text = template.format(version=fedids.__version__, machine=machine, **fields)
    (PAGES / f"{name}.md").write_text(text)
