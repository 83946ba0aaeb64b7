import re
from pathlib import Path

import pytest

from docs.write_configuration import page

ROOT = Path(__file__).parents[1]


def test_the_configuration_page_is_current():
    assert (ROOT / "docs" / "reference" / "configuration.md").read_text() == page()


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
