"""The researcher's commands."""

from pathlib import Path
from typing import Annotated, Any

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
    Features,
    Label,
    MaxRows,
    Rules,
    given,
    option,
    with_options_of,
)

app = typer.Typer(rich_markup_mode=None)


@app.command()
def demo(out: Annotated[Path | None, option("Default: runs/demo.", "DIR")] = None) -> None:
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
    rules: Rules = None,
    alerts: Alerts = None,
    max_rows: MaxRows = None,
    assignments: Assignments = None,
) -> None:
    """Show what files hold, and what could give the label away."""
    audit = fedids.inspect(paths, progress=True, **given(context, "paths", "as_json"))
    if as_json:
        print(audit.model_dump_json(indent=1))
    else:
        from fedids.inspect_view import print_audit
        from fedids.terminal import plain_console

        print_audit(audit, plain_console())


@app.command()
def simulate(
    context: typer.Context,
    config: Annotated[Path | None, typer.Argument(metavar="[RUN.yaml]")] = None,
    data: Data = None,
    test: Annotated[list[str] | None, option("Test data. Default: part of --data.", "PATH")] = None,
    out: Annotated[Path | None, option("The run folder, new or empty.", "DIR")] = None,
    resume: Annotated[bool, option("Go on with the run in --out.", None, "--resume")] = False,
    model: Annotated[
        str | None, option("stwga (default), ogg, a baseline or module:Name.", "NAME")
    ] = None,
    preset: Annotated[str | None, option("default or paper.", "NAME")] = None,
    task: Annotated[str | None, option("multiclass (default) or binary.", "KIND")] = None,
    features: Features = None,
    label: Label = None,
    benign: Benign = None,
    description: Description = None,
    rules: Rules = None,
    alerts: Alerts = None,
    max_rows: MaxRows = None,
    split: Annotated[str | None, option("auto (default), time, grouped or random.", "KIND")] = None,
    edges: Annotated[int | None, option("Default: 12.", "N")] = None,
    gateways: Annotated[int | None, option("Default: 3. 0 is flat FedAvg.", "N")] = None,
    partition: Annotated[
        str | None,
        option("auto, dirichlet, iid, quantity, classes, time, device, column or file.", "KIND"),
    ] = None,
    alpha: Annotated[float | None, option("Dirichlet concentration. Default: 0.5.", "A")] = None,
    rounds: Annotated[int | None, option("Cloud rounds. Default: 10.", "N")] = None,
    gateway_rounds: Annotated[int | None, option("In each cloud round. Default: 1.", "N")] = None,
    local_epochs: Annotated[int | None, option("Default: 1, more for little data.", "E")] = None,
    batch_size: Annotated[int | None, option("Flows in a step. Default: 128.", "N")] = None,
    strategy: Annotated[
        str | None, option("fedavg (default), fedprox, fedavgm or fedadam.", "NAME")
    ] = None,
    aggregator: Annotated[
        str | None, option("clip (default), mean, median, trimmed-mean or multi-krum.", "RULE")
    ] = None,
    compression: Annotated[
        str | None, option("none (default), fp16, int8 or top-k.", "CODE")
    ] = None,
    hostile_edges: Annotated[int | None, option("How many edges attack. Default: 0.", "N")] = None,
    attack: Annotated[
        str | None, option("label-flip (default), sign-flip, scale, noise or forge.", "KIND")
    ] = None,
    seed: Annotated[int | None, option("Default: 0.", "N")] = None,
    engine: Annotated[str | None, option("local (default), deployed or ray.", "NAME")] = None,
    workers: Annotated[int | None, option("Default: one for each core.", "N")] = None,
    device: Device = None,
    tensorboard: Annotated[
        bool | None, option("Also log each round for TensorBoard.", None, "--tensorboard")
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Train a federation on this machine, and test it.

    Every option is also a key of RUN.yaml; options win.
    """
    _show_run(fedids.simulate(config, progress=True, **given(context, "config")))


@app.command()
@with_options_of(simulate, but={"config", "engine"})
def compare(
    context: typer.Context,
    sources: Annotated[list[Path] | None, typer.Argument(metavar="[FILE.yaml | RUN...]")] = None,
    models: Annotated[
        str | None, option("Default: --model. The tree is always added.", "A,B")
    ] = None,
    arms: Annotated[
        str | None, option("Default: centralised,local-only,flat,three-tier.", "A,B")
    ] = None,
    seeds: Annotated[int | None, option("Default: 3.", "N")] = None,
    study: Annotated[str | None, option("A built-in study, or a YAML file.", "NAME")] = None,
    **_: object,
) -> None:
    """Compare centralised and federated training, models, or finished runs."""
    from fedids.terminal import show_comparison

    show_comparison(fedids.compare(*sources or (), progress=True, **given(context, "sources")))


@app.command()
def evaluate(
    context: typer.Context,
    run: Annotated[Path, typer.Argument(metavar="RUN")],
    data: Annotated[list[str], option("A file, folder or glob. May repeat.", "PATH")],
    as_json: AsJson = False,
    model: Annotated[str | None, option("Your own network, if it has one.", "MODULE:NAME")] = None,
    label: Label = None,
    benign: Benign = None,
    description: Description = None,
    rules: Rules = None,
    alerts: Alerts = None,
    max_rows: MaxRows = None,
    device: Device = None,
    assignments: Assignments = None,
) -> None:
    """Score a run's model on labelled flows."""
    scores = fedids.evaluate(run, progress=True, **given(context, "run", "as_json"))
    if as_json:
        print(scores.model_dump_json(indent=1))
    else:
        from fedids.terminal import show_scores

        show_scores(scores)


def _show_run(run: Any) -> None:
    from fedids.terminal import show_run

    show_run(run)
