"""Runs each built-in study as it ships, and keeps its CPU time. `results.py` uses both."""

import os

NSL = {"data": "nsl-kdd/KDDTrain+.txt.gz"}
CICIDS = {"data": "cicids2017/MachineLearningCVE/cicids2017_sample.csv.gz", "split": "random"}
IN_ORDER = {"data": "unsw-nb15/UNSW-NB15_1.head20000.csv.gz", "task": "binary", "split": "time"}
CROSSED = {"data": "nf-bot-iot-v2", "test": "ton-iot"}
SETS = {
    "NSL-KDD": NSL,
    "CICIDS2017": CICIDS,
    "raw UNSW-NB15": IN_ORDER,
    "NF-BoT-IoT-v2 and ToN-IoT": CROSSED,
}
STUDIES = {
    "stwga-table": "NSL-KDD",
    "ablation": "NSL-KDD",
    "ogg-table": "raw UNSW-NB15",
    "ogg-transform": "CICIDS2017",
    "latency": "NSL-KDD",
    "data-volume": "NSL-KDD",
    "ogg-graph": "raw UNSW-NB15",
    "ogg-figures": "raw UNSW-NB15",
    "ogg-cost": "raw UNSW-NB15",
    "skew": "NSL-KDD",
    "gateway-rounds": "NSL-KDD",
    "cross-data": "NF-BoT-IoT-v2 and ToN-IoT",
}
WITH_ALL_SEEDS = ("stwga-table", "ablation", "ogg-table", "ogg-transform")
"""A claim rests on the differences in these. The others are run once, for their time."""


def seeds_of(runs, name):
    return runs.seeds if name in WITH_ALL_SEEDS else 1


def run_study(runs, name):
    before, spent = sum(os.times()[:4]), runs.out / f"{name}.cpu-seconds"
    panel = runs.panel(name, SETS[STUDIES[name]], study=name, seeds=seeds_of(runs, name))
    if not spent.exists():  # a later call only reads the finished runs
        spent.write_text(str(sum(os.times()[:4]) - before))
    return panel


def study_rows(runs):
    for name, data in STUDIES.items():
        spent = runs.out / f"{name}.cpu-seconds"
        if not spent.exists():
            run_study(runs, name)
        minutes = float(spent.read_text()) / 60 / seeds_of(runs, name)
        yield [f"`{name}`", data, str(seeds_of(runs, name)), f"{minutes:.1f}"]
