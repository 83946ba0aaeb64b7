"""Measures a deployed round's overhead beside Flower's stock runtime, and each node's memory.

    python -m benchmarks.deployment --data DATA/nsl-kdd/KDDTrain+.txt.gz

All nodes are real processes on loopback. The figures are for docs/measurements/deployment.md.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil

from shared_models.config.settings import Settings
from shared_models.deployment.link.child import Uplink
from shared_models.deployment.node_config import EdgeConfig
from shared_models.deployment.node_folder import NodeFolder
from shared_models.deployment.runtime import NodeRuntime
from shared_models.federation.apps import client_app
from shared_models.federation.flower import QUIET_ENVIRONMENT
from shared_models.federation.messages import Reply, Request
from shared_models.federation.parent import Parent
from shared_models.federation.phases.train import TRAIN
from shared_models.util.processes import child_process, free_ports
from tests.deployments import TREE, Deployment, describe, provision, wait_for
from tests.support import FEDIDS, write_csv

PARAMETERS = 56_000  # The default STWGA has about this many on NSL-KDD.

FLOWER_APP = f"""
import json, time
import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

client = ClientApp()
server = ServerApp()

@client.train()
def train(message, context):
    metrics = MetricRecord({{"num-examples": 1}})
    content = {{"arrays": message.content["arrays"], "metrics": metrics}}
    return Message(RecordDict(content), reply_to=message)

@server.main()
def main(grid, context):
    ends = []
    FedAvg(fraction_evaluate=0, min_train_nodes=4, min_available_nodes=4).start(
        grid,
        ArrayRecord([np.ones({PARAMETERS}, np.float32)]),
        num_rounds=6,
        evaluate_fn=lambda number, arrays: ends.append(time.monotonic()),
    )
    with open(context.run_config["out"], "w") as file:
        json.dump(np.diff(ends)[1:].tolist(), file)
"""
FLOWER_PROJECT = """
[project]
name = "echo"
version = "1.0.0"
[tool.flwr.app]
publisher = "benchmark"
[tool.flwr.app.components]
serverapp = "echo:server"
clientapp = "echo:client"
[tool.flwr.app.config]
out = ""
"""


def run_echo_edges(folders):
    """Run edges that send the weights straight back, so that a round is all overhead."""
    app = client_app(lambda phase, request: Reply(1, request.arrays), [TRAIN])
    for folder in map(NodeFolder, map(Path, folders)):
        uplink = Uplink(NodeRuntime(folder), folder.config(EdgeConfig).parent, "native")
        threading.Thread(target=uplink.serve, args=(app,)).start()


@contextmanager
def echo_federation(folder, tree, edges_per_process):
    """Deploy echoing edges. Yield a function that times one round, and the gateways' processes."""
    from cloud_server.node import CloudNode

    provision(folder, describe(tree))
    edges = [folder / "nodes" / edge for names in tree.values() for edge in names]
    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("wb"))
        cloud = stack.enter_context(CloudNode(NodeFolder(folder / "nodes" / "cloud")).open())
        gateways = [
            stack.enter_context(
                child_process([*FEDIDS, "gateway", folder / "nodes" / name], {}, log)
            )
            for name in tree
        ]
        for first in range(0, len(edges), edges_per_process):
            command = [sys.executable, "-m", __spec__.name, "--echo"]
            stack.enter_context(child_process(command + edges[first:][:edges_per_process], {}, log))
        wait_for(lambda: not cloud.fleet.absent_nodes(), 300)
        request = Request(Settings(quorum=1), {"parameters": np.ones(PARAMETERS, np.float32)}, 1)

        def time_round():
            start = time.perf_counter()
            result = Parent("cloud").run_round(cloud.grid, TRAIN, request, 300)
            assert result.reply.rows == len(edges)
            return time.perf_counter() - start

        yield time_round, gateways


