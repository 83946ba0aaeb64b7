"""Generates commands.md from the help texts in `fedids/commands/`."""

import inspect
import re
from collections.abc import Iterator

import click
import typer.main

from docs.generate.markdown import code_block, join_blocks, table
from fedids.cli import app

INTRODUCTION = """\
# Commands

This page lists every command of `fedids`, with its options. A terminal shows the same text:

```sh
fedids --help
fedids simulate --help
```

Flags cover the common settings, and `--set KEY=VALUE` reaches every other
[configuration key](configuration.md). Each command is also a [Python function](python-api.md).
`make docs` generates this page from the help texts.
"""
EXIT_STATUS = """\
## Exit status

| Status | Meaning |
|---|---|
| 0 | The command succeeded. A node, or a detector that follows logs, also exits with 0 when you stop it. |
| 1 | The input was valid but the run failed, or `detect` was stopped before the end of its files. |
| 2 | An option, setting or file is wrong. One line on standard error says which. |
| 130 | Ctrl-C or SIGTERM interrupted the command. |
"""  # noqa: E501
COMMANDS: dict[str, click.Command] = typer.main.get_command(app).commands


def example_lines(command: click.Command) -> list[str]:
    return re.findall(r"^ +(fedids .*)", command.epilog, re.MULTILINE)


def with_code_spans(text: str) -> str:
    """Mark up the flags, addresses and file names in a help text."""
    return re.sub(
        r"--\w[\w-]*|\S*\w:[\w/]\S*\w|\w+\.yaml|\w+_\w+|\b(?:MODEL|PATH|DIR|RUN)\b",
        r"`\g<0>`",
        text,
    )


def option_row(parameter: click.Option) -> tuple[str, str]:
    value = "" if parameter.is_flag else f" {parameter.metavar}"
    names = ", ".join(f"`{name}{value}`" for name in parameter.opts)
    return names, with_code_spans(parameter.help) + " Required." * parameter.required


def option_rows(command: click.Command) -> list[tuple[str, str]]:
    return [option_row(p) for p in command.params if isinstance(p, click.Option)]


def command_section(name: str, command: click.Command) -> Iterator[str]:
    arguments = [p.metavar for p in command.params if isinstance(p, click.Argument)]
    rows = option_rows(command)
    usage = " ".join(["fedids", name, *arguments, *["[OPTIONS]"] * bool(rows)])
    yield f"## {name}"
    yield f"`{usage}`"
    yield with_code_spans(inspect.cleandoc(command.help))
    yield code_block("sh", "\n".join(example_lines(command)))
    if name == "compare":
        rows = [row for row in rows if row not in option_rows(COMMANDS["simulate"])]
        yield "It takes every option of [`simulate`](#simulate) except `--engine`, and also these:"
    if rows:
        yield table(("Option", "Meaning"), rows)


def page() -> str:
    summaries = [(f"[`{name}`](#{name})", c.help.split("\n")[0]) for name, c in COMMANDS.items()]
    sections = (block for item in COMMANDS.items() for block in command_section(*item))
    return join_blocks(
        [INTRODUCTION, table(("Command", "Purpose"), summaries), *sections, EXIT_STATUS]
    )
