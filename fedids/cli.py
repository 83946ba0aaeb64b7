"""The command line. Exit status: 0 done, 2 bad input, 1 a failed run, 130 interrupted."""

import logging
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import click
import typer

import fedids
from fedids.text import printable
from shared_models.errors import InputError, RunError

app = typer.Typer(
    help="Federated intrusion detection for IoT networks.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _option(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


# Values are checked by the typed config, so that a flag and a YAML key fail with the same words.
Data = Annotated[list[str] | None, _option("A file, folder or glob. May repeat.", "PATH")]
Label = Annotated[str | None, _option("The label column of an unknown table.", "COLUMN")]
Benign = Annotated[list[str] | None, _option("A label that is benign. May repeat.", "VALUE")]
Description = Annotated[Path | None, _option("Your own description of the data set.", "YAML")]
Features = Annotated[str | None, _option("native (default) or portable.", "SET")]
MaxRows = Annotated[int | None, _option("Use a seeded sample of this many rows.", "N")]
Device = Annotated[str | None, _option("auto (default), cpu or cuda.", "KIND")]
Assignments = Annotated[list[str] | None, _option("Any config key.", "KEY=VALUE", "--set")]
AsJson = Annotated[bool, _option("Print JSON.", None, "--json")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"fedids {fedids.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(out: Annotated[Path | None, _option("Default: runs/demo.", "DIR")] = None) -> None:
    """Train on synthetic IoT traffic, in under a minute."""
    _show_run(fedids.demo(out, progress=True))


@app.command()
def inspect(
    context: typer.Context,
    paths: Annotated[list[str], typer.Argument(metavar="PATH...")],
    as_json: AsJson = False,
    features: Features = None,
    label: Label = None,
    benign: Benign = None,
    description: Description = None,
    max_rows: MaxRows = None,
    assignments: Assignments = None,
) -> None:
    """Show what files hold, and what could give the label away."""
    audit = fedids.inspect(paths, progress=True, **_given(context, "paths", "as_json"))
    if as_json:
        print(audit.model_dump_json(indent=1))
    else:
        from fedids.inspect_view import show
        from fedids.terminal import plain_console

        show(audit, plain_console())


@app.command()
def simulate(
    context: typer.Context,
    config: Annotated[Path | None, typer.Argument(metavar="[RUN.yaml]")] = None,
    data: Data = None,
    test: Annotated[
        list[str] | None, _option("Test data. Default: part of --data.", "PATH")
    ] = None,
    out: Annotated[Path | None, _option("The run folder, new or empty.", "DIR")] = None,
    resume: Annotated[bool, _option("Go on with the run in --out.", None, "--resume")] = False,
    model: Annotated[str | None, _option("stwga (default), ogg or module:Name.", "NAME")] = None,
    preset: Annotated[str | None, _option("default or paper.", "NAME")] = None,
    task: Annotated[str | None, _option("multiclass (default) or binary.", "KIND")] = None,
    features: Features = None,
    label: Label = None,
    benign: Benign = None,
    description: Description = None,
    max_rows: MaxRows = None,
    split: Annotated[
        str | None, _option("auto (default), time, grouped or random.", "KIND")
    ] = None,
    edges: Annotated[int | None, _option("Default: 12.", "N")] = None,
    gateways: Annotated[int | None, _option("Default: 3. 0 is flat FedAvg.", "N")] = None,
    partition: Annotated[
        str | None,
        _option("auto, dirichlet, iid, quantity, classes, time, device, column or file.", "KIND"),
    ] = None,
    alpha: Annotated[float | None, _option("Dirichlet concentration. Default: 0.5.", "A")] = None,
    rounds: Annotated[int | None, _option("Cloud rounds. Default: 20.", "N")] = None,
    gateway_rounds: Annotated[int | None, _option("In each cloud round. Default: 1.", "N")] = None,
    local_epochs: Annotated[int | None, _option("Default: 1, more for little data.", "E")] = None,
    batch_size: Annotated[int | None, _option("Flows in a step. Default: 128.", "N")] = None,
    strategy: Annotated[
        str | None, _option("fedavg (default), fedprox, fedavgm or fedadam.", "NAME")
    ] = None,
    aggregator: Annotated[str | None, _option("mean.", "RULE")] = None,
    seed: Annotated[int | None, _option("Default: 0.", "N")] = None,
    engine: Annotated[str | None, _option("local.", "NAME")] = None,
    workers: Annotated[int | None, _option("Default: one for each core.", "N")] = None,
    device: Device = None,
    assignments: Assignments = None,
) -> None:
    """Train a federation on this machine, and test it.

    Every option is also a key of RUN.yaml; options win.
    """
    _show_run(fedids.simulate(config, progress=True, **_given(context, "config")))


@app.command()
def evaluate(
    context: typer.Context,
    run: Annotated[Path, typer.Argument(metavar="RUN")],
    data: Annotated[list[str], _option("A file, folder or glob. May repeat.", "PATH")],
    as_json: AsJson = False,
    model: Annotated[str | None, _option("Your own network, if it has one.", "MODULE:NAME")] = None,
    label: Label = None,
    benign: Benign = None,
    description: Description = None,
    max_rows: MaxRows = None,
    device: Device = None,
    assignments: Assignments = None,
) -> None:
    """Score a run's model on labelled flows."""
    scores = fedids.evaluate(run, progress=True, **_given(context, "run", "as_json"))
    if as_json:
        print(scores.model_dump_json(indent=1))
    else:
        from fedids.terminal import show_scores

        show_scores(scores)


def _given(context: typer.Context, *handled: str) -> dict[str, Any]:
    """The options that the user gave, as config keys."""
    from shared_models.config_files import parse_assignments
    from shared_models.presets import overlay

    flags = {
        name: value
        for name, value in context.params.items()
        if name not in (*handled, "assignments") and value not in (None, (), [])
    }
    assigned = parse_assignments(context.params["assignments"] or ())
    if clash := assigned.keys() & {*handled, "progress"}:
        raise InputError(f"unknown setting {clash.pop()!r}")
    return overlay(assigned, flags)


def _show_run(run: Any) -> None:
    from fedids.terminal import show_scores

    show_scores(run.test)
    print(f"Report: {run.report}")


class _StandardError(logging.Handler):
    """Looks the stream up for each record, since a progress bar replaces it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        print("\n".join(map(printable, self.format(record).splitlines())), file=sys.stderr)


def main() -> None:
    for package in ("shared_models", "edge_client", "gateway", "cloud_server", "simulations"):
        logging.getLogger(package).addHandler(_StandardError())
        logging.getLogger(package).setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status = app(sys.argv[1:] or ["--help"], "fedids", standalone_mode=False)
    except click.ClickException as error:
        status = _fail(error.format_message(), 2)
    except InputError as error:
        status = _fail(str(error), 2)
    except RunError as error:
        status = _fail(str(error), 1)
    except OSError as error:
        bad_path = isinstance(
            error, FileNotFoundError | NotADirectoryError | FileExistsError | PermissionError
        )
        status = _fail(str(error), 2 if bad_path else 1)
    if status == 128 + signal.SIGINT:  # how typer reports Ctrl-C
        print("fedids: stopped. A run goes on from its last round with --resume.", file=sys.stderr)
    sys.exit(status)


def _fail(message: str, status: int) -> int:
    print(f"fedids: {printable(message)}", file=sys.stderr)
    return status
