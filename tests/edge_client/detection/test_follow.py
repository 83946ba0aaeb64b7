import json
import signal
import subprocess
import urllib.request
from contextlib import contextmanager

from shared_models.deployment.model_store import ModelStore
from shared_models.model.folder import ModelFiles
from shared_models.util.processes import free_ports
from tests.deployments import wait_for
from tests.sensors import START, append, benign, eve_flow, scan, train_on, zeek_header, zeek_lines
from tests.support import FEDIDS, fedids


@contextmanager
def following(model, log, *flags, ending=signal.SIGTERM):
    """Gives a function that reads the events so far."""
    out = log.with_name("alerts.json")
    out.touch()
    arguments = [model, log, "--follow", "--out", out, "--state", log.with_name("state"), *flags]
    with subprocess.Popen([*FEDIDS, "detect", *map(str, arguments)]) as process:
        try:
            yield lambda: [json.loads(line) for line in out.read_text().split("\n")[:-1]]
        finally:
            process.send_signal(ending)
    assert process.returncode == (0 if ending == signal.SIGTERM else -ending)


def uids(items):
    return [item["uid"] for item in items]


def test_each_flow_is_scored_once_through_rotations_and_a_restart(trained, tmp_path):
    log, flows, [port] = tmp_path / "conn.log", benign(70), free_ports(1)
    with following(trained, log, "--all", "--metrics", f"127.0.0.1:{port}") as events:
        append(log, zeek_header() + zeek_lines(flows[:1]))
        wait_for(lambda: len(events()) == 1)  # long before its window is full
        text = "a bad line\n" + zeek_lines(flows[1:30])
        append(log, text[:-9])
        wait_for(lambda: len(events()) == 29)
        append(log, text[-9:])
        log.rename(tmp_path / "conn.2026-01-05-00-00-00.log")
        append(log, zeek_header(opened=1) + zeek_lines(flows[30:40]))
        wait_for(lambda: len(events()) == 40)
        log.write_text(zeek_lines(flows[40:45]))  # truncated, and so without its header
        wait_for(lambda: len(events()) == 45)

        assert (
            "already follows"
            in fedids("detect", trained, log, "-f", "--state", tmp_path / "state").stderr
        )
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
            metrics = response.read().decode()
        for expected in (
            "flows_scored_total 45.0",
            "bad_lines_total 1.0",
            "backlog_bytes{",
            "drift{",
        ):
            assert f"fedids_detector_{expected}" in metrics
        assert f'model_info{{version="{events()[0]["fedids"]["model"]}"}}' in metrics
        assert "\nfedids_detector_last_flow_age_seconds " in metrics

    append(log, zeek_lines(flows[45:50]))
    log.rename(tmp_path / "conn.log.1")
    fields = tuple(reversed(flows[0]))
    append(log, zeek_header(fields, opened=2) + zeek_lines(flows[50:], fields))
    with following(trained, log, "--all") as events:
        wait_for(lambda: len(events()) >= 70)
    assert uids(events()) == uids(flows)


def test_each_flow_of_suricata_s_threads_and_dates_is_scored_once(trained, tmp_path):
    flows = benign(40)

    def write(name, some):
        append(tmp_path / name, "".join(eve_flow(flow, flow_id=flows.index(flow)) for flow in some))

    append(tmp_path / "eve-2026-01-05.1.json", '{"event_type": "stats"}\n' + "x" * 2**21 + "\n")
    write("eve-2026-01-05.2.json", flows[:10])
    with following(trained, tmp_path / "eve-2026-01-05.2.json", "--all") as events:
        wait_for(lambda: len(events()) == 10)
        write("eve-2026-01-05.3.json", flows[10:20])
        write("eve-2026-01-06.2.json", flows[20:25])
        wait_for(lambda: len(events()) == 25)
    write("eve-2026-01-05.2.json", flows[25:30])
    write("eve-2026-01-07.2.json", flows[30:])
    with following(trained, tmp_path / "eve-*.json", "--all") as events:
        wait_for(lambda: len(events()) >= 40)
    assert sorted(int(event["flow_id"]) for event in events()) == list(range(40))


def test_a_crash_loses_no_count_of_a_group(trained, tmp_path):
    log = tmp_path / "conn.log"
    append(log, zeek_header() + zeek_lines(scan(500)))
    with following(trained, log, ending=signal.SIGKILL):
        wait_for(
            lambda: any(
                '"count":499' in p.read_text() for p in tmp_path.glob("state/*/.bookmark.json")
            )
        )
    with following(trained, log) as events:
        wait_for(lambda: len(events()) == 2)
    assert [event["fedids"]["count"] for event in events()] == [1, 499]


def test_a_quiet_link_still_gets_its_summary(trained, tmp_path):
    log = tmp_path / "conn.log"
    append(log, zeek_header() + zeek_lines(scan(30, gap=0)))
    with following(trained, log, "--group-seconds", 0.5) as events:
        wait_for(lambda: sum(event["fedids"]["count"] for event in events()) == 30)


def test_a_node_s_new_model_is_calibrated_taken_up_and_rolled_back(trained, site_logs, tmp_path):
    node, log = tmp_path / "node", tmp_path / "conn.log"
    (node / "state").mkdir(parents=True)
    (node / "node.yaml").write_text("format_version: 1")
    first = ModelFiles.read(trained)
    second = ModelFiles.read(train_on(tmp_path / "second", site_logs, seed=1, rounds=1))
    store, written = ModelStore(node / "state"), []
    append(log, zeek_header())

    def feed_until(version):
        def is_in_use():
            written.extend(new := benign(3, START + len(written)))
            append(log, zeek_lines(new))
            return events() and events()[-1]["fedids"]["model"] == version

        wait_for(is_in_use)
        return events()[-1]["fedids"]

    with following(node, log, "--all") as events:
        store.install(first)
        feed_until(first.version)
        fedids(
            "calibrate", node, "--benign", site_logs[0], "--false-positive-rate", "5%", check=True
        )
        store.install(second)
        assert feed_until(second.version)["baseline"] == "site"
        stored = json.loads((node / "state" / "calibration.json").read_text())
        assert stored["false_positive_rate"] == 0.05 and second.version in stored["thresholds"]
        assert first.version in fedids("rollback", node).stdout
        feed_until(first.version)
        wait_for(lambda: len(events()) >= len(written))
    assert uids(events()) == uids(written)
