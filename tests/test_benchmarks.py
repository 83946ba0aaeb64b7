"""The benchmarks take too long to run here, so these tests only keep them from going stale."""

import importlib
import re
from pathlib import Path
from string import Formatter

import pytest

from benchmarks.pages import PAGES, TEMPLATES

# The peers' own programs need their frameworks, which fedids does not install.
MODULES = [
    ".".join(path.relative_to(TEMPLATES.parent).with_suffix("").parts)
    for path in sorted(TEMPLATES.rglob("*.py"))
    if not path.name.startswith("on_")
]


def test_every_benchmark_can_be_imported():
    for name in MODULES:
        importlib.import_module(name)


@pytest.mark.parametrize("template", sorted(TEMPLATES.glob("*.md.in")), ids=lambda path: path.name)
def test_a_generated_page_has_the_text_of_its_template(template: Path):
    page = (PAGES / template.stem).read_text()
    pattern = "".join(
        re.escape(text) + (r"(?:[^\n]+\n)*?[^\n]+?" if field else "")
        for text, field, _, _ in Formatter().parse(template.read_text())
    )
    assert re.fullmatch(pattern, page), f"make the same edit in {template.name} and in its page"
