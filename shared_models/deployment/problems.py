"""The problems that a running node reports in its status and its log."""

import logging
import time

_REPEAT_SECONDS = 60

_log = logging.getLogger(__name__)


class Problems:
    """Holds at most one problem for each topic, such as "disk" or "link"."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._logged_at: dict[str, float] = {}
        self._never_repeated: set[str] = set()

    def set(self, topic: str, text: str | None, *, once: bool) -> None:
        if once:
            self._never_repeated.add(topic)
        if text is None:
            self._texts.pop(topic, None)
        elif self._texts.get(topic) != text:
            self._texts[topic] = text
            self._logged_at[topic] = time.monotonic()
            _log.warning("%s", text)

    def texts(self) -> list[str]:
        return list(self._texts.copy().values())

    def log_reminders(self) -> None:
        """Log each problem again that was last logged over a minute ago."""
        now = time.monotonic()
        for topic, text in self._texts.copy().items():
            is_due = now - self._logged_at.get(topic, now) >= _REPEAT_SECONDS
            if is_due and topic not in self._never_repeated:
                self._logged_at[topic] = now
                _log.warning("still: %s", text)
