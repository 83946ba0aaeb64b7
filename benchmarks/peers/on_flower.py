"""Trains the workload with Flower's FedAvg on Ray, with one single-threaded actor for each core."""

import os
import sys
from functools import cache

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

from benchmarks.peers import plain

client, server = ClientApp(), ServerApp()


@cache
def load_rows(path, edge):
    return plain.load(plain.read_work(path), f"edge-{edge}")


@client.train()
def train(message, context):
    # Imported rather than pickled with this function, so that an actor keeps its cache.
    from benchmarks.peers.on_flower import load_rows

    torch.set_num_threads(1)
    path = message.content["config"]["work"]
    work, rows = plain.read_work(path), load_rows(path, context.node_config["partition-id"])
    network = plain.build(work)
    network.load_state_dict(message.content["arrays"].to_torch_state_dict())
    plain.train(network, rows, work)
    metrics = MetricRecord({"num-examples": len(rows[0])})
    return Message(
        RecordDict({"arrays": ArrayRecord(network.state_dict()), "metrics": metrics}),
        reply_to=message,
    )


@server.main()
def run_server(grid, context):
    work = plain.read_work(sys.argv[1])
    FedAvg(
        fraction_evaluate=0, min_train_nodes=work["edges"], min_available_nodes=work["edges"]
    ).start(
        grid,
        ArrayRecord(plain.build(work).state_dict()),
        work["rounds"],
        train_config=ConfigRecord({"work": sys.argv[1]}),
        evaluate_fn=lambda number, arrays: plain.save_round(
            work, number, arrays.to_torch_state_dict()
        ),
    )


if __name__ == "__main__":
    backend = {
        "client_resources": {"num_cpus": 1, "num_gpus": 0},
        "init_args": {"num_cpus": len(os.sched_getaffinity(0)), "_node_ip_address": "127.0.0.1"},
    }
    run_simulation(server, client, plain.read_work(sys.argv[1])["edges"], backend_config=backend)
