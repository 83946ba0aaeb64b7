"""Runs jobs side by side, each in a fresh process, so that its time and memory are its own.

This file is also the program that does so: it imports once, and forks for each job.
"""

import json
import os
import pickle
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from shared_models.util.errors import InputError, RunError
from shared_models.util.processes import ONE_THREAD, child_process
from simulations.comparison.plan import Job

_POLL_SECONDS = 0.1


def run_jobs(
    jobs: Sequence[tuple[Job, bytes]], workers: int, on_done: Callable[[Job], None]
) -> None:
    """Each job comes with its pickled network plugins. Stops at the first that fails."""
    with tempfile.TemporaryDirectory(prefix="fedids-") as name:
        folder = Path(name)  # private, so only our own program reads this pickle
        (folder / "jobs").write_bytes(pickle.dumps((jobs, workers)))
        command = [sys.executable, "-P", "-m", __name__, name]
        with child_process(command, ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)}) as crew:
            waiting = set(range(len(jobs)))
            while waiting:
                has_ended = crew.poll() is not None
                for number in waiting & {int(path.stem) for path in folder.glob("*.ended")}:
                    waiting.remove(number)
                    _raise_if_failed(jobs[number][0], folder / f"{number}.ended")
                    on_done(jobs[number][0])
                if has_ended and waiting:
                    raise RunError("the comparison's workers died; go on with --resume")
                time.sleep(_POLL_SECONDS)


def _raise_if_failed(job: Job, note: Path) -> None:
    if failure := json.loads(note.read_text()):
        is_input, reason = failure
        raise (InputError if is_input else RunError)(f"{job.config.out.name}: {reason}")


def _main(folder: Path) -> None:
    import torch

    from simulations.comparison.arms import Trial

    signal.signal(signal.SIGTERM, lambda *_: os.killpg(0, signal.SIGKILL))  # our own session
    torch.set_num_threads(1)
    jobs, workers = pickle.loads((folder / "jobs").read_bytes())
    waiting, idle = list(enumerate(jobs)), list(range(workers))
    running: dict[int, tuple[int, int]] = {}
    while waiting or running:
        if waiting and idle:
            (number, (job, plugins)), worker = waiting.pop(0), idle.pop()
            if (child := os.fork()) == 0:
                failure = None
                try:
                    Trial(job, pickle.loads(plugins), worker).run()
                except Exception as error:
                    foreseen = isinstance(error, InputError | RunError)
                    failure = (
                        isinstance(error, InputError),
                        str(error) if foreseen else repr(error),
                    )
                (folder / f"{number}.note").write_text(json.dumps(failure))
                os._exit(0)
            running[child] = (number, worker)
        else:
            child, status = os.wait()
            number, worker = running.pop(child)
            idle.append(worker)
            if status:
                reason = "it died, perhaps out of memory; go on with --resume, and fewer --workers"
                (folder / f"{number}.note").write_text(json.dumps((False, reason)))
            (folder / f"{number}.note").rename(folder / f"{number}.ended")


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
