"""A node's detector learns its site's normal from the log that it follows, with no cloud."""

import json
import threading
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

import pytest

import fedids
from edge_client.baseline.folder import BaselineFolder
from edge_client.detection import health
from edge_client.detection.site import ModelSite
from edge_client.recent.flows import RecentFlows
from fedids.detection import make_detector
from shared_models.deployment.data_loss import recent_data_loss
from shared_models.deployment.model_store import ModelStore
from shared_models.deployment.node_config import EdgeOptions
from shared_models.model.folder import ModelFiles
from tests.deployments import wait_for
from tests.sensors import (
    SCANNER,
    START,
    append,
    benign,
    eve_event,
    in_order,
    polling,
    scan,
    slowly,
    write_zeek,
    zeek_header,
    zeek_lines,
)

DAY, HOUR = 86_400, 3600
BROAD = "{label: benign, hosts: 10.0.0.0/24}"
POLLER = "10.0.0.50"


def usual(first_day, days=1):
    """A flow every 100 seconds."""
    return slowly(benign(864 * days, START + 864 * first_day, seed=first_day), 100)


def of(events, source):
    return [event for event in events if event["src_ip"] == source]


class Box:
    def __init__(self, folder):
        self.node, self.log, self.state = folder, folder / "conn.log", folder / "state"
        (folder / "node.yaml").write_text(f"follow: {self.log}\nrules: {folder / 'rules.yaml'}\n")
        self.set_rules(BROAD)
        append(self.log, zeek_header())

    def set_rules(self, *rules):
        (self.node / "rules.yaml").write_text(f"timezone: UTC\nrules: [{', '.join(rules)}]")

    @contextmanager
    def running(self):
        stop, events = threading.Event(), []
        detector = make_detector(self.node, {"follow": True}, stop)
        thread = threading.Thread(target=lambda: [events.extend(e) for e in detector.run([])])
        thread.start()
        try:
            yield detector.stats, events
        finally:
            stop.set()
            thread.join()

    def sees(self, *parts):
        """The alerts of a detector that starts, reads these flows and stops."""
        append(self.log, zeek_lines(flows := in_order(*parts)))
        with self.running() as (stats, events):
            wait_for(lambda: stats.flows_read >= len(flows), 30)
        return events

    @property
    def report(self):
        return BaselineFolder(ModelSite(self.node).baseline_path).read_baseline().report

    @property
    def learned(self):
        return {(one.source, one.port) for one in self.report.learned}


@pytest.fixture
def box(tmp_path):
    return Box(tmp_path)


def test_a_box_with_no_model_starts_on_a_short_sample_and_tightens(box):
    box.sees(usual(0)[:100])
    young = box.report
    assert "too short to confirm" in young.short_sample_note
    [alert, *_] = of(box.sees(usual(0)[100:], scan(100, START + DAY / 2)), SCANNER)
    assert (alert["fedids"]["model"], alert["fedids"]["baseline"]) == (None, "site")
    box.sees(usual(1, 6))
    assert box.report.short_sample_note is None and box.report.devices == 6
    assert 7 <= len(box.sees(usual(7, 7))) <= 7 * 10
    assert box.report.vouched_for < 10 < young.vouched_for


def test_new_behaviour_alerts_before_it_is_learned_and_a_mark_takes_it_back(box):
    box.sees(usual(0, 3))
    assert 1 <= len(of(box.sees(usual(3), polling(288, START + 3 * DAY)), POLLER)) <= 6
    assert (POLLER, 502) in box.learned
    assert any(f"{POLLER} to 10.0.0.9, tcp port 502" in line for line in box.report.describe())
    assert not of(box.sees(usual(4), polling(288, START + 4 * DAY)), POLLER)

    assert of(box.sees(polling(9, START + 5 * DAY - 60, gap=5, source="10.0.0.51")), "10.0.0.51")

    box.set_rules(BROAD, f"{{label: Beacon, sources: {POLLER}}}")
    box.sees(usual(5)[:1])
    assert (POLLER, 502) not in box.learned
    for day in (5, 6):
        alerts = of(box.sees(usual(day)[1:], polling(288, START + day * DAY)), POLLER)
        assert sum(alert["fedids"]["count"] for alert in alerts) == 288


def test_attacks_under_a_broad_rule_move_no_threshold_and_are_found_again(box):
    box.sees(usual(0, 4))
    before = box.report.threshold
    for day in (4, 9, 14):
        forged = [
            f | {"id.orig_h": f"198.18.{n >> 8}.{n & 255}"}
            for n, f in enumerate(scan(12_000, START + day * DAY))
        ]
        scans = [
            scan(50, START + day * DAY + n * HOUR, source=f"10.0.0.{100 + n}") for n in range(4)
        ]
        events = box.sees(usual(day, 5), forged, *scans)
        assert sum(event["fedids"]["count"] for event in events if event["uid"][0] == "S") == 12_200
        assert len(events) < 5 * 10 + 25
    assert box.report.threshold < 1.2 * before
    assert all(port in (53, 443) for _, port in box.learned)


def test_what_suricata_has_alerted_on_is_not_learned_by_going_on(box):
    flows, eve = polling(288, START + 2 * DAY), box.node / "eve.json"
    eve.write_text("".join(eve_event(f, "alert", alert={"signature": "Bot"}) for f in flows[::12]))
    append(box.node / "node.yaml", f"alerts: {eve}\n")
    with ExitStack() as stack:
        options = EdgeOptions(follow=str(box.log), alerts=str(eve))
        with RecentFlows(box.state, options, stack).snapshot() as (_, kept):
            assert kept
    box.sees(usual(0, 2))
    box.sees(usual(2), flows)
    assert (POLLER, 502) not in box.learned and box.report.waiting < 288


