"""Runs fedids and its peers on the same rows, network, batch size and number of steps."""

import json
import shutil
import tempfile
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np
import torch
import yaml

from benchmarks.measuring import FEDIDS, measure
from benchmarks.pages import CORES
from benchmarks.peers import plain
from benchmarks.peers.environments import LOOPBACK_ONLY, install_peer, peer_environment
from shared_models.flows.windows import cut_windows
from shared_models.model.metrics import Scores
from shared_models.networks.blocks import encode_windows
from shared_models.networks.building import build_network
from shared_models.util.processes import ONE_THREAD
from simulations.comparison.arms import JobRunner
from simulations.comparison.plan import Job
from simulations.config import merge_config

TORCHRUN = ("-m", "torch.distributed.run", f"--nproc-per-node={CORES}", "--master-addr=127.0.0.1")


@dataclass
class RunResult:
    """The times, peak memory and scores of one system on one workload."""

    round_ends: list[float]
    """When each round ended, in seconds from the start of the process."""
    megabytes: float
    accuracy: float | None
    seconds: float
    validation: list[float] = field(default_factory=list)
    """The validation macro-F1 after each round and at the end. Only fedids reports it."""

    @property
    def round_seconds(self):
        """The median time of the rounds after the first, or None if no second round ended."""
        steady = [later - earlier for earlier, later in pairwise(self.round_ends)]
        return median(steady) if steady else None

    @property
    def start_up(self):
        return self.round_ends[0] - self.round_seconds


class Workload:
    def __init__(self, folder, settings):
        """Partition and encode the rows as fedids does, and write them to files for the peers."""
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        self.folder, self.settings = folder, settings
        config = merge_config({}, settings | {"out": folder})
        runner = JobRunner(
            Job(panel="", position=None, name="", learner=config.model, arm="flat", config=config)
        )
        self._spec, network = runner.spec, build_network(runner.spec)
        self._inputs = inputs = network.inputs
        edge_flows = [edge.split(runner.config).training for edge in runner.edges]
        for number, flows in enumerate(edge_flows):
            self._write_rows(f"edge-{number}", flows)
        self._write_rows("test", runner.scenario.holdout.test)
        self._write_rows("validation", runner.pooled.split(runner.config).validation)
        self.flows = sum(map(len, edge_flows))
        self.work = {
            "model": config.model,
            "width": inputs.width - sum(e.embedding_dim for e in inputs.embeddings),
            "sizes": [embedding.num_embeddings for embedding in inputs.embeddings],
            "classes": len(self._spec.classes),
            "learning_rate": config.train.learning_rate,
            "batch_windows": 8 if self._spec.settings.window.spans_flows else config.batch_size,
            "edges": len(edge_flows),
            "rounds": config.rounds,
            "folder": str(folder),
        }
        sizes = [sum(p.numel() for p in n.parameters()) for n in (network, plain.build(self.work))]
        assert sizes[0] == sizes[1], f"the networks differ in size: {sizes}"

    def _write_rows(self, name, flows):
        spec, inputs = self._spec, self._inputs
        windows = max(cut_windows(flows, spec.settings.window), key=lambda w: len(w.starts))
        numeric, codes = encode_windows(windows.positions(), spec.encoder.bind(flows))
        one_hot = codes[..., inputs.one_hot_columns.numpy()] == inputs.one_hot_codes.numpy()
        np.savez(
            self.folder / name,
            values=np.concatenate([numeric, one_hot], axis=-1, dtype=np.float32),
            codes=codes[..., inputs.embedded_columns],
            targets=spec.classes.targets(flows)[windows.positions()],
        )

    def run_fedids(self, **changes):
        out, file = Path(tempfile.mkdtemp(dir=self.folder)), self.folder / "run.yaml"
        file.write_text(yaml.safe_dump(self.settings | changes))
        measurement = measure([*LOOPBACK_ONLY, *FEDIDS, "simulate", file, "--out", out])
        metrics = json.loads((out / "metrics.json").read_text())
        records = [*map(json.loads, (out / "history.jsonl").read_text().splitlines()), metrics]
        curve = [record["validation"]["macro_f1"] for record in records if record["validation"]]
        accuracy = metrics["test"]["accuracy"]
        return RunResult(
            measurement.round_ends, measurement.peak, accuracy, measurement.seconds, curve
        )

    def run_peer(self, name, environments, limit=float("inf")):
        """Return the peer's result, and its weights after each round."""
        python = install_peer(name, environments)
        # Ray's sockets need a short path.
        with tempfile.TemporaryDirectory(prefix="peer") as scratch:
            work = Path(scratch, "work.json")
            work.write_text(json.dumps(self.work | {"scratch": scratch}))
            launcher = TORCHRUN if name == "pfl" else ()
            measurement = measure(
                [*LOOPBACK_ONLY, python, *launcher, "-m", f"benchmarks.peers.on_{name}", work],
                limit=limit,
                env=peer_environment(python, scratch) | ONE_THREAD,
                cwd=scratch,
            )
            rounds = [Path(scratch, f"round-{n + 1}.pt") for n in range(self.work["rounds"])]
            rounds = [path for path in rounds if path.exists()]
            if len(rounds) < self.work["rounds"] and not measurement.was_stopped:
                raise RuntimeError("".join(line for _, line in measurement.lines[-40:]))
            ends = [path.stat().st_mtime - measurement.start for path in rounds]
            states = [torch.load(path) for path in rounds]
        accuracy = None if measurement.was_stopped else self.scores(states[-1], "test").accuracy
        return RunResult(ends, measurement.peak, accuracy, measurement.seconds), states

    def scores(self, state, rows):
        network, classes = plain.build(self.work), self._spec.classes
        network.load_state_dict(state)
        confusion = plain.confusion(network, plain.load(self.work, rows), len(classes))
        return Scores.of(confusion, classes.names, classes.benign)
