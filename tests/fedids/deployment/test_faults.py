"""A deployment of real processes, and what goes wrong with them."""

import os
import time
import urllib.request
from contextlib import ExitStack, contextmanager

import fedids as api
from shared_models.model.folder import ModelFiles
from shared_models.util.processes import free_ports
from tests.deployments import TREE, Deployment, describe, small_disk, wait_for
from tests.support import CLASSES, READ_CSV, fedids, read_edges, train_federation, write_csv

TRAINING = {"rounds": 16, "local_epochs": 1, "strategy": "fedavgm", "deadline": 300}


@contextmanager
def caught_writing(path):
    """Gives a function that returns once a node is stuck part of the way through this file."""
    draft = path.with_name(f".{path.name}.draft")
    draft.parent.mkdir(parents=True, exist_ok=True)
    os.mkfifo(draft)  # holds less than a model
    with os.fdopen(os.open(draft, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:
        yield lambda: wait_for(lambda: pipe.read(100))
        draft.unlink()
        draft.write_bytes(b"half a file")


def test_killing_any_node_mid_round_or_mid_checkpoint_changes_no_weight(tmp_path):
    with Deployment(tmp_path, describe(training=TRAINING, grace=200)) as site:
        train_federation(tmp_path / "undisturbed", read_edges(site.data), TREE, **TRAINING)
        expected = ModelFiles.read(tmp_path / "undisturbed")
        site.start(*reversed(site.names))

        def hold_next_round_open():
            done = len(site.history())
            site.thaw("edge-4")
            wait_for(lambda: len(site.history()) > done)
            site.freeze("edge-4")
            time.sleep(1)
            return site.history()

        for victim in ("edge-4", "south", "cloud"):
            finished = hold_next_round_open()
            site.kill(victim)
            site.start(victim)
        assert hold_next_round_open()[: len(finished)] == finished

        with caught_writing(site.run_folder() / "checkpoint.safetensors") as stuck:
            site.thaw("edge-4")
            stuck()
            finished = site.history()[:-1]
            site.kill("cloud")
        assert len(finished) < TRAINING["rounds"] - 1

        # All that gateways and edges ever store is the model.
        with ExitStack() as traps:
            weights = f"state/models/{expected.version}/weights.safetensors"
            stuck = {
                name: traps.enter_context(caught_writing(site.node(name) / weights))
                for name in ("north", "edge-3")
            }
            site.start("cloud", flags=["--exit-when-done"])
            for name, is_stuck in stuck.items():
                is_stuck()
                site.kill(name)
                assert site.weights(name) is None
        site.start("north", "edge-3")

        assert site.processes["cloud"].wait(120) == 0
        assert {ModelFiles.read(site.node(name)).version for name in site.names} == {
            expected.version
        }
        history = site.history()
        assert history[: len(finished)] == finished
        assert [(line["round"], line["edges"]) for line in history] == [
            (n, 4) for n in range(1, 17)
        ]
        assert not any("Traceback" in site.log(name) for name in site.names)


def test_slow_frozen_late_and_revoked_edges_are_named_and_the_run_goes_on(tmp_path):
    metrics = f"127.0.0.1:{free_ports(1)[0]}"
    federation = describe(
        {"north": ["steady", "frozen", "slow", "late"]},
        training={
            "rounds": 1000,
            "local_epochs": 1,
            "batch_size": 16,
            "deadline": 4,
            "quorum": 0.25,
        },
        cloud={"metrics": metrics},
        grace=0,
        start_wait=0,
    )
    with Deployment(tmp_path, federation) as site:
        write_csv(site.data["slow"], 60_000)
        write_csv(site.data["late"], 300, classes=(*CLASSES[:2], "worm"))
        site.start("north", "steady", "frozen", "slow")
        wait_for(lambda: site.is_connected("steady", "frozen", "slow", seen_from="north"))
        site.start("cloud")

        def round_where(condition):
            seen = len(site.history())
            return wait_for(lambda: next(filter(condition, site.history()[seen:]), None))

        first = round_where(lambda line: line["edges"] == 2)
        assert first["left_out"] == {
            "slow": "no reply before the deadline",
            "late": "not connected",
        }

        federation["gateways"]["north"]["edges"].pop("slow")
        assert site.provision()["slow"] == "revoked"
        site.freeze("frozen")
        line = round_where(lambda line: line["edges"] == 1 and "slow" not in line["left_out"])
        assert line["left_out"]["frozen"] == "no reply before the deadline"
        site.thaw("frozen")
        site.start("late")
        line = round_where(lambda line: line["edges"] == 3)
        assert list(line["unknown_classes"]) == ["worm"]
        wait_for(lambda: "worm" in site.problem("cloud"))

        site.kill("frozen")
        wait_for(lambda: not site.is_connected("frozen"))
        shown = fedids("status", tmp_path / "nodes").stdout
        rows = {line.strip(" │├└").split()[0]: line.split() for line in shown.splitlines()}
        assert {"connected", "now", "300", "cpu"} <= set(rows["steady"])
        assert {"away", "ago"} <= set(rows["frozen"])
        assert "slow" not in rows
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        exposed = opener.open(f"http://{metrics}/metrics").read().decode()
        assert 'fedids_connected{node="frozen",role="edge"} 0.0' in exposed
        assert 'fedids_rows{node="steady",role="edge"} 300.0' in exposed

        # Other settings begin another run, whose survey finds the new class.
        federation["training"]["rounds"] = 2
        site.provision()
        site.processes["cloud"].terminate()
        assert site.processes["cloud"].wait() == 0
        assert not api.status(site.node("cloud")).connected
        site.start("cloud")
        wait_for(lambda: site.have_the_model("steady", "late"))
        scores = api.evaluate(site.node("late"), site.data["late"], **READ_CSV)
        assert list(scores.per_class) == ["benign", "flood", "scan", "worm"]
        assert site.history(1)[0] == first
        assert site.weights("frozen") is None
        site.start("frozen")
        wait_for(lambda: site.have_the_model("frozen"))


def test_full_disks_hold_things_up_until_there_is_room(tmp_path):
    federation = describe({"north": ["edge"]}, training={"rounds": 2, "local_epochs": 1})
    with Deployment(tmp_path, federation) as site, ExitStack() as disks:
        fill = {n: disks.enter_context(small_disk(site.node(n) / "state")) for n in site.names}
        site.start("cloud", "edge")
        wait_for(lambda: site.status("edge", "edge").rows and site.run_folder().exists())
        fillers = {name: fill[name]() for name in site.names}
        site.start("north")
        for name in ("cloud", "edge", "north"):
            wait_for(lambda name=name: "No space left" in site.problem(name))
            assert site.weights(name) is None
            fillers[name].unlink()
            wait_for(lambda name=name: site.have_the_model(name))
        assert [line["round"] for line in site.history()] == [1, 2]
        assert not any("Traceback" in site.log(name) for name in site.names)
