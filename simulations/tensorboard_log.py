"""Logs the rounds and the refit to TensorBoard, in the run's folder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cloud_server.history import RefitRecord, RoundRecord
from shared_models.util.errors import InputError

Record = RoundRecord | RefitRecord


def refuse_without_tensorboard(*, wanted: bool) -> None:
    if wanted and find_spec("tensorboard") is None:
        raise InputError("--tensorboard needs fedids with the extra [tensorboard]")


@contextmanager
def tensorboard_log(run: Path, *, wanted: bool) -> Iterator[Callable[[Record], None]]:
    """Yield a function that logs one record. It does nothing unless the log is ``wanted``."""
    if not wanted:
        yield lambda record: None
        return
    from torch.utils import tensorboard

    open_writer: Any = tensorboard.SummaryWriter
    with open_writer(run / "tensorboard") as writer:

        def log(record: Record) -> None:
            if isinstance(record, RoundRecord):
                step, group, validation = record.round, "round", "validation"
            else:
                step, group, validation = record.round_trip, "refit", "refit-validation"
            scalars = {f"{group}/{key}": value for key, value in record}
            scalars |= {f"{validation}/{key}": value for key, value in record.validation or ()}
            for tag, value in scalars.items():
                if type(value) in (int, float):
                    writer.add_scalar(tag, value, step)
            writer.flush()

        yield log
