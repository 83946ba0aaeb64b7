"""Checks that this tree trains the very same models as an earlier commit does.

    python -m benchmarks.same_weights COMMIT --out DIR

Run it after a change that should alter no result. Both trees train on the same synthetic flows,
on this machine, since weights differ between kinds of CPU. The commit's runs stay in DIR, and are
used again. The exit status is 1 if anything differs.
"""

import argparse
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

_SMALL = {"edges": 6, "gateways": 2, "rounds": 3, "local_epochs": 1, "device": "cpu", "workers": 1}
_FLAT = {"gateways": 0}
_WINDOWS = {"data": "logs", "partition": "file", "edges": 4, "window": {"flows": 20, "stride": 10}}
RECIPES = {
    "stwga": {},
    "stwga-windows": _WINDOWS,
    "stwga-paper": {"preset": "paper", "rounds": 2},
    "ogg": _WINDOWS | {"model": "ogg"},
    "ogg-paper-fedavgm": _WINDOWS
    | {"model": "ogg", "preset": "paper", "rounds": 4, "strategy": "fedavgm"},
    "own-network": {"model": "own_network:make", "task": "binary"},
    "median-fedadam": _FLAT | {"aggregator": "median", "strategy": "fedadam"},
    "trimmed-mean-fedprox": _FLAT | {"aggregator": "trimmed-mean", "strategy": "fedprox"},
    "multi-krum-sampled": _FLAT | {"aggregator": "multi-krum", "edges": 8, "edge_share": 0.7},
    "top-k": {"compression": "top-k", "gateway_rounds": 2},
    "int8-dropouts": {"compression": "int8", "network": {"drop_share": 0.2}},
    "fp16-fixed-rate": {"compression": "fp16", "alert": {"false_positive_rate": 0.001}},
    **{
        attack: {"hostile_edges": 1, "attack": attack}
        for attack in ("label-flip", "sign-flip", "scale", "noise", "forge")
    },
    "forge-mean": {"hostile_edges": 1, "attack": "forge", "aggregator": "mean"},
}
_OWN_NETWORK = """
from torch import nn
def make(width, classes):
    first = nn.Linear(width, 16), nn.BatchNorm1d(16), nn.ReLU()
    return nn.Sequential(*first, nn.Linear(16, classes))
"""
_RESULTS = ("model/model.json", "predictions.csv")
"""The card holds the thresholds, and the hashes of the weights, the profile and the ONNX file."""
_TIMES = ("seconds", "estimated_seconds")


def _write_inputs():
    from tests import sensors
    from tests.support import write_csv

    write_csv(Path("flows.csv"), 3000)
    Path("own_network.py").write_text(_OWN_NETWORK)
    Path("logs").mkdir()
    for seed in range(4):
        flows = sensors.with_scans(600, seed=seed)
        sensors.write_zeek(Path("logs", f"{seed}.log"), flows, labelled=True)


def _simulate(name, recipe):
    import fedids
    from tests.support import READ_CSV

    data = {} if "data" in recipe else {"data": "flows.csv", **READ_CSV}
    fedids.simulate(out=name, **_SMALL | data | recipe)


def _resume():
    import fedids
    from simulations.observer import Observer

    def stop_after_round_1(observer, record):
        raise KeyboardInterrupt

    try:
        with patch.object(Observer, "round_done", stop_after_round_1):
            _simulate("resumed", {"compression": "top-k", "strategy": "fedadam"})
    except KeyboardInterrupt:
        fedids.simulate(out="resumed", resume=True)


def _retrain():
    """A deployment's second run, which starts from the first one's model and has a new class."""
    import fedids
    from tests.deployments import Deployment, describe
    from tests.support import as_frame, make_flows

    Path("deployed").mkdir()
    federation = describe({"site": ["edge"]}, training={"rounds": 2, "local_epochs": 1})
    with Deployment(Path("deployed").absolute(), federation) as site:
        flows, file = as_frame(make_flows(1500)), Path("deployed.csv").absolute()
        flows[flows.kind != "flood"].to_csv(file, index=False)
        site.data = {"edge": file}
        site.start("site", "edge")
        fedids.cloud(site.node("cloud"), exit_when_done=True)
        flows.to_csv(file, index=False)
        fedids.cloud(site.node("cloud"), new_run=True, exit_when_done=True)
        shutil.copytree(site.node("cloud") / "state" / "runs" / "2", "retrained")


def _compare():
    import fedids
    from tests.support import READ_CSV

    arms = {"models": "ann,gbt,lr", "seeds": 1}
    fedids.compare(data="flows.csv", out="comparison", **arms, **_SMALL | READ_CSV)


def _without_times(record):
    return {key: value for key, value in record.items() if key not in _TIMES}


def record():
    """Runs in a folder of its own, on the code that PYTHONPATH names."""
    _write_inputs()
    for name, recipe in RECIPES.items():
        _simulate(name, recipe)
    _resume()
    _retrain()
    _compare()
    found = {}
    for card in sorted(Path().glob("**/model/model.json")):
        if (history := card.parents[1] / "history.jsonl").exists():
            rounds = [_without_times(json.loads(line)) for line in history.read_text().splitlines()]
            found[str(history)] = rounds
            for path in filter(Path.exists, map(card.parents[1].joinpath, _RESULTS)):
                found[str(path)] = hashlib.sha256(path.read_bytes()).hexdigest()
    for path in Path().glob("comparison/**/outcome.json"):
        found[str(path)] = json.loads(path.read_text())["scores"]
    verdict = json.loads(Path("retrained/verdict.json").read_text())
    found["retrained/verdict.json"] = verdict | {"finished": None}
    Path("results.json").write_text(json.dumps(found, indent=1))


def _results_of(tree, folder):
    if not (folder / "results.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        environment = os.environ | {"PYTHONPATH": str(tree), "FEDIDS_CACHE": str(folder / "cache")}
        command = [sys.executable, "-P", __file__, "--record"]
        subprocess.run(command, cwd=folder, env=environment, check=True)
    return json.loads((folder / "results.json").read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("commit")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    here, out = Path(__file__).parents[1], arguments.out.absolute()

    def git(*words):
        return subprocess.run(["git", "-C", here, *words], check=True, capture_output=True).stdout

    commit = git("rev-parse", "--short", arguments.commit).decode().strip()
    (tree := out / commit / "tree").mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-x", "-C", tree], input=git("archive", commit), check=True)
    before = _results_of(tree, out / commit / "runs")
    shutil.rmtree(out / "now", ignore_errors=True)
    now = _results_of(here, out / "now")
    names = sorted(before.keys() | now.keys())
    different = [name for name in names if before.get(name) != now.get(name)]
    for name in different:
        print(f"differs: {name}")
    print(f"{len(names) - len(different)} of {len(names)} results are the same as at {commit}")
    return 1 if different else 0


if __name__ == "__main__":
    sys.exit(record() if sys.argv[1:] == ["--record"] else main())
