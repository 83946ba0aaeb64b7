"""Sends events to a syslog server, or to the box's own daemon."""

import fcntl
import os
import re
import select
import socket
import sys
import termios
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from shared_models.util.addresses import split_address
from shared_models.util.errors import InputError, RunError

_LOCAL5, _WARNING, _INFO = 21 << 3, 4, 6
_MAX_DATAGRAM_BYTES = 65_000
_TIMEOUT_SECONDS = 30
_REFUSAL_SECONDS = 0.25
"""How long a refusal may take to come back over the network."""
_IP_RECVERR, _IPV6_RECVERR = 11, 25
_IS_LINUX = sys.platform == "linux"


class Syslog:
    """A connection to syslog. It raises RunError whenever a message may not have arrived."""

    def __init__(self, address: str) -> None:
        """The ``address`` is a socket's path, `host:port` for UDP, or `tcp://host:port`."""
        scheme, _, rest = address.rpartition("://")
        if scheme not in ("", "udp", "tcp"):
            raise InputError(f"--syslog {address}: only udp:// and tcp:// are supported")
        self._address, self._is_tcp = address, scheme == "tcp"
        self._server: tuple[str, int] | None = None
        if scheme or "/" not in address:
            try:
                self._server = split_address(rest)
            except ValueError as error:
                raise InputError(f"--syslog {address}: {error}") from error
        elif not Path(address).is_socket():
            raise InputError(f"no syslog listens on {address}")
        self._host = re.sub(r"[^!-~]", "", socket.gethostname())[:255] or "-"
        self._is_confirmed, self._sent_at = True, 0.0
        with self._as_run_error():
            self._socket = self._connect()

    def send(self, text: bytes, *, is_alert: bool) -> None:
        message = self._frame(self._header(is_alert).encode() + text)
        with self._as_run_error():
            if self._socket.type == socket.SOCK_STREAM and self._is_closed_by_server():
                self._reconnect()
            try:
                self._socket.sendall(message)
            except ConnectionError:
                if self._server:
                    raise
                self._reconnect()  # the box's daemon was restarted
                self._socket.sendall(message)
        self._is_confirmed = self._server is None
        self._sent_at = time.monotonic()

    def confirm(self) -> None:
        """Wait until the queued messages are sent, and until any refusal has had time to arrive."""
        with self._as_run_error():
            queued_at = self._sent_at
            while not self._is_confirmed:
                now = time.monotonic()
                if self._queued_bytes():
                    queued_at = now
                if code := self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                    raise OSError(code, os.strerror(code))
                if queued_at - self._sent_at > _TIMEOUT_SECONDS and self._queued_bytes():
                    raise TimeoutError("timed out")
                self._is_confirmed = now - queued_at >= _REFUSAL_SECONDS
                time.sleep(0 if self._is_confirmed else 0.01)

    def close(self) -> None:
        self._socket.close()

    def _header(self, is_alert: bool) -> str:
        priority = _LOCAL5 + (_WARNING if is_alert else _INFO)
        if self._server is None:
            # journald and rsyslog do not parse RFC 5424 here. They add the time and host.
            return f"<{priority}>fedids[{os.getpid()}]: "
        now, kind = datetime.now(UTC).isoformat(), "alert" if is_alert else "flow"
        return f"<{priority}>1 {now} {self._host} fedids {os.getpid()} {kind} - "

    def _frame(self, message: bytes) -> bytes:
        if self._is_tcp:
            return b"%d %b" % (len(message), message)  # RFC 6587's octet counting
        if self._socket.type == socket.SOCK_STREAM:
            return message + b"\n"
        return message[:_MAX_DATAGRAM_BYTES]

    def _connect(self) -> socket.socket:
        if self._server is None:
            with suppress(OSError):
                return _open_socket(socket.AF_UNIX, socket.SOCK_DGRAM, self._address)
            return _open_socket(socket.AF_UNIX, socket.SOCK_STREAM, self._address)
        if self._is_tcp:
            return socket.create_connection(self._server, _TIMEOUT_SECONDS)
        # UDP cannot try a name's addresses in turn, and more servers listen on IPv4.
        *others, last = sorted(socket.getaddrinfo(*self._server, type=socket.SOCK_DGRAM))
        for family, kind, _, _, address in others:
            with suppress(OSError):
                return _open_socket(family, kind, address)
        return _open_socket(last[0], last[1], last[4])

    def _is_closed_by_server(self) -> bool:
        """A server sends nothing, so a readable socket means that it has closed."""
        return bool(select.select([self._socket], [], [], 0)[0])

    def _reconnect(self) -> None:
        self.confirm()
        self._socket.close()
        self._socket = self._connect()

    def _queued_bytes(self) -> int:
        """The bytes not yet sent or, with TCP, not yet acknowledged. Only Linux reports them."""
        if not _IS_LINUX:
            return 0
        return int.from_bytes(fcntl.ioctl(self._socket, termios.TIOCOUTQ, bytes(4)), sys.byteorder)

    @contextmanager
    def _as_run_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunError(
                f"cannot send alerts to syslog at {self._address}: {error.strerror or error};"
                " check that it listens there, and start the detector again"
            ) from error


def _open_socket(family: int, kind: int, address: str | tuple[object, ...]) -> socket.socket:
    with ExitStack() as on_failure:
        sender = on_failure.enter_context(socket.socket(family, kind))
        sender.settimeout(_TIMEOUT_SECONDS)
        # Without these, Linux reports a closed port but not a host that cannot be reached.
        if _IS_LINUX and family == socket.AF_INET:
            sender.setsockopt(socket.IPPROTO_IP, _IP_RECVERR, 1)
        elif _IS_LINUX and family == socket.AF_INET6:
            sender.setsockopt(socket.IPPROTO_IPV6, _IPV6_RECVERR, 1)
        sender.connect(address)
        on_failure.pop_all()
    return sender
