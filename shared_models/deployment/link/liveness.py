"""Detects dead peers. A peer counts as dead once nothing at all has come from it for a while.

Each end sends a heartbeat when it has nothing else to send, which also keeps a NAT mapping open.
Heartbeats are not answered, since on a slow link an answer could queue behind minutes of data.
"""

import time

HEARTBEAT_SECONDS = 10.0
SILENCE_SECONDS = 30.0


class SilenceTimer:
    """Counts down the time for which a peer may still stay silent."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._deadline = time.monotonic() + SILENCE_SECONDS

    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)
