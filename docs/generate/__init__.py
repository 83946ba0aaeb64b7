"""Generates the reference pages from the code. `make docs` writes them."""

from pathlib import Path

from docs.generate import commands, configuration, python_api

REFERENCE = Path(__file__).parents[1] / "reference"
PAGES = {
    REFERENCE / "commands.md": commands.page,
    REFERENCE / "configuration.md": configuration.page,
    REFERENCE / "python-api.md": python_api.page,
}
