"""The queue of edges' messages that all workers share. The largest edge goes first."""

import heapq
import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from shared_models.util.errors import RunError


@dataclass(order=True)
class Job:
    rank: tuple[int, int]
    edge: str = field(compare=False)
    message: Callable[[], bytes] = field(compare=False)
    """Serialises it. Waiting jobs then share their weights."""
    reply: Future[bytes] = field(compare=False, default_factory=Future)
    workers_lost: int = field(compare=False, default=0)


class JobQueue:
    def __init__(self) -> None:
        self.failure: RunError | None = None
        """Why the queue is closed."""
        self._jobs: list[Job] = []
        self._sequence = itertools.count()
        self._changed = threading.Condition()

    def submit(self, edge: str, message: Callable[[], bytes], rows: int) -> Future[bytes]:
        job = Job((-rows, next(self._sequence)), edge, message)
        self.put_back(job)
        return job.reply

    def put_back(self, job: Job) -> None:
        with self._changed:
            if self.failure is None:
                heapq.heappush(self._jobs, job)
                self._changed.notify()
                return
        if _claim(job):
            job.reply.set_exception(self.failure)

    def take(self) -> Job | None:
        """Blocks. None once the queue is closed."""
        with self._changed:
            while self._changed.wait_for(lambda: self._jobs or self.failure) and self._jobs:
                if _claim(job := heapq.heappop(self._jobs)):
                    return job
        return None

    def close(self, failure: RunError | None = None) -> None:
        """All jobs fail from now on: going on without some edges would give another model."""
        with self._changed:
            self.failure = self.failure or failure or RunError("the workers have been stopped")
            jobs, self._jobs = self._jobs, []
            self._changed.notify_all()
        for job in jobs:
            self.put_back(job)


def _claim(job: Job) -> bool:
    """False for a job whose round has ended."""
    return job.reply.running() or job.reply.set_running_or_notify_cancel()