def test_a_scan_among_the_first_flows_is_not_taken_on_trust(box):
    box.sees(usual(0, 2), scan(150, START + 600))
    alerts = of(box.sees(usual(2), scan(150, START + 2.5 * DAY)), SCANNER)
    assert sum(alert["fedids"]["count"] for alert in alerts) >= 145


def test_each_device_of_a_large_site_has_its_own_baseline(box):
    """Far more flows than a node keeps. Every device asks for names, and every other one polls."""
    hosts = [f"10.0.0.{n}" for n in range(2, 242)]
    flows = [
        flow | {"id.orig_h": hosts[at % 240]} for at, flow in enumerate(slowly(benign(48_000), 4))
    ]
    polls = [polling(20, START, gap=9000, source=host) for host in hosts[::2]]
    fedids.calibrate(box.node, write_zeek(box.node / "sample.log", in_order(flows, *polls)))
    later = [polling(3, START + 3 * DAY, gap=9000, source=host) for host in hosts[:2]]
    assert {alert["src_ip"] for alert in box.sees(*later)} == {hosts[1]}


def test_an_attack_that_the_model_knows_is_never_learned_or_tuned_out(box, trained):
    ModelStore(box.state).install(ModelFiles.read(trained))
    for day in range(3):
        bursts = [scan(40, START + day * DAY + n * 3 * HOUR, gap=0.5) for n in range(8)]
        events = of(box.sees(usual(day), *bursts), SCANNER)
    assert sum(e["fedids"]["count"] for e in events if e["fedids"]["class"] == "Scan") > 300
    assert box.report.raised_cut is None and SCANNER not in dict(box.learned)


def test_a_new_models_false_alarms_keep_to_the_budget_and_attacks_keep_their_name(box, trained):
    """Every device here has always probed a port now and then, which the model calls a scan."""

    def probes(day):
        times = [START + day * DAY + 9000 * n for n in range(19)]
        bursts = [
            scan(1, at + 700 * n, source=f"10.0.0.{2 + n}") * 6 for n in range(6) for at in times
        ]
        return [flow | {"id.resp_p": 22} for burst in bursts for flow in burst]

    box.sees(usual(0, 2), probes(0))
    box.sees(usual(2, 2), probes(2))
    ModelStore(box.state).install(ModelFiles.read(trained))
    events = box.sees(usual(4, 2), probes(4), scan(100, START + 5 * DAY))
    assert box.report.raised_cut is not None
    assert len(events) - len(of(events, SCANNER)) <= 2 * 10
    assert (
        sum(e["fedids"]["count"] for e in of(events, SCANNER) if e["fedids"]["class"] == "Scan")
        > 80
    )


def test_a_dated_rule_holds_for_ever_and_vouches_at_once(box):
    def dated(hosts, day):
        date = datetime.fromtimestamp(START + day * DAY, UTC).date()
        return f"{{label: benign, hosts: {hosts}, until: {date}}}"

    box.set_rules(dated("10.0.0.0/24", 1))
    box.sees(usual(0, 3))
    assert of(box.sees(usual(200), polling(100, START + 200 * DAY, gap=60)), POLLER)
    assert box.report.flows == 2 * 864 and (POLLER, 502) not in box.learned

    box.set_rules(dated("10.0.0.0/24", 1), dated(POLLER, 200))
    box.sees(usual(201)[:1])
    assert (box.report.learned[0].source, box.report.learned[0].why) == (
        POLLER,
        "it is labelled benign",
    )
    events = box.sees(usual(202), polling(100, START + 202 * DAY, gap=60))
    assert len(events) <= 20 and not of(events, POLLER)


def test_a_restart_does_not_make_a_busy_device_new(box):
    fedids.calibrate(box.node, write_zeek(box.node / "sample.log", benign(6000)))
    box.sees(benign(3000, START + 6000, seed=1))
    assert len(box.sees(benign(300, START + 9000, seed=2))) <= 1


def test_a_detector_that_cannot_learn_says_so_and_a_later_rule_covers_what_it_saw(box):
    box.set_rules()
    append(box.log, zeek_lines(usual(0)))
    with box.running():
        wait_for(lambda: "has no baseline" in (health.current_problem(box.state) or ""), 30)
        (box.node / "rules.yaml").write_text("rules: [{label: benign, hosts: nowhere}]")
        wait_for(lambda: "cannot refresh" in health.current_problem(box.state), 30)
        box.set_rules(BROAD)
        wait_for(lambda: health.current_problem(box.state) is None, 30)
    assert box.report.flows == 864
    assert "is not running" in health.current_problem(box.state)


@pytest.mark.parametrize(
    "name",
    [
        "calibration.json",
        "baseline/baseline.safetensors",
        "baseline/flows.safetensors",
        "model/model.onnx",
    ],
)
def test_a_damaged_file_is_made_good_from_what_is_intact(name, box, trained):
    ModelStore(box.state).install(ModelFiles.read(trained))
    fedids.calibrate(box.node, write_zeek(box.node / "sample.log", usual(0, 2)), alerts_per_day=7)
    box.sees(usual(2))
    (damaged := box.state / name).write_bytes(damaged.read_bytes()[:40])
    events = box.sees(usual(3), scan(50, START + 3.5 * DAY))
    assert of(events, SCANNER) and len(events) < 20
    assert [text for text in recent_data_loss(box.state) if damaged.name in text]
    assert box.report.flows > 3 * 800
    assert json.loads((box.state / "calibration.json").read_text())["alerts_per_day"] == 7
