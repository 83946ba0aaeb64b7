"""From growing Zeek logs, through a deployed federation, to alerts."""

import json

import fedids
from shared_models.util.processes import child_process
from tests.deployments import Deployment, describe, wait_for
from tests.sensors import (
    START,
    append,
    benign,
    scan,
    with_scans,
    write_rules,
    zeek_header,
    zeek_lines,
)
from tests.support import FEDIDS


def test_a_scan_that_only_one_edge_saw_raises_an_alert_on_another(tmp_path):
    logs = {name: tmp_path / f"{name}-conn.log" for name in ("scanned", "calm", "unlabelled")}
    rules = write_rules(tmp_path / "rules.yaml")
    edges = {name: {"follow": str(log), "rules": str(rules)} for name, log in logs.items()}
    del edges["unlabelled"]["rules"]
    training = {
        "features": "portable",
        "rounds": 3,
        "local_epochs": 2,
        "window": {"flows": 20, "stride": 10},
    }
    federation = describe(
        {"site": logs}, training=training, retrain_hours=0.0003, edge_defaults={"label": None}
    )
    federation["gateways"]["site"]["edges"] = edges
    for seed, name in enumerate(("scanned", "calm")):
        append(logs[name], zeek_header() + zeek_lines(benign(400, seed=seed)))

    with Deployment(tmp_path, federation) as deployment:
        deployment.data = {}
        deployment.start()
        calm, out = deployment.node("calm"), tmp_path / "alerts.json"
        assert "detect" in (calm / "fedids-detect.service").read_text()
        out.touch()
        deployment.enter_context(
            child_process([*FEDIDS, "detect", calm, "--follow", "--out", out], {})
        )

        def model_of(name):
            card = deployment.node(name) / "state" / "model" / "model.json"
            return json.loads(card.read_text()) if card.exists() else None

        def classes(name):
            return [m["name"] for m in model_of(name)["blueprint"]["classes"]["members"]]

        def alerts():
            events = map(json.loads, out.read_text().split("\n")[:-1])
            return [(e["src_ip"], e["alert"]["signature"]) for e in events]

        wait_for(lambda: model_of("calm") and model_of("unlabelled"))
        assert classes("calm") == ["benign"]

        append(logs["unlabelled"], zeek_header() + zeek_lines(with_scans(200)))
        append(logs["scanned"], zeek_lines(with_scans(700, START + 400, seed=3)))
        wait_for(lambda: classes("calm") == ["benign", "Scan"])
        wait_for(lambda: "no labels" in deployment.problem("unlabelled"))
        wait_for(lambda: list(tmp_path.glob("nodes/cloud/state/runs/*/started-from/model.json")))

        deployment.kill("cloud")
        deployment.kill("site")
        sources = (f"10.9.9.{n}" for n in range(1, 255))

        def is_alerted():
            append(
                logs["calm"],
                zeek_lines(
                    scan(30, START + 9000 * len(alerts()), source=(source := next(sources)))
                ),
            )
            wait_for(lambda: any(who == source for who, _ in alerts()))
            return (source, "FEDIDS Scan") in alerts()

        wait_for(is_alerted)


def test_a_worse_model_is_held_back_and_a_rollback_reaches_the_edges(tmp_path):
    federation = describe({"site": ["edge-1"]}, training={"rounds": 2, "local_epochs": 2})
    with Deployment(tmp_path, federation) as deployment:

        def run_with(**changes):
            federation.update(changes)
            deployment.provision()
            deployment.start("cloud")

        deployment.start()
        good = wait_for(
            lambda: deployment.have_the_model("edge-1") and deployment.weights("edge-1")
        )
        deployment.kill("cloud")
        run_with(
            training={"rounds": 1, "train": {"learning_rate": 1e-9}, "refit": {"round_trips": 0}}
        )
        wait_for(lambda: "held back" in deployment.problem("cloud"))
        assert deployment.weights("cloud") == good

        deployment.kill("cloud")
        run_with(publish="always")
        wait_for(lambda: deployment.weights("edge-1") != good)
        fedids.rollback(deployment.node("cloud"))
        wait_for(lambda: deployment.weights("edge-1") == good)

        fedids.rollback(deployment.node("edge-1"))
        wait_for(lambda: "rolled back" in deployment.problem("edge-1"))
        assert not deployment.status("edge-1").needs_model(deployment.status("site").model)
        assert deployment.weights("edge-1") != good
