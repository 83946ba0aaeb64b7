"""Both ends of the link in this process, over real TLS on loopback."""

import shutil
import socket
import sys
import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from fedids.provisioning.certificates import Signer, certificate_pem
from gateway.gateway import Gateway
from shared_models.config.settings import Settings
from shared_models.deployment.child_manager import ChildManager
from shared_models.deployment.identity import tls_name
from shared_models.deployment.link import child, frames, liveness
from shared_models.deployment.link.admission import Admission
from shared_models.deployment.link.parent import listen_for_children
from shared_models.deployment.node_config import EdgeConfig, GatewayConfig
from shared_models.deployment.node_folder import Credentials, NodeFolder
from shared_models.deployment.publishing import PUBLISH, accept_models
from shared_models.deployment.runtime import NodeRuntime
from shared_models.federation.apps import client_app
from shared_models.federation.flower import ConfigRecord, RecordDict, new_message
from shared_models.federation.grid import NodeGrid
from shared_models.federation.messages import Reply, Request
from shared_models.federation.phases.survey import SURVEY
from shared_models.federation.phases.train import TRAIN
from shared_models.flows.survey import Survey
from shared_models.flows.table import Schema
from shared_models.model.folder import Model, ModelFiles
from shared_models.util.addresses import split_address
from shared_models.util.cancellation import raise_if_cancelled
from shared_models.util.errors import InputError
from tests.deployments import describe, provision, wait_for
from tests.slow_links import Relays
from tests.support import make_edge, make_flows, make_spec


def adding(step):
    return lambda phase, request: Reply(10, {"parameters": request.arrays["parameters"] + step})


