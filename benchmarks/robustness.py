"""Writes docs/measurements/robustness.md.

python -m benchmarks.robustness KDDTrain+.txt.gz --out DIR

Finished runs under --out are not run again.
"""

import argparse
import gzip
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.links import link_rows
from benchmarks.results import markdown
from benchmarks.scaling import verdict
from cloud_server.checkpoint import Checkpoint
from cloud_server.cloud import CHECKPOINT_FILE, HISTORY_FILE
from cloud_server.history import History
from cloud_server.stages import standing_out
from edge_client.ingest.reading import read_flows
from shared_models.flows.selection import Selection
from simulations import partitions
from simulations.comparison.crew import run_jobs
from simulations.comparison.outcome import OUTCOME_FILE, Outcome
from simulations.comparison.plan import Job
from simulations.comparison.significance import estimate
from simulations.comparison.tables import in_points
from simulations.config import merge_config
from simulations.engines.edge_host import pickled
from simulations.scenario import lay_out

PAGE = Path(__file__).parents[1] / "docs" / "measurements" / "robustness.md"
TEXT = Path(__file__).with_name("robustness.md.in")
FEDERATION = {"split": "random", "edges": 20, "gateways": 4, "alpha": 0.5, "device": "cpu"}
ATTACKS = ("label-flip", "sign-flip", "scale", "noise", "forge")
RULES = {
    "mean": {"aggregator": "mean"},
    "clip": {},
    "trimmed-mean": {"aggregator": "trimmed-mean"},
    "median": {"aggregator": "median"},
    "multi-krum": {"aggregation": {"gateways": "multi-krum"}},
}
LARGEST, OF_ONE = {"hostile_placement": "largest"}, {"accuracy": 1, "judged": 3}
RARE, TINY = "R2L", "U2R"


@dataclass
class Case:
    key: str
    title: str
    settings: dict
    against: str = "clip"
    most_lost: dict = field(default_factory=dict)
    """The target, in points."""
    seeds: int = 3


def hostile(count, attack, **settings):
    return {"hostile_edges": count, "attack": attack, **settings}


TABLES = {
    "honest": [
        Case(rule, f"`{rule}`", settings, "mean", {"judged": 0.5} if rule == "clip" else {})
        for rule, settings in RULES.items()
    ],
    "one": [Case(f"one-{a}", f"`{a}`", hostile(1, a), most_lost=OF_ONE) for a in ATTACKS],
    "links": [
        Case("top-k", "`top-k`", {"compression": "top-k"}, most_lost={"judged": 1}),
        Case("drop", "30% missing", {"network": {"drop_share": 0.3}}, most_lost={"judged": 2}),
        Case("int8", "`int8`, one seed", {"compression": "int8"}, seeds=1),
        Case("fp16", "`fp16`, one seed", {"compression": "fp16"}, seeds=1),
    ],
    "four": [
        Case(
            f"four-{attack}-{place}",
            f"`{attack}`, {place}",
            hostile(4, attack, hostile_placement=place, aggregator="trimmed-mean"),
            most_lost={"accuracy": 2, "judged": 5},
        )
        for attack in ATTACKS
        for place in ("spread", "together")
    ],
    "rare": [
        Case(f"rare-{rule}", f"`{rule}`", settings | {"partition": "file"}, "rare-mean")
        for rule, settings in RULES.items()
    ],
    "undefended": [
        Case(f"mean-{a}", f"`{a}`", hostile(1, a, aggregator="mean"), "mean", seeds=1)
        for a in ATTACKS
    ]
    + [
        Case(
            f"mean-largest-{a}",
            f"`{a}`, largest",
            hostile(1, a, aggregator="mean", **LARGEST),
            "mean",
            seeds=1,
        )
        for a in ATTACKS[:-1]
    ],
}
TABLES["one"] += [
    Case(f"largest-{a}", f"`{a}`, largest", hostile(1, a, **LARGEST), most_lost=OF_ONE)
    for a in ATTACKS[:-1]
]


