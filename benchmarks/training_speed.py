"""Measures training speed, and writes docs/measurements/training-speed.md.

    python -m benchmarks.training_speed DATA --out runs/bench

Each result is cached as a JSON file under --out. Delete a file to measure that part again.
"""

import argparse
import json
import os
import platform
import re
from dataclasses import asdict
from functools import partial
from pathlib import Path

import torch

from benchmarks import commands, scaling
from benchmarks.pages import CORES, table_body, write_page
from benchmarks.peers.environments import REQUIREMENTS
from benchmarks.peers.workload import RunResult, Workload
from shared_models.networks.devices import has_bfloat16

NSL, RAW = "nsl-kdd/KDDTrain+.txt.gz", "unsw-nb15/UNSW-NB15_1.head20000.csv.gz"
PEER_NAMES = {"flower": "Flower on Ray", "pfl": "pfl", "flare": "NVIDIA FLARE"}
PAPER = {"data": NSL, "preset": "paper", "split": "random", "device": "cpu"}
PLAIN_OGG = {
    **{"data": RAW, "task": "binary", "split": "time", "model": "ogg", "preset": "paper"},
    **{"ogg": {"pretrain_share": 0}, "train": {"imbalance": "none", "learning_rate": 1e-3}},
}
WORKLOADS = {
    "twelve": ("Paper-size STWGA, 12 edges, batch 128", PAPER),
    "two-hundred": (
        "Paper-size STWGA, 200 edges, batch 32",
        PAPER | {"edges": 200, "batch_size": 32},
    ),
    "ogg": ("OGG on windows, 4 edges", PLAIN_OGG | {"edges": 4, "device": "cpu"}),
}
GRACE_SECONDS = 60
"""A peer is stopped once it has run this much longer than the fastest peer before it."""


def build_workload(args, key, **changes):
    settings = WORKLOADS[key][1] | changes
    return Workload(args.out / key, settings | {"data": str(args.data / settings["data"])})


def cached(args, name, work):
    """Return the result of ``work``, which runs only if --out has no result of that name."""
    if not (path := args.out / f"{name}.json").exists():
        print(name, flush=True)
        path.write_text(json.dumps(work()))
    return json.loads(path.read_text())


def run_workload(args, key):
    workload = build_workload(args, key, rounds=args.rounds, validation_share=0)
    runs = {}

    def record(name, run):
        runs[name] = cached(args, f"{key}-{name}", lambda: asdict(run()))

    record("fedids", workload.run_fedids)
    if has_bfloat16(torch.device("cpu")):
        train = WORKLOADS[key][1].get("train", {}) | {"precision": "float32"}
        record("fedids in float32", partial(workload.run_fedids, train=train))
    limit = float("inf")
    for peer in REQUIREMENTS:
        record(
            peer,
            lambda peer=peer, limit=limit: workload.run_peer(
                peer, args.out / "environments", limit
            )[0],
        )
        limit = min(limit, runs[peer]["seconds"] + GRACE_SECONDS)
    return {"flows": workload.flows} | runs


def fastest_peer(result):
    runs = {peer: RunResult(**result[peer]) for peer in REQUIREMENTS}
    return min(runs, key=lambda peer: runs[peer].round_seconds or float("inf"))


def workload_rows(key, result):
    title = WORKLOADS[key][0]
    best = RunResult(**result[fastest_peer(result)]).round_seconds
    for name, run in ((n, RunResult(**run)) for n, run in result.items() if n != "flows"):
        speed = [f"Stopped in round {len(run.round_ends) + 1}, after {run.seconds:.0f} s", "", ""]
        if seconds := run.round_seconds:
            ratio = f"{best / seconds:.2f}"
            speed = [f"{result['flows'] / seconds:,.0f}", ratio, f"{run.start_up:.1f}"]
        accuracy = "" if run.accuracy is None else f"{100 * run.accuracy:.1f}"
        yield [
            title if name == "fedids" else "",
            PEER_NAMES.get(name, name),
            *speed,
            f"{run.megabytes:,.0f}",
            accuracy,
        ]


def time_to_score(args, peer):
    """Say how soon the default preset reaches a peer's best score with the paper preset."""
    workload = build_workload(args, "twelve", rounds=20)
    run, states = workload.run_peer(peer, args.out / "environments")
    scores = [workload.scores(state, "validation").macro_f1 for state in states]
    best_score, theirs = max(scores), run.round_ends[scores.index(max(scores))]
    ours = workload.run_fedids(preset="default", rounds=2)
    curve = zip([*ours.round_ends, ours.seconds], ours.validation, strict=True)
    reached = next((moment for moment, score in curve if score >= best_score), None)
    outcome = f"ends at {100 * ours.validation[-1]:.1f}, after {ours.seconds:.0f} s"
    if reached:
        outcome = (
            f"reaches that score after {reached:.0f} s,"
            f" which is {theirs / reached:.1f} times as fast"
        )
    return (
        f"In 20 rounds of the paper preset, {PEER_NAMES[peer]} reaches its best validation"
        f" macro-F1, {100 * best_score:.1f}, after {theirs:.0f} s.\n"
        f"fedids, with the default preset, {outcome}."
    )


def describe_machine():
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    bfloat16 = "with" if has_bfloat16(torch.device("cpu")) else "without"
    return (
        f"{CORES} cores of an {name[1] if name else platform.machine()} {bfloat16} bfloat16,"
        f" with PyTorch {torch.__version__}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--skip", nargs="+", default=(), choices=["scaling", "commands", "time-to-score"]
    )
    args = parser.parse_args()
    args.data, args.out = args.data.absolute(), args.out.absolute()
    args.out.mkdir(parents=True, exist_ok=True)
    os.environ["FEDIDS_CACHE"] = str(args.out / "cache")

    def part(name, work, show=str):
        return "Not measured." if name in args.skip else show(cached(args, name, work))

    results = {key: cached(args, key, partial(run_workload, args, key)) for key in WORKLOADS}
    nsl, best = args.data / NSL, fastest_peer(results["twelve"])
    parts = {
        "workloads": table_body(
            row for key in WORKLOADS for row in workload_rows(key, results[key])
        ),
        "scaling": part("scaling", lambda: list(scaling.scaling_rows(nsl, args.out)), table_body),
        "networks": part(
            "networks", lambda: list(commands.network_rows(args.data / RAW)), table_body
        ),
        "commands": part(
            "commands", lambda: list(commands.command_rows(args.data, args.out)), table_body
        ),
        "time_to_score": part("time-to-score", partial(time_to_score, args, best)),
    }
    peers = ", ".join(f"`{requirement}`" for requirement in REQUIREMENTS.values())
    write_page(
        "training-speed", **parts, machine=describe_machine(), rounds=args.rounds, peers=peers
    )


if __name__ == "__main__":
    main()