class Site(ExitStack):
    """The gateway `north`, and the nodes that connect to it."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.federation = folder, describe(grace=0)
        provision(folder, self.federation)
        self.nodes = folder / "nodes"
        self.parent = NodeFolder(self.nodes / "edge-1").config(EdgeConfig).parent

    def listen(self, credentials=None):
        folder = NodeFolder(self.nodes / "north")
        node, config = NodeRuntime(folder), folder.config(GatewayConfig)
        manager = ChildManager(node, config, "edge")
        self.children, self.publisher = manager.children, manager.publisher
        self.admission = Admission("north", self.children, "native")
        self.enter_context(node.run(None))
        self.enter_context(
            listen_for_children(config.listen, credentials or folder.credentials(), self.admission)
        )

    def start_child(self, name, answer=None, *, parent=None, features="native", columns=()):
        node = NodeRuntime(NodeFolder(self.nodes / name))
        app = client_app(answer or adding(1), [SURVEY, TRAIN])
        accept_models(app, node.install)
        uplink = child.Uplink(node, parent or self.parent, features, columns=lambda: columns)
        threading.Thread(target=uplink.serve, args=(app,), daemon=True).start()
        self.callback(uplink.stop)
        return node

    def join(self, name, answer=None, **options):
        node = self.start_child(name, answer, **options)
        wait_for(lambda: self.children.connection_of(name), 20)
        return node

    def problem_of(self, name, **options):
        node = self.start_child(name, **options)
        return wait_for(lambda: node.status().problem, 20)

    def train(self, size=1, **settings):
        request = Request(
            Settings(aggregator="mean", **settings), {"parameters": np.zeros(size)}, 1
        )
        return Gateway("north", NodeGrid(self.children)).answer(TRAIN, request)

    def parent_at(self, address):
        return self.parent.model_copy(update={"address": address})

    def expired(self, name, role):
        authority = self.nodes / "authority"
        signer = Signer(
            load_pem_private_key((authority / "ca.key").read_bytes(), None),
            x509.load_pem_x509_certificate((authority / "ca.crt").read_bytes()),
        )
        key = load_pem_private_key((self.nodes / name / "node.key").read_bytes(), None)
        return certificate_pem(signer.issue(name, role, key.public_key(), days=-0.5))


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as site:
        yield site


def test_a_child_that_starts_first_says_so_and_then_joins(site):
    node = site.start_child("edge-1", adding(1))
    assert "port of north" in wait_for(lambda: node.status().problem, 20)
    site.listen()
    site.join("edge-2", adding(3))
    wait_for(lambda: node.status().problem is None, 20)
    assert site.train().arrays["parameters"].tolist() == [2]


def test_only_its_own_edges_get_in(site):
    site.listen()
    assert "edge-3 is revoked, or is not a child of north" in site.problem_of("edge-3")
    assert "north takes only edges" in site.problem_of("south")
    assert not any(status.connected for status in site.children.statuses())


def test_an_edge_cannot_pose_as_a_gateway_to_the_cloud(site):
    from cloud_server.node import CloudNode

    cloud = site.enter_context(CloudNode(NodeFolder(site.nodes / "cloud")).open())
    parent = NodeFolder(site.nodes / "north").config(GatewayConfig).parent
    assert "cloud takes only gateways" in site.problem_of("edge-1", parent=parent)
    assert cloud.fleet.absent_nodes() == ["north", "south"]


@pytest.mark.parametrize("impostor", ["south", "edge-2"])
def test_no_other_node_can_pose_as_the_parent(site, impostor):
    site.listen(NodeFolder(site.nodes / impostor).credentials())
    assert "has another key" in site.problem_of("edge-1")
    assert site.children.connection_of("edge-1") is None


def test_strangers_get_no_further_than_tls(site, tmp_path):
    site.listen()
    provision(tmp_path / "other", site.federation)
    stranger = NodeFolder(tmp_path / "other" / "nodes" / "edge-1").credentials()
    ours = (site.nodes / "edge-1" / "ca.crt").read_bytes()
    address, name = site.parent.address, [("grpc.default_authority", tls_name(site.parent.key))]
    options = [*name, ("grpc.enable_http_proxy", 0)]
    with_theirs = grpc.ssl_channel_credentials(ours, stranger.key, stranger.certificate)
    for channel in (
        grpc.insecure_channel(address, options),
        grpc.secure_channel(address, grpc.ssl_channel_credentials(ours), options),
        grpc.secure_channel(address, with_theirs, options),
    ):
        with channel, pytest.raises(grpc.RpcError) as refusal:
            next(channel.stream_stream("/fedids.Link/Join")(iter([b""]), timeout=20))
        assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE
    assert "wrong CA" in site.problem_of("../other/nodes/edge-1")


def test_a_revoked_or_rekeyed_edge_is_cut_off_at_once(site):
    site.listen()
    for name in ("edge-1", "edge-2"):
        shutil.copytree(site.nodes / name, site.nodes / f"stolen-{name}")
    boxes = [site.start_child("stolen-edge-1"), site.start_child("stolen-edge-2")]
    wait_for(lambda: all(status.connected for status in site.children.statuses()), 20)
    del site.federation["gateways"]["north"]["edges"]["edge-2"]
    provision(site.folder, site.federation, rekey=["edge-1"])
    wait_for(lambda: all("is revoked" in (box.status().problem or "") for box in boxes), 20)
    site.join("edge-1", adding(7))
    assert site.train().arrays["parameters"].tolist() == [7]


def test_a_node_connected_twice_counts_once(site):
    site.listen()
    site.join("edge-1", adding(1))
    assert "already connected" in site.problem_of("edge-1", answer=adding(5))
    reply = site.train()
    assert (reply.rows, reply.arrays["parameters"].tolist()) == (10, [1])


def test_a_silent_old_connection_gives_way_to_a_new_one(site, monkeypatch):
    site.listen()
    site.join("edge-1")
    old = site.children.connection_of("edge-1")
    handle_frame = child.Uplink._handle_frame
    monkeypatch.setattr(
        child.Uplink,
        "_handle_frame",
        lambda s, session, kind, body: (
            kind is frames.Kind.PING or handle_frame(s, session, kind, body)
        ),
    )
    site.start_child("edge-1")
    wait_for(lambda: site.children.connection_of("edge-1") not in (old, None), 20)


def test_a_link_that_moves_bytes_stays_up_and_a_silent_one_is_given_up(site, monkeypatch):
    monkeypatch.setattr(liveness, "HEARTBEAT_SECONDS", 0.1)
    monkeypatch.setattr(liveness, "SILENCE_SECONDS", 1.5)
    site.listen()
    site.callback((relays := Relays()).close)
    link = SimpleNamespace(mbps=1, down_mbps=1, latency_ms=0)
    slow = site.parent_at(relays.to(site.parent.address, link, "up", "down"))
    node = site.join("edge-1", parent=slow)
    connection, weights = site.children.connection_of("edge-1"), 35_000
    reply = site.train(weights, deadline=30, quorum=0.5)  # over two seconds each way
    assert reply.arrays["parameters"].tolist() == [1] * weights
    assert min(relays.carried.values()) > 8 * weights
    assert site.children.connection_of("edge-1") is connection

    relays.is_cut = True
    wait_for(lambda: site.children.connection_of("edge-1") is None, 10)
    wait_for(lambda: "lost the connection" in (node.status().problem or ""), 10)


def test_a_name_is_resolved_by_the_system_afresh_and_each_address_is_tried(site, monkeypatch):
    port, hosts, look_up = split_address(site.parent.address)[1], [], socket.getaddrinfo

    def with_mdns(host, *arguments, **options):
        if host == "north.local" and not hosts:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        known = hosts if host == "north.local" else [host]
        return [entry for ip in known for entry in look_up(ip, *arguments, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", with_mdns)
    node = site.start_child("edge-1", parent=site.parent_at(f"north.local:{port}"))
    assert "north.local is not known" in wait_for(lambda: node.status().problem, 20)
    hosts += ["::1", "127.0.0.1", "127.0.0.2"]
    wait_for(lambda: "port of north at north.local" in node.status().problem, 20)
    site.listen()
    wait_for(lambda: site.children.connection_of("edge-1"), 20)


def test_expired_certificates_are_named_with_the_fix(site):
    own = NodeFolder(site.nodes / "north").credentials()
    site.listen(Credentials(own.identity, own.key, site.expired("north", "gateway"), own.authority))
    assert "north at 127.0.0.1" in (problem := site.problem_of("edge-1"))
    assert "has expired; run `fedids provision`" in problem
    (site.nodes / "edge-2" / "node.crt").write_bytes(site.expired("edge-2", "edge"))
    assert "certificate of edge-2 expired on" in site.problem_of("edge-2")


def test_versions_and_schemas_are_checked_on_joining(site, monkeypatch):
    site.listen()
    assert "has portable features" in site.problem_of("edge-1", features="portable")
    site.admission.schema = Schema(("bytes", "duration"), ())
    assert "lack features of the run under way (duration)" in site.problem_of(
        "edge-1", columns=["bytes"]
    )
    monkeypatch.setattr(child, "VERSION", "9.9.0")
    assert "version mismatch: edge-2 runs fedids 9.9.0" in site.problem_of("edge-2")
    assert "version mismatch" in site.children.statuses()[1].problem


def test_a_taken_port_gets_a_clear_error(site):
    site.enter_context(socket.create_server(split_address(site.parent.address)))
    with pytest.raises(InputError, match="the port is taken"):
        site.listen()


def test_an_oversized_message_fails_alone_in_either_direction(site):
    site.listen()
    too_many = frames.LARGEST_FRAME // 8 + 1
    site.join("edge-1", lambda phase, request: Reply(10, {"parameters": np.zeros(too_many)}))
    site.join("edge-2")
    assert "over the link's limit" in site.train().stats.left_out["edge-1"]
    with pytest.raises(Exception, match="over the link's limit"):
        site.train(too_many)
    assert site.train().arrays["parameters"].tolist() == [1]


@pytest.mark.parametrize(
    "data", [b"", b"\xff", b"\x03garbage", b"\x05{}", b"\x03" * (frames.LARGEST_FRAME + 1)], ids=len
)
def test_a_bad_frame_ends_only_that_childs_stream(site, data):
    site.listen()
    site.join("edge-2")
    credentials = NodeFolder(site.nodes / "edge-1").credentials()
    hello = frames.Hello(
        version=frames.VERSION, features="native", status={"name": "edge-2", "role": "cloud"}
    )
    tls = grpc.ssl_channel_credentials(
        credentials.authority, credentials.key, credentials.certificate
    )
    options = [("grpc.default_authority", tls_name(site.parent.key)), ("grpc.enable_http_proxy", 0)]
    with grpc.secure_channel(site.parent.address, tls, options) as channel:
        sent = [frames.frame(frames.Kind.HELLO, hello.model_dump_json()), data]
        with pytest.raises(grpc.RpcError):
            list(channel.stream_stream("/fedids.Link/Join")(iter(sent), timeout=20))
    wait_for(lambda: site.children.connection_of("edge-1") is None, 20)
    assert [(s.name, s.role) for s in site.children.statuses()] == [
        ("edge-1", "edge"),
        ("edge-2", "edge"),
    ]
    assert site.train().rows == 10


def test_pieces_add_up_to_their_frame_and_to_no_more_than_the_limit():
    assembler = frames.Assembler()
    for size in (0, 1, *range(16_360, 16_390), 100_000):
        body = np.random.default_rng(size).bytes(size)
        pieces = frames.split_frame(frames.frame(frames.Kind.MESSAGE, body))
        assert list(filter(None, map(assembler.add, pieces))) == [(frames.Kind.MESSAGE, body)]
    with pytest.raises(ValueError, match="frame of over"):
        for _ in range(frames.LARGEST_FRAME >> 20):
            assembler.add(frames.frame(frames.Kind.PART, bytes(1 << 20)))


def test_work_past_its_deadline_stops_and_a_late_reply_counts_nowhere(site):
    site.listen()
    asked = []

    def slow_twice(phase, request):
        asked.append(request)
        while len(asked) == 1:
            raise_if_cancelled()
            time.sleep(0.01)
        if len(asked) == 2:
            time.sleep(1.5)
        return Reply(10, {"parameters": np.full(1, 100.0 if len(asked) == 2 else 3.0)})

    site.join("edge-1", slow_twice)
    site.join("edge-2", adding(1))
    means = [site.train(deadline=seconds).arrays["parameters"][0] for seconds in (1, 1, 20)]
    assert means == [1, 1, 2]


def test_an_edge_cannot_send_figures_under_another_name(site):
    site.listen()
    for name in ("edge-1", "edge-2"):
        site.join(
            name, lambda *_: Reply(5, survey=Survey(rows=5, holdings={"edge-2": {"scan": 5}}))
        )
    reply = Gateway("north", NodeGrid(site.children)).answer(SURVEY, Request(Settings()))
    assert reply.survey.holdings == {"edge-2": {"scan": 5}}
    assert "another node's name" in reply.stats.left_out["edge-1"]


def test_a_parent_can_name_neither_code_nor_a_path(site, tmp_path, monkeypatch):
    site.listen()
    (tmp_path / "planted.py").write_text("Net = None")
    monkeypatch.syspath_prepend(tmp_path)
    flows = make_flows(100)
    node = site.join("edge-1", make_edge("edge-1", flows).answer)

    def send(message_type, content):
        return site.children["edge-1"](new_message(content, message_type, 1, "", None)).result(20)

    request = Request(make_spec(flows, model="planted:Net"), {}, 1)
    assert "your own network" in send("train.default", request.to_content()).error.reason
    assert "planted" not in sys.modules
    assert "cannot handle" in send("query.other", RecordDict()).error.reason

    Model(make_spec(flows), {"parameters": np.ones(3)}).save(tmp_path / "model")
    files = ModelFiles.read(tmp_path).contents
    torn = files | {"weights.safetensors": b"torn"}
    assert "damaged" in send(PUBLISH, RecordDict({"model": ConfigRecord(torn)})).error.reason
    assert node.models.current() is None
    extra_files = {"../../stowaway": b"x", str(tmp_path / "stowaway"): b"x"}
    assert not send(PUBLISH, RecordDict({"model": ConfigRecord(files | extra_files)})).has_error()
    assert node.models.current().contents == files
    assert not list(tmp_path.rglob("*stowaway*"))
