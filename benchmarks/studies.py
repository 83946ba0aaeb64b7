"""Runs each built-in study with its own settings and records its CPU time, for `accuracy.py`."""

import os

NSL = {"data": "nsl-kdd/KDDTrain+.txt.gz"}
CICIDS = {"data": "cicids2017/MachineLearningCVE/cicids2017_sample.csv.gz", "split": "random"}
IN_ORDER = {"data": "unsw-nb15/UNSW-NB15_1.head20000.csv.gz", "task": "binary", "split": "time"}
CROSSED = {"data": "nf-bot-iot-v2", "test": "ton-iot"}
DATA_SETS = {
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
"""These studies test a paper's claim. The others run on one seed, only to be timed."""


def seed_count(runs, name):
    return runs.seeds if name in WITH_ALL_SEEDS else 1


def run_study(runs, name):
    before, time_file = sum(os.times()[:4]), runs.out / f"{name}.cpu-seconds"
    panel = runs.compare(name, DATA_SETS[STUDIES[name]], study=name, seeds=seed_count(runs, name))
    if not time_file.exists():  # A later call only reads the finished runs.
        time_file.write_text(str(sum(os.times()[:4]) - before))
    return panel


def study_rows(runs):
    for name, data in STUDIES.items():
        time_file = runs.out / f"{name}.cpu-seconds"
        if not time_file.exists():
            run_study(runs, name)
        minutes = float(time_file.read_text()) / 60 / seed_count(runs, name)
        yield [f"`{name}`", data, str(seed_count(runs, name)), f"{minutes:.1f}"]
