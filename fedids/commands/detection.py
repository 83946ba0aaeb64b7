"""The detector's commands."""

import gc
import os
import signal
import sys
import threading
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

import fedids
from edge_client.heap import use_one_heap
from fedids.commands.options import AsJson, Assignments, Description, Label, given, option
from fedids.detection import make_detector
from shared_models.util.errors import InputError
from shared_models.util.logs import log_to_standard_error
from shared_models.util.text import printable

app = typer.Typer(rich_markup_mode=None)
Model = Annotated[Path, typer.Argument(metavar="MODEL")]
_USUAL_MEGABYTES = 100
_FRUGAL = {"OPENBLAS_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1"}
"""The box's other cores are the sensor's."""
_FRUGAL["_RJEM_MALLOC_CONF"] = (  # Polars then holds about 15 MB less
    "narenas:1,tcache:false,dirty_decay_ms:100,muzzy_decay_ms:0"
)


@app.command()
def detect(
    context: typer.Context,
    model: Model,
    paths: Annotated[list[str] | None, typer.Argument(metavar="[PATH...]")] = None,
    follow: Annotated[
        bool, option("Keep reading the logs as they grow.", None, "--follow", "-f")
    ] = False,
    all: Annotated[bool, option("An event for every flow, ungrouped.", None, "--all")] = False,
    out: Annotated[Path | None, option("Append to this file, and rotate it.", "FILE")] = None,
    rotate_megabytes: Annotated[
        float, option("At this size. Default: 100.", "N")
    ] = _USUAL_MEGABYTES,
    syslog: Annotated[
        str | None, option("/dev/log, host:port for UDP, or tcp://host:port.", "ADDRESS")
    ] = None,
    group_seconds: Annotated[
        float | None, option("Sum like alerts up over this long. Default: 60; 0 for never.", "S")
    ] = None,
    metrics: Annotated[str | None, option("Serve Prometheus metrics here.", "HOST:PORT")] = None,
    state: Annotated[Path | None, option("Where --follow keeps its place.", "DIR")] = None,
    threads: Annotated[int | None, option("For the network. Default: 1.", "N")] = None,
    description: Description = None,
    assignments: Assignments = None,
) -> None:
    """Score flows, and write alerts as EVE JSON lines.

    MODEL is a model, run or node folder. With - or no PATH, flows come from standard input;
    with --follow and no PATH, from the logs that the node follows.
    """
    for name, value in _FRUGAL.items():
        os.environ.setdefault(name, value)
    use_one_heap()
    gc.disable()  # imports leave no garbage, and searching them for it slows the start and the end
    import edge_client.detection.detector  # noqa: F401
    from edge_client.detection.outputs import FileOutput, Output, SyslogOutput

    gc.freeze()
    gc.enable()

    sources = [Path(path).expanduser() for path in paths or ()]
    if not (sources or follow or sys.stdin.isatty()):
        sources = [Path("-")]
    if out and out.exists() and any(path.exists() and out.samefile(path) for path in sources):
        raise InputError(f"--out {out} is also the input; alerts need a file of their own")
    log_to_standard_error(with_times=follow)
    stop = _stopped_by_signals()
    outputs: list[Output] = []

    def make_durable() -> None:
        for output in outputs:
            output.make_durable()

    options = given(context, "model", "paths", "out", "rotate_megabytes", "syslog")
    detector = make_detector(model, options, stop, make_durable)
    outputs += [FileOutput(out, rotate_megabytes)] if out else []
    outputs += [SyslogOutput(syslog)] if syslog else []
    outputs = outputs or [Output()]
    with closing(detector.run(sources)) as batches:
        for events in batches:
            for output in outputs:
                output.write(events)
    make_durable()
    stats = detector.stats
    skipped = f", {stats.bad_lines.count:,} bad lines skipped" * bool(stats.bad_lines.count)
    flagged = f"{stats.flagged.total():,} flagged, in {stats.alerts:,} alerts"
    print(f"{stats.flows_scored:,} flows scored, {flagged}{skipped}", file=sys.stderr)
    if stop.is_set() and not follow and sources != [Path("-")]:
        raise typer.Exit(1)  # the files are not read to their end


def _stopped_by_signals() -> threading.Event:
    """The first signal asks for a clean stop, and a second ends the program at once."""
    stop = threading.Event()

    def ask(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        # On a thread, since the signal may have come while this one holds the event's lock.
        threading.Thread(target=stop.set).start()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN or number != signal.SIGHUP:  # nohup
            signal.signal(number, ask)
    return stop


@app.command()
def calibrate(
    context: typer.Context,
    model: Model,
    benign: Annotated[
        list[str] | None, option("This site's benign traffic. May repeat.", "PATH")
    ] = None,
    false_positive_rate: Annotated[
        str | None, option("Such as 0.01 or 1%. Default, except on a node: 0.1%.", "RATE")
    ] = None,
    alerts_per_day: Annotated[
        float | None, option("After grouping. Default on a node: its budget.", "N")
    ] = None,
    reset: Annotated[bool, option("Go back to the run's thresholds.", None, "--reset")] = False,
    as_json: AsJson = False,
    label: Label = None,
    description: Description = None,
    assignments: Assignments = None,
) -> None:
    """Fit a baseline to this site's benign traffic, and set the thresholds."""
    if reset == bool(benign):
        raise InputError("give --benign PATH, or else --reset")
    if not benign:
        fedids.reset_calibration(model)
        print("The thresholds of the run hold again.")
        return
    options = given(context, "model", "benign", "false_positive_rate", "reset", "as_json")
    result = fedids.calibrate(
        model, benign, false_positive_rate=_share(false_positive_rate), **options
    )
    if as_json:
        print(result.model_dump_json(indent=1))
        return
    from edge_client.baseline.report import format_days

    span = f" over {format_days(result.days)}" if result.days else ""
    left_out = f", without {result.attacks_left_out:,} labelled as attacks"
    print(f"Calibrated on {result.flows:,} flows{span}{left_out * bool(result.attacks_left_out)}.")
    before, after = (
        count / result.flows for count in (result.flagged_before, result.flagged_after)
    )
    print(f"Before: {result.flagged_before:,} of them flagged ({before:.2%}).")
    daily = (
        "" if result.alerts_per_day is None else f", in {result.alerts_per_day:,.1f} alerts a day"
    )
    print(f"Now: {result.flagged_after:,} of them flagged ({after:.2%}{daily}), when held out.")
    for note in result.notes:
        print(printable(note))


def _share(text: str | None) -> float | None:
    if text is None:
        return None
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise InputError(
            f"--false-positive-rate is a number, such as 0.01 or 1%, not {text!r}"
        ) from None


@app.command()
def rollback(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Put a node's previous model back in use.

    Its detector, and the nodes beneath it, follow. Run it again to undo that.
    """
    print(f"Model {fedids.rollback(folder)} is in use again.")
