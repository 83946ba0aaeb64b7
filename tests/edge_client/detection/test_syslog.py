import json
import os
import socket
import struct
import time
from contextlib import closing
from datetime import datetime

import pytest

from edge_client.detection.outputs import SyslogOutput
from shared_models.util.errors import InputError, RunError
from tests.sensors import scan, write_zeek
from tests.support import fedids

ALERT, FLOW = {"alert": {"signature": "FEDIDS Scan"}}, {"event_type": "flow"}


def address_of(server):
    return "{}:{}".format(*server.getsockname())


def frames(connection):
    """As RFC 6587 counts them, until the sender closes."""
    with connection, connection.makefile("rb") as stream:
        text = stream.read()
    while text:
        size, _, text = text.partition(b" ")
        yield text[: int(size)]
        text = text[int(size) :]


def test_messages_follow_rfc_5424_and_outlast_a_server_that_closes_the_connection():
    with socket.create_server(("127.0.0.1", 0)) as server:
        with closing(SyslogOutput(f"tcp://{address_of(server)}")) as output:
            server.accept()[0].close()
            output.write([ALERT, FLOW])
            output.make_durable()
        alert, flow = (frame.decode().split(" ", 7) for frame in frames(server.accept()[0]))
    assert (alert[0], flow[0]) == ("<172>1", "<174>1")
    assert datetime.fromisoformat(alert[1]).timestamp() == pytest.approx(time.time(), abs=600)
    assert alert[2:7] == [socket.gethostname(), "fedids", str(os.getpid()), "alert", "-"]
    assert (json.loads(alert[7]), json.loads(flow[7])) == (ALERT, FLOW)


def test_a_message_that_a_tcp_server_drops_is_a_failure():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"tcp://{address_of(server)}"
        with closing(SyslogOutput(address)) as output:
            output.write([ALERT])
            with server.accept()[0] as connection:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            with pytest.raises(RunError, match="reset"):
                output.make_durable()
    with pytest.raises(RunError, match="refused"):
        SyslogOutput(address)
    with pytest.raises(InputError, match="only udp"):
        SyslogOutput("tls://127.0.0.1:6514")


def test_the_box_s_daemon_gets_its_own_format_also_after_its_restart(tmp_path):
    path, output = tmp_path / "log", None
    for _ in range(2):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as daemon:
            daemon.bind(str(path))
            output = output or SyslogOutput(str(path))
            output.write([FLOW])
            assert daemon.recv(999) == b'<174>fedids[%d]: {"event_type":"flow"}' % os.getpid()
        path.unlink()
    with closing(output), pytest.raises(RunError):
        output.write([FLOW])


@pytest.mark.parametrize("flags", [(), ("--follow",)])
def test_a_last_datagram_that_is_refused_fails_and_moves_no_bookmark(trained, tmp_path, flags):
    log = write_zeek(tmp_path / "conn.log", scan(1))
    with socket.socket(type=socket.SOCK_DGRAM) as closed:
        closed.bind(("127.0.0.1", 0))
        address = address_of(closed)
    state = ("--state", tmp_path / "state") if flags else ()
    result = fedids("detect", trained, log, "--all", "--syslog", address, *flags, *state)
    assert result.returncode == 1
    assert f"syslog at {address}: Connection refused" in result.stderr
    for path in tmp_path.glob("state/*/.bookmark.json"):
        assert json.loads(path.read_text())["position"]["places"] == []
