"""Passes the health of a node's detector to the edge beside it, through files in its state."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shared_models.util.atomic import folder_lock, write_atomically

_FOLDER, _PROBLEM_FILE = "detector-health", "problem.txt"
NO_BASELINE = "has no baseline, as too few flows are labelled benign; give it `rules`"


@contextmanager
def report_health(state: Path | None) -> Iterator[Callable[[str | None], None]]:
    """Mark the detector as running, and yield a function that sets or clears its problem."""
    if state is None:  # outside a node, nothing reads it
        yield lambda problem: None
        return
    (folder := state / _FOLDER).mkdir(exist_ok=True)
    written: str | None = "unknown"

    def set_problem(problem: str | None) -> None:
        nonlocal written
        if problem != written:
            with suppress(OSError):
                write_atomically(folder / _PROBLEM_FILE, problem or "")
                written = problem

    with folder_lock(folder, wait=True, shared=True):
        set_problem(None)
        yield set_problem


def has_ever_run(state: Path) -> bool:
    return (state / _FOLDER).exists()


def is_running(state: Path) -> bool:
    with suppress(FileNotFoundError), folder_lock(state / _FOLDER) as is_free:
        return not is_free
    return False


def current_problem(state: Path) -> str | None:
    """The detector's problem. It names no host and quotes no log, so a parent may see it."""
    if not is_running(state):
        return "its detector is not running, so it raises no alerts; start fedids-detect.service"
    with suppress(OSError):
        if problem := (state / _FOLDER / _PROBLEM_FILE).read_text(errors="replace"):
            return f"its detector {problem}"
    return None
