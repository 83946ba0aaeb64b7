"""Prints the results of `fedids provision` and `fedids status`."""

import time
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path

from rich.table import Table

from fedids.provisioning.authority import REVOKED_FOLDER
from fedids.provisioning.federation_file import AUTHORITY
from fedids.provisioning.provision import Change
from fedids.terminal import plain_console
from shared_models.deployment.status import NodeStatus
from shared_models.util.text import printable

_NEXT_STEPS = {
    "added": "copy it to its box, and start the node",
    "re-keyed": "copy it to its box, and restart the node",
    "renewed": "copy it to its box, and restart the node",
    "updated": "copy it to its box; restart the node, unless only its children have changed",
}


def show_changes(changes: Sequence[Change], out: Path) -> None:
    for change in changes:
        if change.action == "revoked":
            print(
                f"revoked   {change.node}: takes effect once its parent has the updated folder;"
                f" its own folder is now in {out / AUTHORITY / REVOKED_FOLDER}"
            )
        elif change.action != "unchanged":
            keyless = "" if change.has_key else " (it has no key here; the box keeps its own)"
            print(f"{change.action:9} {out / change.node}: {_NEXT_STEPS[change.action]}{keyless}")
    if unchanged := sum(change.action == "unchanged" for change in changes):
        print(f"unchanged {unchanged} node{'s' if unchanged > 1 else ''}")
    print(f"Keep {out / AUTHORITY} safe and off the boxes: it holds the CA's key.")


def show_status(status: NodeStatus) -> None:
    table = Table(box=None, pad_edge=False)
    for title in ("Node", "State", "Round", "Last seen", "Rows", "Device", "Model"):
        table.add_column(title, justify="right" if title == "Rows" else "left", overflow="fold")
    for branch, node in _tree_rows(status, "", ""):
        states = ("stopped", "running") if node is status else ("away", "connected")
        if node.model and node.round == node.rounds:
            states = ("stopped", "finished")
        cells = (
            states[node.connected],
            f"{node.round}/{node.rounds}" if node.rounds else str(node.round or "-"),
            _last_seen(node),
            f"{node.rows:,}" if node.rows else "-",
            node.device or "-",
            node.model or "-",
        )
        table.add_row(branch + printable(node.name), *map(printable, cells))
    plain_console().print(table)
    for node in status.walk():
        if node.problem:
            print(printable(f"{node.name}: {node.problem}"))
        if node.stands_out:
            print(printable(f"{node.name} stands out: {node.stands_out}"))
    if getattr(status, "detector_runs", False):
        print("Its detector is running.")
    if baseline := getattr(status, "baseline", None):
        for line in baseline.describe():
            print(printable(line))


def _tree_rows(node: NodeStatus, branch: str, indent: str) -> Iterator[tuple[str, NodeStatus]]:
    """Yield each node with the box-drawing characters that go before its name."""
    yield branch, node
    for child in node.children:
        fork, below = ("└ ", "  ") if child is node.children[-1] else ("├ ", "│ ")
        yield from _tree_rows(child, indent + fork, indent + below)


def _last_seen(node: NodeStatus) -> str:
    if node.connected:
        return "now"
    if node.last_seen is None:
        return "never"
    return f"{timedelta(seconds=max(round(time.time() - node.last_seen), 0))} ago"
