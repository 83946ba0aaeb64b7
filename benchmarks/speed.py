"""Writes docs/measurements/training-speed.md.

python -m benchmarks.speed DATA --out runs/bench

Each part is kept under --out, and is not measured again while it is there.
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

from benchmarks import scaling, wide
from benchmarks.peers.environments import REQUIREMENTS
from benchmarks.peers.races import CORES, Lap, Race
from benchmarks.results import markdown
from shared_models.networks.devices import has_bfloat16

PAGE = Path(__file__).parents[1] / "docs" / "measurements" / "training-speed.md"
TEXT = Path(__file__).with_name("performance.md.in")
NSL, RAW = "nsl-kdd/KDDTrain+.txt.gz", "unsw-nb15/UNSW-NB15_1.head20000.csv.gz"
NAMES = {"flower": "Flower on Ray", "pfl": "pfl", "flare": "NVIDIA FLARE"}
PAPER = {"data": NSL, "preset": "paper", "split": "random", "device": "cpu"}
PLAIN_OGG = {
    **{"data": RAW, "task": "binary", "split": "time", "model": "ogg", "preset": "paper"},
    **{"ogg": {"pretrain_share": 0}, "train": {"imbalance": "none", "learning_rate": 1e-3}},
}
RACES = {
    "twelve": ("Paper-size STWGA, 12 edges, batch 128", PAPER, 2),
    "two-hundred": ("The same, 200 edges, batch 32", PAPER | {"edges": 200, "batch_size": 32}, 3),
    "ogg": ("OGG on windows, 4 edges", PLAIN_OGG | {"edges": 4, "device": "cpu"}, 2),
}
PATIENCE_SECONDS = 60
"""A peer is stopped once it is this far behind the quickest peer before it."""


def race_of(given, key, **changes):
    settings = RACES[key][1] | changes
    return Race(given.out / key, settings | {"data": str(given.data / settings["data"])})


def kept(given, name, work):
    if not (path := given.out / f"{name}.json").exists():
        print(name, flush=True)
        path.write_text(json.dumps(work()))
    return json.loads(path.read_text())


def run_race(given, key):
    race = race_of(given, key, rounds=given.rounds, validation_share=0)
    laps = {}

    def run(name, lap):
        laps[name] = kept(given, f"{key}-{name}", lambda: asdict(lap()))

    run("fedids", race.ours)
    if has_bfloat16(torch.device("cpu")):
        train = RACES[key][1].get("train", {}) | {"precision": "float32"}
        run("fedids in float32", partial(race.ours, train=train))
    limit = float("inf")
    for peer in REQUIREMENTS:
        run(
            peer,
            lambda peer=peer, limit=limit: race.peer(peer, given.out / "environments", limit)[0],
        )
        limit = min(limit, laps[peer]["seconds"] + PATIENCE_SECONDS)
    return {"flows": race.flows} | laps


def best_peer(result):
    laps = {peer: Lap(**result[peer]) for peer in REQUIREMENTS}
    return min(laps, key=lambda peer: laps[peer].round_seconds or float("inf"))


def race_rows(key, result):
    title, _, target = RACES[key]
    best = Lap(**result[best_peer(result)]).round_seconds
    for name, lap in ((n, Lap(**lap)) for n, lap in result.items() if n != "flows"):
        speed = [f"Stopped in round {len(lap.round_ends) + 1}, at {lap.seconds:.0f} s", "", ""]
        if seconds := lap.round_seconds:
            ratio = f"{best / seconds:.2f}"
            if name == "fedids":
                ratio += f" (target {target}: {scaling.verdict(best / seconds >= target)})"
            speed = [f"{result['flows'] / seconds:,.0f}", ratio, f"{lap.start_up:.1f}"]
        accuracy = "" if lap.accuracy is None else f"{100 * lap.accuracy:.1f}"
        yield [
            title if name == "fedids" else "",
            NAMES.get(name, name),
            *speed,
            f"{lap.megabytes:,.0f}",
            accuracy,
        ]


def time_to_score(given, peer):
    race = race_of(given, "twelve", rounds=20)
    lap, states = race.peer(peer, given.out / "environments")
    scores = [race.scores(state, "validation").macro_f1 for state in states]
    goal, theirs = max(scores), lap.round_ends[scores.index(max(scores))]
    ours = race.ours(preset="default", rounds=10)
    curve = zip([*ours.round_ends, ours.seconds], ours.validation, strict=True)
    reached = next((moment for moment, score in curve if score >= goal), None)
    outcome = f"Our defaults end at {100 * ours.validation[-1]:.1f}, after {ours.seconds:.0f} s"
    if reached:
        outcome = (
            f"Our defaults reach it after {reached:.0f} s, or {theirs / reached:.1f} times as soon"
        )
    return (
        f"In 20 rounds of the paper preset, {NAMES[peer]} reaches its best validation macro-F1,"
        f" {100 * goal:.1f}, after {theirs:.0f} s. {outcome}."
        f" The target of 10 times is {scaling.verdict(reached and theirs / reached >= 10)}."
    )


def machine():
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    bfloat16 = "with" if has_bfloat16(torch.device("cpu")) else "without"
    return (
        f"{CORES} cores of an {name[1] if name else platform.machine()} {bfloat16} bfloat16,"
        f" on PyTorch {torch.__version__}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--skip", nargs="+", default=(), choices=["scaling", "commands", "time-to-score"]
    )
    given = parser.parse_args()
    given.data, given.out = given.data.absolute(), given.out.absolute()
    given.out.mkdir(parents=True, exist_ok=True)
    os.environ["FEDIDS_CACHE"] = str(given.out / "cache")

    def part(name, work, show=str):
        return "Not measured." if name in given.skip else show(kept(given, name, work))

    races = {key: kept(given, key, partial(run_race, given, key)) for key in RACES}
    nsl, best = given.data / NSL, best_peer(races["twelve"])
    parts = {
        "races": markdown(row for key in RACES for row in race_rows(key, races[key])),
        "scaling": part("scaling", lambda: list(scaling.rows(nsl, given.out)), markdown),
        "models": part("models", partial(wide.model_rates, given.data / RAW)),
        "commands": part(
            "commands", lambda: list(wide.command_rows(given.data, given.out)), markdown
        ),
        "time_to_score": part("time-to-score", partial(time_to_score, given, best)),
    }
    peers = ", ".join(f"`{requirement}`" for requirement in REQUIREMENTS.values())
    PAGE.write_text(
        TEXT.read_text().format(**parts, machine=machine(), rounds=given.rounds, peers=peers)
    )


if __name__ == "__main__":
    main()
