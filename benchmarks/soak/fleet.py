"""The soak test's deployment: real nodes and detectors, on loopback."""

import json
import re
from contextlib import ExitStack
from pathlib import Path

import yaml

import fedids
from benchmarks.measuring import FEDIDS
from shared_models.util.processes import ONE_THREAD, child_process, free_ports

GATEWAYS = ("north", "south")


class Fleet(ExitStack):
    def __init__(self, folder, sites, pause):
        """Provision the nodes. The cloud will retrain ``pause`` seconds after each run."""
        super().__init__()
        self._folder, self.processes = folder, {}
        ports = iter(free_ports(1 + len(GATEWAYS)))

        def server():
            return {"address": f"127.0.0.1:{next(ports)}", "metrics": None}

        def edges(some):
            return {site.name: {"follow": str(site.log), "rules": str(site.rules)} for site in some}

        federation = {
            "cloud": server(),
            "gateways": {
                name: server() | {"edges": edges(sites[at::2])} for at, name in enumerate(GATEWAYS)
            },
            # Only times and sizes differ from the defaults.
            "edge_defaults": {"metrics": None, "keep_megabytes": 2},
            "retrain_hours": pause / 3600,
            "start_wait": 3,
            "grace": 10,
            "training": {"rounds": 4},
        }
        (folder / "federation.yaml").write_text(yaml.safe_dump(federation))
        fedids.provision(folder / "federation.yaml", folder / "nodes")
        self._commands = {"cloud": ["cloud", self.node("cloud")]}
        self._commands |= {name: ["gateway", self.node(name)] for name in GATEWAYS}
        for site in sites:
            node = self.node(site.name)
            self._commands[site.name] = ["edge", node]
            self._commands[f"{site.name} detector"] = [
                "detect",
                node,
                "--follow",
                "--out",
                self._alerts_file(site.name),
            ]

    def node(self, name):
        return self._folder / "nodes" / name

    def start(self, *names):
        for name in names or self._commands:
            log = self.enter_context((self._folder / f"{name}.log").open("ab"))
            self.processes[name] = self.enter_context(
                child_process([*FEDIDS, *self._commands[name]], ONE_THREAD, log)
            )

    def kill(self, name):
        (process := self.processes.pop(name)).kill()
        process.wait()

    def stop_detectors(self):
        for name in [name for name in self.processes if name.endswith("detector")]:
            (process := self.processes.pop(name)).terminate()
            process.wait()

    def exited(self):
        return [name for name, process in self.processes.items() if process.poll() is not None]

    def verdicts(self):
        """Return the publish decision of each run that the cloud still keeps, by run number."""
        paths = self.node("cloud").glob("state/runs/[0-9]*/verdict.json")
        try:
            return {int(path.parent.name): json.loads(path.read_text()) for path in paths}
        except FileNotFoundError:  # The cloud has just deleted an old run.
            return self.verdicts()

    def megabytes(self):
        """Return each process's peak resident set so far, and the size of each node's state."""
        memory = {name: _peak_megabytes(p.pid) for name, p in self.processes.items()}
        disk = {}
        for state in self._folder.glob("nodes/*/state"):
            for _ in range(5):
                try:
                    files = [path.lstat().st_size for path in state.rglob("*")]
                    break
                except FileNotFoundError:  # The node has just replaced or deleted a file.
                    continue
            disk[state.parent.name] = sum(files) / 1e6
        return memory, disk

    def alerts(self, site):
        return list(map(json.loads, self._alerts_file(site).read_text().splitlines()))

    def _alerts_file(self, site):
        return self._folder / f"{site}.alerts.json"


def _peak_megabytes(process):
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) * 1024e-6
    )
