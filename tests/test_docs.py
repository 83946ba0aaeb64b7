import re
import shlex
from pathlib import Path

import pytest

from docs.generate import PAGES
from docs.generate.commands import COMMANDS, example_lines

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_a_generated_page_is_current(path):
    assert path.read_text() == PAGES[path](), "run `make docs`"


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_accepts_its_examples(name):
    lines = example_lines(COMMANDS[name])
    assert lines
    for line in lines:
        _, command, *arguments = shlex.split(line)
        assert command == name
        COMMANDS[name].make_context(name, arguments)


@pytest.mark.parametrize(
    "path", [ROOT / "README.md", *ROOT.glob("docs/**/*.md")], ids=lambda p: p.name
)
def test_links_lead_to_pages_and_headings(path):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / file if file else path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        anchors = {
            re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
        }
        assert not anchor or anchor in anchors, f"{file}#{anchor}"
