"""A cloud with no schedule, from unlabelled logs onwards, while nobody attends."""

import pytest

import fedids
from shared_models.model.folder import ModelFiles
from shared_models.util.errors import RunError
from tests.deployments import Deployment, describe, wait_for
from tests.sensors import START, append, benign, scan, write_rules, zeek_header, zeek_lines


def test_runs_that_cannot_succeed_end_and_publishing_resumes_by_itself(tmp_path):
    rules = tmp_path / "rules.yaml"
    rules.write_text("")
    edges = {name: {"data": str(tmp_path / f"{name}-conn.log")} for name in ("calm", "scanned")}
    training = {"features": "portable", "model": "ann", "rounds": 2, "refit": {"round_trips": 4}}
    federation = describe(
        {"site": edges},
        training=training,
        grace=0,
        start_wait=0,
        edge_defaults={"label": None, "rules": str(rules)},
    )
    federation["gateways"]["site"]["edges"] = edges
    append(tmp_path / "calm-conn.log", zeek_header() + zeek_lines(benign(400)))
    flows = benign(400, seed=1) + scan(40, START + 400)
    append(tmp_path / "scanned-conn.log", zeek_header() + zeek_lines(flows))

    with Deployment(tmp_path, federation) as site:

        def says(text, node="cloud"):
            wait_for(lambda: text in site.problem(node))

        def model_file(node):
            return site.node(node) / "state" / "model" / "model.onnx"

        site.data = {}
        site.start()
        says("failed: no edge has enough labelled flows to train on; give the edges a rule")
        wait_for(lambda: site.is_connected(*edges))
        write_rules(rules)
        wait_for(lambda: site.have_the_model(*edges) and not site.problem("cloud"))
        first = ModelFiles.read(site.node("cloud"))
        assert first.card.spec.classes.names == ["benign", "Scan"]
        assert not site.run_folder(1).exists()

        model_file("calm").write_bytes(b"half")
        says("was damaged, and is restored", "calm")
        assert ModelFiles.read(site.node("calm")) == first

        site.kill("cloud")
        site.kill("scanned")
        for node in ("cloud", "scanned"):
            model_file(node).write_bytes(b"half")
        site.start("cloud", flags=["--new-run"])
        says("held back: Scan cannot be checked without the flows of scanned")
        says("was damaged, and is restored")
        assert ModelFiles.read(site.node("cloud")) == first

        site.start("scanned")
        wait_for(lambda: site.weights("scanned") != first.contents["weights.safetensors"])
        wait_for(lambda: site.have_the_model(*edges) and "held back" not in site.problem("cloud"))
        says("had no copy", "scanned")

        site.kill("cloud")
        federation["training"]["train"] = {"learning_rate": 1e30}
        site.provision()
        with pytest.raises(RunError, match="failed: training diverges to NaN; lower train"):
            fedids.cloud(site.node("cloud"), exit_when_done=True)
        assert site.status("cloud").round == 0
        assert not any("Traceback" in site.log(name) for name in site.names)
