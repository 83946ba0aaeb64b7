"""The operator's commands."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import fedids
from fedids.commands.options import (
    Alerts,
    AsJson,
    Assignments,
    Benign,
    Data,
    Description,
    Device,
    Label,
    MaxRows,
    Rules,
    given,
    option,
)
from shared_models.util.logs import log_to_standard_error

app = typer.Typer(rich_markup_mode=None)
Folder = Annotated[Path, typer.Argument(metavar="DIR")]


@app.command()
def provision(
    federation: Annotated[Path, typer.Argument(metavar="FEDERATION.yaml")],
    out: Annotated[Path, option("Where the CA and the node folders are kept.", "DIR")],
    renew: Annotated[list[str] | None, option("Renew it now. May repeat.", "NODE")] = None,
    rekey: Annotated[list[str] | None, option("Replace its key. May repeat.", "NODE")] = None,
) -> None:
    """Make a CA and a folder for each node.

    Run it again to add, renew or revoke nodes.
    """
    from fedids.operations_view import show_changes

    show_changes(fedids.provision(federation, out, renew=renew or (), rekey=rekey or ()), out)


@app.command()
def cloud(
    folder: Folder,
    new_run: Annotated[bool, option("Train again from the start.", None, "--new-run")] = False,
    exit_when_done: Annotated[
        bool, option("Exit once every edge has the model.", None, "--exit-when-done")
    ] = False,
) -> None:
    """Run the cloud from its folder."""
    with _as_a_node():
        fedids.cloud(folder, new_run=new_run, exit_when_done=exit_when_done)


@app.command()
def gateway(folder: Folder) -> None:
    """Run a gateway from its folder."""
    with _as_a_node():
        fedids.gateway(folder)


@app.command()
def edge(
    context: typer.Context,
    folder: Folder,
    data: Data = None,
    follow: Annotated[
        list[str] | None, option("A growing log to keep flows from. May repeat.", "PATH")
    ] = None,
    label: Label = None,
    benign: Benign = None,
    description: Description = None,
    rules: Rules = None,
    alerts: Alerts = None,
    max_rows: MaxRows = None,
    device: Device = None,
    assignments: Assignments = None,
) -> None:
    """Run an edge from its folder, on this box's flows."""
    with _as_a_node():
        fedids.edge(folder, **given(context, "folder"))


@app.command()
def status(folder: Folder, as_json: AsJson = False) -> None:
    """Show a node on this box, and the nodes beneath it."""
    tree = fedids.status(folder)
    if as_json:
        print(tree.model_dump_json(indent=1))
    else:
        from fedids.operations_view import show_status

        show_status(tree)


def _as_a_node() -> suppress:
    """Ctrl-C and SIGTERM are how a node is meant to end."""
    log_to_standard_error(with_times=True)
    return suppress(KeyboardInterrupt)
