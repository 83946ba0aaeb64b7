"""When a peer counts as gone: once nothing at all has come from it for a while.

Each end sends a heartbeat when it has nothing else to send, which also holds a NAT's mapping open.
Nobody waits for an answer, since on a slow link that would queue behind minutes of data.
"""

import time

HEARTBEAT_SECONDS = 10.0
SILENCE_SECONDS = 30.0


class Silence:
    """How much longer a peer may stay silent."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._ends = time.monotonic() + SILENCE_SECONDS

    def seconds_left(self) -> float:
        return max(self._ends - time.monotonic(), 0)
