"""The troubleshooting page must quote messages that the product really has."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ("cloud_server", "edge_client", "fedids", "gateway", "shared_models")


def source_strings():
    """Every string in the source. An f-string has `{}` in place of each value."""
    for package in PACKAGES:
        for path in (ROOT / package).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.JoinedStr):
                    yield "".join(
                        part.value if isinstance(part, ast.Constant) else "{}"
                        for part in node.values
                    )
                elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                    yield node.value


def quoted_messages():
    """The code spans in the first column of the page's tables, with `{}` for each `...`."""
    page = (ROOT / "docs" / "operate" / "troubleshooting.md").read_text()
    cells = re.findall(r"^\| (`.*?`) \|", page, re.MULTILINE)
    return [quote.replace("...", "{}") for cell in cells for quote in re.findall(r"`(.*?)`", cell)]


def test_every_quoted_message_is_in_the_source():
    source, messages = "\n".join(source_strings()), quoted_messages()
    assert messages
    assert [message for message in messages if message not in source] == []
