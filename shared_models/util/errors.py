"""The two failures that reach a user as one line instead of a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """An option, config or file is wrong. The command line exits with status 2."""


class RunError(RuntimeError):
    """The input was fine, but the run could not finish. The command line exits with status 1."""


@contextmanager
def explain_out_of_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise RunError(
            "out of memory; lower `batch_size` or `max_rows`, and in a simulation lower `workers`"
        ) from error
