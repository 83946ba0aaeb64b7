"""Trains the workload with NVIDIA FLARE's simulator and its Client API."""

import os
import sys
from pathlib import Path

import numpy as np
import torch
from nvflare import SimulatorRunner
from nvflare.app_common.abstract.fl_model import FLModel
from nvflare.app_common.workflows.base_fedavg import BaseFedAvg
from nvflare.job_config.api import FedJob
from nvflare.job_config.script_runner import ScriptRunner

from benchmarks.peers import plain

MAX_PROCESSES = 16
"""With more clients than this, FLARE gets one process for each core and restarts it per task."""


class SavingFedAvg(BaseFedAvg):
    def __init__(self, path):
        super().__init__(persistor_id="")
        self.path = path

    def run(self):
        work = plain.read_work(self.path)
        state = {name: tensor.numpy() for name, tensor in plain.build(work).state_dict().items()}
        for number in range(1, work["rounds"] + 1):
            self.current_round = number
            results = self.send_model_and_wait(data=FLModel(params=state, current_round=number))
            state = {name: np.asarray(a) for name, a in self.aggregate(results).params.items()}
            plain.save_round(work, number, {name: torch.tensor(a) for name, a in state.items()})


def main(path):
    # The server cannot import a class from `__main__`.
    from benchmarks.peers.on_flare import SavingFedAvg

    work, job = plain.read_work(path), FedJob("peer")
    job.to_server(SavingFedAvg(path))
    job.to_clients(ScriptRunner(str(Path(__file__).with_name("on_flare_client.py")), path))
    threads = work["edges"] if work["edges"] <= MAX_PROCESSES else len(os.sched_getaffinity(0))
    scratch, clients = work["scratch"], work["edges"]
    job.export_job(scratch)  # `job.simulator_run` would take at most 100 clients.
    sizes = {"n_clients": clients, "max_clients": clients, "threads": threads}
    SimulatorRunner(f"{scratch}/peer", f"{scratch}/workspace", **sizes).run()


if __name__ == "__main__":
    main(sys.argv[1])