def files_with_a_lone_witness(data, folder, seed):
    """Dirichlet 0.5 over half of the common rows. The edge of median size gets all rare ones."""
    if not folder.exists():
        table, rng = read_flows([data]), np.random.default_rng(seed)
        names = np.array([label.class_name for label in table.labels])[table.label]
        edges = FEDERATION["edges"]
        owners = partitions.dirichlet(Selection.whole(table).class_numbers, edges, 0.5, rng)
        owners = partitions.topped_up(owners, edges, 200, rng)
        owners[names == RARE] = np.argsort(np.bincount(owners))[edges // 2]
        kept = np.isin(names, (RARE, TINY)) | (rng.random(len(names)) < 0.5)
        lines = np.array(gzip.decompress(data.read_bytes()).splitlines(keepends=True), object)
        folder.mkdir(parents=True)
        for edge in range(edges):
            own = lines[table.source_row[kept & (owners == edge)]]
            (folder / f"{edge:02}.txt").write_bytes(b"".join(own))
    return folder


def jobs_of(case, given):
    for seed in range(case.seeds):
        data = given.data
        if case.key.startswith("rare"):
            data = files_with_a_lone_witness(data, given.out / f"rare-flows-{seed}", seed)
        place = {"data": data, "out": given.out / f"{case.key}-{seed}", "seed": seed}
        config = merge_config(FEDERATION, case.settings | place)
        yield Job(
            panel="", position=None, name=case.key, learner="stwga", arm="three-tier", config=config
        )


def figures_of(job):
    folder = job.config.out
    outcome = Outcome.model_validate_json((folder / OUTCOME_FILE).read_bytes())
    f1 = {name: scores.f1 for name, scores in outcome.per_class.items() if scores.support}
    progress = Checkpoint.load(folder / CHECKPOINT_FILE).progress
    named = set(standing_out(progress.stages(History(folder / HISTORY_FILE).read())))
    scenario, costs = lay_out(job.config), outcome.costs
    guilty = set(scenario.hostility.edges)
    # A gateway stands for its edges if most of them are hostile.
    taken = [
        s
        for name, s in scenario.gateways.items()
        if name in named and 2 * len(guilty & set(s)) > len(s)
    ]
    return {
        "accuracy": outcome.scores["accuracy"],
        "all": fmean(f1.values()),
        "judged": fmean(score for name, score in f1.items() if name != TINY),
        "rare": f1[RARE],
        "rare_recall": outcome.per_class[RARE].recall,
        "up": costs["bytes_to_gateways"] + costs["bytes_to_cloud"],
        "down": costs["bytes_from_cloud"] + costs["bytes_to_edges"],
        "share": sum(len(scenario.edges[e]) for e in guilty) / len(scenario.holdout.training),
        "hostile": len(guilty),
        "caught": len(named.union(*taken) & guilty),
        "wronged": len(named & set(scenario.edges) - guilty),
    }


def row_of(table, case, figures):
    own, others = figures[case.key], figures[case.against][: case.seeds]

    def mean(key, runs=own):
        return fmean(run[key] for run in runs)

    def change(key):
        gaps = [a[key] - b[key] for a, b in zip(own, others, strict=True)]
        return "" if case.key == case.against else in_points(estimate(gaps), "+")

    def percent(*keys):
        return [f"{100 * mean(key):.2f}" for key in keys]

    hostile, caught, wronged = (sum(r[k] for r in own) for k in ("hostile", "caught", "wronged"))
    if table == "rare":
        return [case.title, *percent("accuracy", "rare_recall", "rare"), change("rare")]
    is_met = all(100 * (mean(k, others) - mean(k)) < most for k, most in case.most_lost.items())
    cells = [
        case.title,
        *percent("accuracy", "all", "judged"),
        change("accuracy"),
        change("judged"),
    ]
    if table == "links":
        ratios = {way: mean(way, others) / mean(way) for way in ("up", "down")}
        cells += [f"{mean(way) / 1e6:.1f} ({ratio:.1f}x)" for way, ratio in ratios.items()]
        is_met &= case.key != "top-k" or ratios["up"] >= 10
    else:
        cells += [f"{mean('share'):.0%}", f"{caught} of {hostile}"] * bool(hostile) + [str(wronged)]
    return cells + ([] if table == "undefended" else [verdict(is_met) if case.most_lost else ""])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()
    given.data, given.out = given.data.absolute(), given.out.absolute()
    jobs = {case.key: list(jobs_of(case, given)) for cases in TABLES.values() for case in cases}
    waiting = [
        j for own in jobs.values() for j in own if not (j.config.out / OUTCOME_FILE).exists()
    ]
    cores = len(os.sched_getaffinity(0))
    if waiting:
        run_jobs(
            [(job, pickled(None)) for job in waiting],
            cores,
            lambda job: print(job.config.out.name, flush=True),
        )
    if not (timed := given.out / "estimates.json").exists():
        timed.write_text(json.dumps(list(link_rows(given.data))))
    figures = {key: list(map(figures_of, own)) for key, own in jobs.items()}
    parts = {
        table: markdown(row_of(table, case, figures) for case in cases)
        for table, cases in TABLES.items()
    }
    estimates = markdown(json.loads(timed.read_text()))
    PAGE.write_text(TEXT.read_text().format(**parts, estimates=estimates, cores=cores))


if __name__ == "__main__":
    main()
