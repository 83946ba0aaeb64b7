"""An edge that has never reached its gateway, as a real process."""

import fedids
from edge_client.baseline.folder import BaselineFolder
from edge_client.baseline_fitter import BaselineFitter
from edge_client.detection import health
from edge_client.detection.site import ModelSite
from edge_client.ingest.reading import read_flows
from shared_models.deployment.node_config import EdgeOptions
from shared_models.flows.table import UNLABELLED
from shared_models.util.processes import child_process
from tests.deployments import describe, provision, wait_for
from tests.sensors import SCANNER, START, append, benign, polling, scan, write_zeek, zeek_lines
from tests.support import FEDIDS
from tests.support import fedids as command

BROAD = "rules: [{label: benign, hosts: 10.0.0.0/24}]"


def test_an_edge_alone_gets_a_baseline_and_its_detector_learns_nothing_unseen(tmp_path):
    provision(tmp_path, describe({"site": ["edge"]}, edge_defaults={"label": None, "benign": []}))
    node, rules, out = tmp_path / "nodes" / "edge", tmp_path / "rules.yaml", tmp_path / "alerts"
    log = write_zeek(tmp_path / "conn.log", benign(1000) + polling(50, START + 1000, gap=1))
    rules.write_text(BROAD)
    with child_process([*FEDIDS, "edge", node, "--follow", log, "--rules", rules], {}):
        assert wait_for(lambda: fedids.status(node).baseline).flows == 1050
        flows = write_zeek(tmp_path / "other.log", benign(300, seed=1) + scan(50, START + 300))
        assert {alert["src_ip"] for alert in fedids.detect(node, flows)} == {SCANNER}

        # It knows the log and the rules from the edge's command line.
        with child_process([*FEDIDS, "detect", node, "--follow", "--out", out], {}):
            wait_for(lambda: out.exists() and '"dest_port":502' in out.read_text())
            assert fedids.status(node).detector_runs
    assert "10.0.0" not in (node / "state" / "status.json").read_text()
    shown = command("status", node).stdout
    assert (
        "its detector is not running" in shown
        and "recent flows under a benign rule are new" in shown
    )


def test_an_edge_does_not_train_on_what_is_still_new_to_its_detector(tmp_path):
    (tmp_path / "node.yaml").write_text("features: native")
    (tmp_path / "rules.yaml").write_text(BROAD)
    fedids.calibrate(tmp_path, write_zeek(tmp_path / "sample.log", benign(1000)))
    log = write_zeek(tmp_path / "conn.log", benign(500, seed=1))
    append(log, zeek_lines(scan(50, START + 500)))
    options = EdgeOptions(rules=tmp_path / "rules.yaml")
    table = read_flows([log], options.read_options)
    with health.report_health(tmp_path / "state"):
        baseline = BaselineFitter(tmp_path, options, None)
        label = baseline.unlabel_novel_flows(table, [log], [str(log)], options.read_options).label
    assert (label[500:] == UNLABELLED).all() and (label[:500] != UNLABELLED).mean() > 0.98
    assert (
        BaselineFolder(ModelSite(tmp_path).baseline_path)
        .read_baseline()
        .report.target.alerts_per_day
        == 10
    )
