"""The thread-safe queue of tasks that all the workers of a pool share."""

import heapq
import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from shared_models.util.errors import RunError


@dataclass(order=True)
class Task:
    """One message for a worker, and the future of its reply."""

    sort_key: tuple[int, int]
    name: str = field(compare=False)
    """The name of the edge that the message is for, or of a comparison's job."""
    serialise: Callable[[], bytes] = field(compare=False)
    """Returns the message. It is called late, so that waiting tasks share one copy of the
    weights."""
    reply: Future[bytes] = field(compare=False, default_factory=Future)
    workers_lost: int = field(compare=False, default=0)


class TaskQueue:
    def __init__(self) -> None:
        self.failure: RunError | None = None
        """Why the queue was closed, or None while it is open."""
        self._tasks: list[Task] = []
        self._sequence = itertools.count()
        self._changed = threading.Condition()

    def submit(self, name: str, serialise: Callable[[], bytes], priority: int = 0) -> Future[bytes]:
        """Queue a task. Higher priorities go first, and equal ones in the order of submission."""
        task = Task((-priority, next(self._sequence)), name, serialise)
        self.put(task)
        return task.reply

    def put(self, task: Task) -> None:
        """Queue a new or interrupted task, or fail it if the queue is closed."""
        with self._changed:
            if self.failure is None:
                heapq.heappush(self._tasks, task)
                self._changed.notify()
                return
        if _mark_running(task):
            task.reply.set_exception(self.failure)

    def take(self) -> Task | None:
        """Wait for the next task, or return None once the queue is closed."""
        with self._changed:
            while self._changed.wait_for(lambda: self._tasks or self.failure) and self._tasks:
                if _mark_running(task := heapq.heappop(self._tasks)):
                    return task
        return None

    def close(self, failure: RunError | None = None) -> None:
        """Fail all waiting and later tasks. Training without some edges would change the model."""
        with self._changed:
            self.failure = self.failure or failure or RunError("the workers have been stopped")
            tasks, self._tasks = self._tasks, []
            self._changed.notify_all()
        for task in tasks:
            self.put(task)


def _mark_running(task: Task) -> bool:
    """Return False if the task was cancelled, as it is when its round ends without it."""
    return task.reply.running() or task.reply.set_running_or_notify_cancel()
