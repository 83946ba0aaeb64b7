"""The commands' options and help texts. Each command calls a function of the Python API.

`make docs` generates docs/reference/commands.md from these texts.
"""
