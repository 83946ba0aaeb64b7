"""fedids and its peers in turn, on the same rows, network, batch size and number of steps."""

import json
import os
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
from benchmarks.peers import plain
from benchmarks.peers.environments import ISOLATED, environment_of, python_of
from shared_models.flows.windows import cut_windows
from shared_models.model.metrics import Scores
from shared_models.networks.blocks import encode_windows
from shared_models.networks.building import build_network
from shared_models.util.processes import ONE_THREAD
from simulations.comparison.arms import Trial
from simulations.comparison.plan import Job
from simulations.config import merge_config

CORES = len(os.sched_getaffinity(0))
TORCHRUN = ("-m", "torch.distributed.run", f"--nproc-per-node={CORES}", "--master-addr=127.0.0.1")


@dataclass
class Lap:
    round_ends: list[float]
    """Seconds from the start of the process."""
    megabytes: float
    accuracy: float | None
    seconds: float
    validation: list[float] = field(default_factory=list)
    """Our macro-F1 after each round, and at the end."""

    @property
    def round_seconds(self):
        """In steady state; None if it was stopped before its second round had ended."""
        steady = [later - earlier for earlier, later in pairwise(self.round_ends)]
        return median(steady) if steady else None

    @property
    def start_up(self):
        return self.round_ends[0] - self.round_seconds


class Race:
    def __init__(self, folder, settings):
        """Writes each edge's rows for the peers, ready encoded, as fedids deals them."""
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        self.folder, self.settings = folder, settings
        config = merge_config({}, settings | {"out": folder})
        trial = Trial(
            Job(panel="", position=None, name="", learner=config.model, arm="flat", config=config)
        )
        self._spec, network = trial.spec, build_network(trial.spec)
        self._inputs = inputs = network.inputs
        shares = [edge.shares(trial.config).training for edge in trial.edges]
        for number, flows in enumerate(shares):
            self._write(f"edge-{number}", flows)
        self._write("test", trial.scenario.holdout.test)
        self._write("validation", trial.pooled.shares(trial.config).validation)
        self.flows = sum(map(len, shares))
        self.work = {
            "model": config.model,
            "width": inputs.width - sum(e.embedding_dim for e in inputs.embeddings),
            "sizes": [embedding.num_embeddings for embedding in inputs.embeddings],
            "classes": len(self._spec.classes),
            "learning_rate": config.train.learning_rate,
            "batch_windows": 8 if self._spec.settings.window.spans_flows else config.batch_size,
            "edges": len(shares),
            "rounds": config.rounds,
            "folder": str(folder),
        }
        sizes = [sum(p.numel() for p in n.parameters()) for n in (network, plain.build(self.work))]
        assert sizes[0] == sizes[1], f"the networks differ in size: {sizes}"

    def _write(self, name, flows):
        spec, inputs = self._spec, self._inputs
        windows = max(cut_windows(flows, spec.settings.window), key=lambda w: len(w.starts))
        numeric, codes = encode_windows(windows, spec.encoder.bind(flows))
        one_hot = codes[..., inputs.one_hot_columns.numpy()] == inputs.one_hot_codes.numpy()
        np.savez(
            self.folder / name,
            values=np.concatenate([numeric, one_hot], axis=-1, dtype=np.float32),
            codes=codes[..., inputs.embedded_columns],
            targets=spec.classes.targets(flows)[windows.positions()],
        )

    def ours(self, **changes):
        out, file = Path(tempfile.mkdtemp(dir=self.folder)), self.folder / "run.yaml"
        file.write_text(yaml.safe_dump(self.settings | changes))
        measured = measure([*ISOLATED, *FEDIDS, "simulate", file, "--out", out])
        metrics = json.loads((out / "metrics.json").read_text())
        records = [*map(json.loads, (out / "history.jsonl").read_text().splitlines()), metrics]
        curve = [record["validation"]["macro_f1"] for record in records if record["validation"]]
        accuracy = metrics["test"]["accuracy"]
        return Lap(measured.round_ends, measured.peak, accuracy, measured.seconds, curve)

    def peer(self, name, environments, limit=float("inf")):
        """Gives its lap, and its weights after each round."""
        python = python_of(name, environments)
        with tempfile.TemporaryDirectory(prefix="peer") as scratch:  # short, for Ray's sockets
            work = Path(scratch, "work.json")
            work.write_text(json.dumps(self.work | {"scratch": scratch}))
            launcher = TORCHRUN if name == "pfl" else ()
            measured = measure(
                [*ISOLATED, python, *launcher, "-m", f"benchmarks.peers.on_{name}", work],
                limit=limit,
                env=environment_of(python, scratch) | ONE_THREAD,
                cwd=scratch,
            )
            rounds = [Path(scratch, f"round-{n + 1}.pt") for n in range(self.work["rounds"])]
            rounds = [path for path in rounds if path.exists()]
            if len(rounds) < self.work["rounds"] and not measured.was_stopped:
                raise RuntimeError("".join(line for _, line in measured.lines[-40:]))
            ends = [path.stat().st_mtime - measured.began for path in rounds]
            states = [torch.load(path) for path in rounds]
        accuracy = None if measured.was_stopped else self.scores(states[-1], "test").accuracy
        return Lap(ends, measured.peak, accuracy, measured.seconds), states

    def scores(self, state, rows):
        network, classes = plain.build(self.work), self._spec.classes
        network.load_state_dict(state)
        confusion = plain.confusion(network, plain.load(self.work, rows), len(classes))
        return Scores.of(confusion, classes.names, classes.benign)
