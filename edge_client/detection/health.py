"""How a node's detector is doing, for the status of the edge beside it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shared_models.util.atomic import folder_lock, write_atomically

_FOLDER, _PROBLEM_FILE = "detector-health", "problem.txt"
NO_BASELINE = "has no baseline, as too few flows are labelled benign; give it `rules`"


@contextmanager
def report_health(state: Path | None) -> Iterator[Callable[[str | None], None]]:
    """Marks the detector as running, and gives a function that notes its problem."""
    if state is None:  # of no node, so there is nobody to tell
        yield lambda problem: None
        return
    (folder := state / _FOLDER).mkdir(exist_ok=True)
    noted: str | None = "unknown"

    def note(problem: str | None) -> None:
        nonlocal noted
        if problem != noted:
            with suppress(OSError):
                write_atomically(folder / _PROBLEM_FILE, problem or "")
                noted = problem

    with folder_lock(folder, wait=True, shared=True):
        note(None)
        yield note


def has_ever_run(state: Path) -> bool:
    return (state / _FOLDER).exists()


def is_running(state: Path) -> bool:
    with suppress(FileNotFoundError), folder_lock(state / _FOLDER) as is_free:
        return not is_free
    return False


def current_problem(state: Path) -> str | None:
    """Of a node that follows logs. It names no host and quotes no log, so it may go to a parent."""
    if not is_running(state):
        return "its detector is not running, so it raises no alerts; start fedids-detect.service"
    with suppress(OSError):
        if problem := (state / _FOLDER / _PROBLEM_FILE).read_text(errors="replace"):
            return f"its detector {problem}"
    return None
