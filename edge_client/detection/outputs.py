"""Where events go: standard output, a file that is rotated, or syslog."""

import logging
import os
import sys
from collections.abc import Sequence
from logging.handlers import RotatingFileHandler
from pathlib import Path

from pydantic_core import to_json

from edge_client.detection.events import Event
from edge_client.detection.syslog import Syslog
from shared_models.util.errors import InputError

_OLD_FILES = 5
_EVENTS_PER_WRITE, _LARGE_EVENT_BYTES = 256, 2000


class Output:
    """Writes to standard output. Subclasses write elsewhere."""

    def write(self, events: Sequence[Event]) -> None:
        sys.stdout.buffer.write(_json_lines(events))
        sys.stdout.buffer.flush()

    def make_durable(self) -> None:
        pass

    def close(self) -> None:
        pass


class _StrictFileHandler(RotatingFileHandler):
    terminator = ""

    def handleError(self, record: logging.LogRecord) -> None:
        raise  # `logging` would ignore it, and the flows behind these alerts would count as done


class FileOutput(Output):
    def __init__(self, path: Path, megabytes: float) -> None:
        if not megabytes > 0:
            raise InputError(f"--rotate-megabytes must be over 0, not {megabytes}")
        self._path, self._bytes, self._needs_sync = path.expanduser(), int(megabytes * 1e6), False
        try:
            self._handler = self._open()
        except OSError as error:
            raise InputError(f"cannot write to --out {path}: {error.strerror}") from error

    def write(self, events: Sequence[Event]) -> None:
        if not self._path.exists() or not os.path.samestat(
            self._path.stat(), os.fstat(self._descriptor())
        ):
            self.close()  # logrotate has moved it
            self._handler = self._open()
        step = max(min(self._bytes // _LARGE_EVENT_BYTES // 10, _EVENTS_PER_WRITE), 1)
        for start in range(0, len(events), step):
            text = _json_lines(events[start : start + step]).decode()
            self._handler.emit(logging.makeLogRecord({"msg": text}))
        self._needs_sync = True

    def make_durable(self) -> None:
        if self._needs_sync and self._path.is_file():
            os.fsync(self._descriptor())
        self._needs_sync = False

    def close(self) -> None:
        self._handler.close()

    def _open(self) -> RotatingFileHandler:
        return _StrictFileHandler(self._path, "a", self._bytes, _OLD_FILES, "utf-8")

    def _descriptor(self) -> int:
        assert self._handler.stream is not None
        return self._handler.stream.fileno()


class SyslogOutput(Output):
    def __init__(self, address: str) -> None:
        self._syslog = Syslog(address)

    def write(self, events: Sequence[Event]) -> None:
        for event in events:
            self._syslog.send(to_json(event, ensure_ascii=True), is_alert="alert" in event)

    def make_durable(self) -> None:
        self._syslog.confirm()

    def close(self) -> None:
        self._syslog.close()


def _json_lines(events: Sequence[Event]) -> bytes:
    """Encode events in ASCII, so that text from a log cannot control a terminal."""
    return b"".join([to_json(event, ensure_ascii=True) + b"\n" for event in events])
