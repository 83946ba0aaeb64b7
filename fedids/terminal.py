"""Shows runs in the terminal, with progress on standard error and results on standard output."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from shared_models.util.text import printable
from simulations.observer import Observer
from simulations.report.phrases import byte_size, describe_windows, duration, percent

if TYPE_CHECKING:
    from cloud_server.history import RefitRecord, RoundRecord
    from simulations.comparison.output import Comparison
    from simulations.comparison.plan import Job
    from simulations.results import Run
    from simulations.scenario import Scenario
    from simulations.scores import TestScores

_MAX_NODES_LISTED = 10


def plain_console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


class _Display:
    """A progress bar on standard error, which is shown only in a terminal."""

    def __init__(self, unit: str) -> None:
        self._console = plain_console(stderr=True)
        self._bar = Progress(
            TextColumn("{task.fields[unit]}"),
            MofNCompleteColumn(),
            BarColumn(20),
            TimeRemainingColumn(),
            TextColumn("left  {task.description}"),
            console=self._console,
            transient=True,
            speed_estimate_period=3600,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("", unit=unit)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()


class RunDisplay(_Display, Observer):
    """Shows a progress bar in a terminal, and otherwise prints a line for each checkpoint."""

    shows_read_progress = True

    def __init__(self) -> None:
        super().__init__("Round")
        self._rounds = 0

    def run_started(self, scenario: Scenario) -> None:
        config, holdout = scenario.config, scenario.holdout
        lines = (
            f"Training {config.model} on {len(holdout.training):,} flows"
            f" (edges: {config.edges}, gateways: {config.gateways}, partition: {config.partition})",
            f"Testing on {len(holdout.test):,} flows: {holdout.description}",
            f"Windows: {describe_windows(config.window, scenario.table.order)}",
        )
        self._console.print("\n".join(lines), soft_wrap=True)
        self._rounds = config.rounds
        self._bar.update(self._task, total=config.rounds)
        self._bar.start()

    def round_done(self, record: RoundRecord) -> None:
        score = _validation_score(record)
        if not self._console.is_terminal:
            left = record.seconds * (self._rounds - record.round)
            self._console.print(f"Round {record.round}/{self._rounds}: {score}, {left:.0f} s left")
        self._advance("Round", record.round, self._rounds, score)

    def refit_advanced(self, record: RefitRecord) -> None:
        score = _validation_score(record)
        if not self._console.is_terminal:
            self._console.print(f"Refit {record.round_trip}/{record.round_trips}: {score}")
        self._advance("Refit", record.round_trip, record.round_trips, score)

    def _advance(self, unit: str, done: int, total: int, score: str) -> None:
        [task] = self._bar.tasks
        if task.completed == 0 or task.fields["unit"] != unit:
            # Reset, so that earlier work does not count towards the speed.
            self._bar.reset(self._task, total=total, completed=done - 1, unit=unit)
        self._bar.update(self._task, completed=done, description=score)


def _validation_score(record: RoundRecord | RefitRecord) -> str:
    scores = record.validation
    return f"validation macro-F1 {percent(scores.macro_f1 if scores else None)}"


class ComparisonDisplay(_Display):
    """Shows a progress bar in a terminal, and otherwise prints a line for each finished run."""

    def __init__(self, *, shown: bool) -> None:
        super().__init__("Run")
        self._console.quiet = not shown

    def show(self, done: int, total: int, job: Job | None) -> None:
        if job is None:
            self._bar.reset(self._task, total=total, completed=done)
            self._bar.start()
        elif self._console.is_terminal:
            self._bar.update(self._task, completed=done)
        else:
            self._console.print(f"Run {done}/{total}: {job.config.out.name}", soft_wrap=True)


def show_comparison(comparison: Comparison) -> None:
    from simulations.comparison.tables import HEADLINE, score_table

    for panel in comparison.panels:
        cells = score_table(panel, HEADLINE)
        table = Table(*cells.head, title=printable(panel.title), box=None, pad_edge=False)
        for row in cells.rows:
            table.add_row(*map(printable, row))
        for column in table.columns[1:]:
            column.justify, column.no_wrap = "right", True
        plain_console().print(table)
    print(f"\n{printable(comparison.answer)}\nReport: {comparison.report}")


def show_run(run: Run) -> None:
    show_scores(run.test)
    metrics = run.metrics
    if metrics.finish and metrics.finish.refit_history and metrics.validation:
        before, after = metrics.finish.macro_f1_before_refit, metrics.validation.macro_f1
        change = f"took validation macro-F1 from {percent(before)} to {percent(after)}"
        print(f"The refit {change if metrics.finish.refit_kept else 'was discarded as no better'}")
    if metrics.hostile_edges:
        print(f"Hostile ({run.config.attack}): {', '.join(metrics.hostile_edges)}")
    for node, how in list(metrics.stand_out.items())[:_MAX_NODES_LISTED]:
        print(f"{node} stands out: {how}")
    sent = metrics.traffic
    up = byte_size(sent.bytes_to_gateways + sent.bytes_to_cloud)
    print(f"Sent: {up} up, {byte_size(sent.bytes_from_cloud + sent.bytes_to_edges)} down")
    if metrics.estimated_seconds is not None:
        print(
            f"A deployment on this network would take about {duration(metrics.estimated_seconds)}"
        )
    print(f"Report: {run.report}")


def show_scores(scores: TestScores) -> None:
    console = plain_console()
    summary = Table(f"Test ({scores.rows:,} flows)", "Score")
    summary.add_row("Macro-F1", percent(scores.macro_f1))
    summary.add_row("Attack recall", percent(scores.attack_recall))
    summary.add_row("False-positive rate", percent(scores.false_positive_rate))
    summary.add_row("Accuracy", percent(scores.accuracy))
    summary.add_row("Weighted F1", percent(scores.weighted_f1))
    if (unseen := scores.unseen_attacks).rows:
        summary.add_row(f"Recall on unseen attacks ({unseen.rows:,} flows)", percent(unseen.recall))
    if either := scores.with_novelty:
        summary.add_row("With novelty: attack recall", percent(either.attack_recall))
        summary.add_row("With novelty: false-positive rate", percent(either.false_positive_rate))
        if unseen.rows:
            summary.add_row("With novelty: recall on unseen attacks", percent(either.unseen_recall))
    classes = Table("Class", "Precision", "Recall", "F1", "Support")
    for name, of_class in scores.per_class.items():
        rates = (of_class.precision, of_class.recall if of_class.support else None, of_class.f1)
        classes.add_row(printable(name), *map(percent, rates), f"{of_class.support:,}")
    for table in (summary, classes):
        for column in table.columns[1:]:
            column.justify = "right"
        console.print(table)
