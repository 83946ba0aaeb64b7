from contextlib import ExitStack, contextmanager
from pathlib import Path

from edge_client.recent import RecentFlows
from shared_models.deployment.node_config import EdgeOptions
from shared_models.flows.options import ReadOptions
from shared_models.flows.reading import read_flows
from tests import sensors
from tests.sensors import START, append, benign, scan, zeek_header, zeek_lines


@contextmanager
def store(folder, **options):
    with ExitStack() as stack:
        yield RecentFlows(folder / "state", EdgeOptions(**options), stack)


def kept(recent, **options):
    with recent.held() as (flows, alerts):
        table = read_flows(flows, ReadOptions(alerts=alerts, **options))
        recent.keep_attacks_of(table)
        return table, sum(Path(path).stat().st_size for path in flows)


def test_the_store_is_bounded_and_keeps_the_latest_flows_and_the_last_attack(tmp_path):
    log, rules = tmp_path / "conn.log", sensors.write_rules(tmp_path / "rules.yaml")
    append(log, zeek_header() + zeek_lines(scan(30)))
    with store(tmp_path, follow=str(log), keep_megabytes=0.05) as recent:
        for turn in range(8):
            append(log, zeek_lines(benign(150, START + 150 * turn)) + "a bad line\n")
            table, size = kept(recent, rules=rules)
    assert 30_000 < size <= 50_000
    assert table.time.max() > START + 1199
    assert (table.label == [label.name for label in table.labels].index("Scan")).sum() == 30
    assert table.order == "capture"


def test_a_crash_between_a_write_and_its_bookmark_keeps_no_flow_twice(tmp_path):
    log, flows = tmp_path / "conn.log", benign(20)
    append(log, zeek_header() + zeek_lines(flows[:10]))
    with store(tmp_path, follow=str(log)) as recent:
        [segment] = kept(recent)[0].files
    append(log, zeek_lines(flows[10:]))
    append(Path(segment.path), zeek_lines(flows[10:15])[:-7])
    with store(tmp_path, follow=str(log)) as recent:
        assert kept(recent)[0].time.tolist() == [flow["ts"] for flow in flows]


def test_alerts_outlast_the_rotation_of_their_log(tmp_path):
    log, flows = tmp_path / "eve.json", benign(4)
    append(log, sensors.eve_event(flows[2], "alert", alert={"signature": "Bot"}))
    with store(tmp_path, follow=str(log), alerts=str(log), features="portable") as recent:
        with recent.held() as (none_yet, _):
            assert none_yet == []
        log.unlink()
        append(log, "".join(map(sensors.eve_flow, flows)))
        assert kept(recent, features="portable")[0].label.tolist() == [-1, -1, 0, -1]
