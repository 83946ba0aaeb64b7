"""Prints the audit for `fedids inspect`.

Names come from users' files, so they are never interpreted as markup or escape codes.
"""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from edge_client.ingest.audit import Audit
from shared_models.flows.table import Order
from shared_models.util.text import printable

_MAX_FILES_SHOWN = 20
_ORDER_EXPLANATIONS: dict[Order, str] = {
    "capture": "capture: windows of consecutive flows are meaningful",
    "shuffled": "shuffled: neighbouring rows say nothing about each other",
    "label-blocks": "label-blocks: neighbouring rows give the label away",
}


def print_audit(audit: Audit, console: Console) -> None:
    _print_lines(console, None, _summary_lines(audit))
    _print_table(console, ("Class", "Kind", "Rows", "Share"), _class_rows(audit))
    if len(audit.files) > 1:
        files: list[tuple[str, ...]] = [
            (file.path, file.order, f"{file.rows:,}") for file in audit.files[:_MAX_FILES_SHOWN]
        ]
        if more := len(audit.files) - len(files):
            files.append((f"and {more:,} more", "", ""))
        _print_table(console, ("File", "Order", "Rows"), files)
    _print_lines(
        console, "Repairs", [f"{what}: {count:,}" for what, count in audit.repairs.items()]
    )
    _print_lines(console, "Dropped columns", _dropped_lines(audit))
    suspects = [
        (
            s.column,
            "feature" if s.is_feature else "dropped",
            f"{s.accuracy:.1%}",
            f"{s.baseline:.1%}",
        )
        for s in audit.suspects
    ]
    _print_table(console, ("Predicts the label alone", "Use", "Accuracy", "Majority"), suspects)
    _print_lines(console, "Notes", audit.notes)


def _summary_lines(audit: Audit) -> list[str]:
    return [
        f"Data set: {audit.dataset}",
        f"Format: {audit.format}",
        f"Rows: {audit.rows:,}",
        f"Features: {len(audit.features):,}",
        f"Order: {_ORDER_EXPLANATIONS[audit.order]}",
        f"Duplicates: {audit.duplicates:,} ({audit.duplicates / max(audit.rows, 1):.1%})",
    ]


def _class_rows(audit: Audit) -> list[tuple[str, ...]]:
    sizes = [
        (name, "benign" if name in audit.benign else "attack", size)
        for name, size in audit.classes.items()
    ]
    if audit.unlabelled:
        sizes.append(("(no label)", "", audit.unlabelled))
    return [(name, kind, f"{size:,}", f"{size / audit.rows:.1%}") for name, kind, size in sizes]


def _dropped_lines(audit: Audit) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for column, reason in audit.dropped.items():
        by_reason.setdefault(reason, []).append(column)
    return [f"{reason}: {', '.join(columns)}" for reason, columns in by_reason.items()]


def _print_lines(console: Console, heading: str | None, lines: Sequence[str]) -> None:
    if heading and lines:
        console.print(Text(f"\n{heading}", style="bold"))
    for line in lines:
        console.print(Text(("  " if heading else "") + printable(line)), soft_wrap=True)


def _print_table(console: Console, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table, unless it is empty. Columns after the second are right-aligned numbers."""
    table = Table(box=None, pad_edge=False)
    for at, heading in enumerate(headings):
        table.add_column(heading, justify="left" if at < 2 else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    if table.row_count:
        console.print()
        console.print(table)
