"""A script that stores one of everything, and notes in `expected.json` what it gave.

It runs on the release's code, so every import here, also of `tests`, is the release's. A change to
today's code is never a reason to edit this file.
"""

import json
import shutil
import sys
from pathlib import Path
from unittest.mock import patch

from shared_models.processes import started

import fedids
from cloud_server.node import CloudNode
from simulations.observer import Observer
from tests import sensors
from tests.deployments import Deployment, describe, wait_for
from tests.sensors import START, append, benign, scan, write_zeek, zeek_header, zeek_lines
from tests.support import FEDIDS, READ_CSV, write_csv

STOPPED_AFTER = 2
TRAINING = {
    "features": "portable",
    "rounds": 4,
    "local_epochs": 2,
    "window": {"flows": 20, "stride": 10},
    "compression": "top-k",
}


def write_logs(folder):
    (folder / "sites").mkdir()
    for seed in (1, 2):
        flows = sensors.with_scans(800, seed=seed)
        write_zeek(folder / "sites" / f"{seed}.log", flows, labelled=True)
    # Another site, whose flows are larger than any that a model trains on.
    write_zeek(folder / "sample.log", benign(2000, seed=7, size=8), labelled=True)
    scans = [flow for at in (300, 900, 1500) for flow in scan(20, START + at, gap=0.5)]
    later = sorted(benign(2000, seed=8, size=8) + scans, key=lambda flow: flow["ts"])
    write_zeek(folder / "later.log", later, labelled=True)


def verdicts(model, folder):
    return {
        "events": list(fedids.detect(model, folder / "later.log", all=True)),
        "scores": fedids.evaluate(model, folder / "later.log").model_dump(mode="json"),
    }


def store_runs(folder):
    def copy_as_if_killed(observer, record):
        if record.round == STOPPED_AFTER:
            shutil.copytree(folder / "finished", folder / "interrupted")

    with patch.object(Observer, "round_done", copy_as_if_killed):
        fedids.simulate(
            data=folder / "sites",
            out=folder / "finished",
            partition="file",
            gateways=1,
            device="cpu",
            workers=1,
            **TRAINING,
        )
    calibrated = shutil.copytree(folder / "finished", folder / "calibrated")
    fedids.calibrate(calibrated, folder / "sample.log", false_positive_rate=0.01)
    return {name: verdicts(folder / name, folder) for name in ("finished", "calibrated")}


def store_comparison(folder):
    """As if it was killed before its last run began."""
    out = folder / "comparison"
    settings = {"edges": 2, "gateways": 1, "rounds": 2, "local_epochs": 1, "device": "cpu"}
    arms = {"models": "ann", "arms": "centralised,three-tier", "seeds": 1}
    data = write_csv(folder / "flows.csv", 1000)
    fedids.compare(data=data, out=out, workers=1, **arms, **settings, **READ_CSV)
    shutil.move(out / "results.csv", folder / "comparison-results.csv")
    shutil.rmtree(out / "runs" / "ann-three-tier-seed-0")


def store_followers_place(folder):
    """A detector that was killed while it owed the summary of a scan."""
    log, out = folder / "followed.log", folder / "alerts.json"
    append(log, zeek_header() + zeek_lines(scan(500)))
    command = [*FEDIDS, "detect", folder / "finished", log, "--follow", "--out", out]
    with started(command, {"XDG_STATE_HOME": str(folder / "user-state")}) as detector:
        wait_for(
            lambda: any(
                '"count":499' in path.read_text()
                for path in folder.glob("user-state/fedids/*/.bookmark.json")
            )
        )
        detector.kill()


def store_nodes(folder):
    """`nodes` is left in the middle of run 2, and `finished-nodes` is after that run.

    The edge was calibrated on the model of run 1. The oldest flows in its store are a pinned scan.
    """
    log, rules = folder / "conn.log", sensors.write_rules(folder / "rules.yaml")
    append(log, zeek_header() + zeek_lines(scan(60, gap=0.5) + benign(300, START + 30)))
    edge = {"follow": str(log), "rules": str(rules), "keep_megabytes": 0.2, "label": None}
    # The release trained on rare category values too. With no floor, the losses stay comparable.
    edge["fewest_rows"] = 1
    federation = describe(
        {"site": ["edge"]}, training=TRAINING, publish="always", edge_defaults=edge
    )
    round_done = CloudNode._round_done

    with Deployment(folder, federation) as site:

        def copy_as_if_killed(cloud, run, record):
            round_done(cloud, run, record)
            if record.round == STOPPED_AFTER:
                for name in site.processes:
                    site.freeze(name)
                shutil.copytree(folder / "nodes", folder / "stopped-nodes", symlinks=True)
                for name in site.processes:
                    site.thaw(name)

        site.data = {}
        site.start("site", "edge")
        fedids.cloud(site.node("cloud"), exit_when_done=True)
        fedids.calibrate(site.node("edge"), folder / "sample.log", false_positive_rate=0.01)
        expected = {"calibrated-node": verdicts(site.node("edge"), folder)}
        shutil.copytree(site.node("edge"), folder / "calibrated-node", symlinks=True)
        append(log, zeek_lines(benign(1200, START + 330, seed=1)))
        with patch.object(CloudNode, "_round_done", copy_as_if_killed):
            fedids.cloud(site.node("cloud"), new_run=True, exit_when_done=True)
        expected["edge-rows"] = site.status("edge").rows
    (folder / "nodes").rename(folder / "finished-nodes")
    shutil.copytree(folder / "stopped-nodes", folder / "nodes", symlinks=True)
    log.unlink()  # so that only the store has these flows
    return expected


if __name__ == "__main__":
    assert fedids.__version__ == "0.1.0"
    folder = Path(sys.argv[1])
    write_logs(folder)
    expected = store_runs(folder)
    store_comparison(folder)
    store_followers_place(folder)
    expected |= store_nodes(folder)
    (folder / "expected.json").write_text(json.dumps(expected))