def flower_round_seconds(folder):
    port, *node_ports = free_ports(5)
    (folder / "app").mkdir(parents=True)
    (folder / "app" / "echo.py").write_text(FLOWER_APP)
    (folder / "app" / "pyproject.toml").write_text(FLOWER_PROJECT)
    (folder / "config.toml").write_text(f'[superlink.b]\naddress="127.0.0.1:{port}"\ninsecure=true')
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = QUIET_ENVIRONMENT | {"FLWR_HOME": str(folder), "PATH": path}
    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("wb"))
        link = ["flower-superlink", "--insecure", f"--port={port}"]
        stack.enter_context(child_process(link, environment, log))
        wait_for(lambda: any(c.laddr.port == port for c in psutil.net_connections()))
        for node_port in node_ports:
            node = ["flower-supernode", "--insecure", f"--superlink=127.0.0.1:{port}"]
            stack.enter_context(child_process([*node, f"--port={node_port}"], environment, log))
        run = ["flwr", "run", folder / "app", "b", "--stream", "-c", f'out="{folder / "out"}"']
        done = subprocess.run(run, env=os.environ | environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
    return statistics.median(json.loads((folder / "out").read_text()))


def megabytes(process, field="VmRSS"):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) * 1024 / 1e6


def overhead_rows(folder):
    with echo_federation(folder / "ours", TREE, 1) as (time_round, _):
        ours = statistics.median([time_round() for _ in range(101)][1:])
    theirs = flower_round_seconds(folder / "flower")
    yield "Round with no training: fedids, 2 gateways and 4 edges, TLS", f"{ours * 1e3:.0f} ms"
    yield "The same on Flower's stock runtime: 4 SuperNodes, one tier, no TLS", f"{theirs:.1f} s"
    yield "Ratio", f"{theirs / ours:.0f}x"


def many_edges_rows(folder):
    tree = {"north": [f"edge-{number}" for number in range(500)]}
    with echo_federation(folder / "many", tree, 250) as (time_round, [gateway]):
        yield "Gateway with 500 edges connected", f"{megabytes(gateway):.0f} MB"
        for _ in range(10):
            time_round()
        peak = megabytes(gateway, "VmHWM")
        yield "Its peak over 10 rounds", f"{peak:.0f} MB"


def many_rounds_rows(folder):
    (folder / "long").mkdir()
    with Deployment(folder / "long", describe(training={"rounds": 500, "local_epochs": 1})) as site:
        for seed, path in enumerate(site.data.values()):
            write_csv(path, 60, seed=seed)
        site.start()
        history, sizes = site.run_folder() / "history.jsonl", []
        for rounds in (50, 500):
            while not history.exists() or history.read_bytes().count(b"\n") < rounds:
                time.sleep(0.2)
            sizes.append([megabytes(site.processes[name]) for name in ("cloud", "north")])
        for name, early, late in zip(("Cloud", "Gateway"), *sizes, strict=True):
            yield f"{name} after 50 and 500 rounds", f"{early:.0f} and {late:.0f} MB"
        seconds = statistics.median(line["seconds"] for line in site.history())
        yield "Such a round: 4 edges train and validate on 60 flows each", f"{seconds * 1e3:.0f} ms"


def training_edge_rows(folder, data):
    (folder / "edge").mkdir()
    federation = describe({"north": ["edge"]}, training={"rounds": 2})
    federation["edge_defaults"] = {"metrics": None, "device": "cpu"}
    with Deployment(folder / "edge", federation) as site:
        site.data["edge"] = data
        site.start()
        wait_for(lambda: site.have_the_model("edge"), 3600)
        rows, peak = site.status("edge").rows, megabytes(site.processes["edge"], "VmHWM")
        yield f"Peak of an edge that reads and trains on {rows:,} flows", f"{peak:.0f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="labelled flows for the training edge")
    parser.add_argument("--only", choices=["overhead", "edges", "rounds", "edge"])
    parser.add_argument("--echo", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.echo:
        return run_echo_edges(args.echo)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        parts = {
            "overhead": overhead_rows(folder),
            "edges": many_edges_rows(folder),
            "rounds": many_rounds_rows(folder),
            "edge": training_edge_rows(folder, args.data) if args.data else (),
        }
        print("| What | Measured |\n|---|---|")
        for name, rows in parts.items():
            for what, value in rows if args.only in (None, name) else ():
                print(f"| {what} | {value} |", flush=True)
    return None


if __name__ == "__main__":
    main()
