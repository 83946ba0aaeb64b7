"""Writes docs/measurements/accuracy.md.

python -m benchmarks.results DATA --out runs/results

DATA is a folder laid out as in `TARGETS` below. Finished runs under --out are not run again.
"""

import argparse
import os
import platform
from dataclasses import dataclass, field
from pathlib import Path

import fedids
from benchmarks.claims import claim_rows
from benchmarks.studies import study_rows
from simulations.comparison.outcome import SCORES
from simulations.comparison.tables import in_points

PAGE = Path(__file__).parents[1] / "docs" / "measurements" / "accuracy.md"
TEXT = Path(__file__).with_name("results.md.in")
PAPER_ROWS = 4000

NSL = {"data": "nsl-kdd/KDDTrain+.txt.gz"}
NSL_TEST = NSL | {"test": "nsl-kdd/KDDTest+.txt.gz"}
UNSW = {"data": "unsw-nb15/UNSW_NB15_testing-set.csv.gz", "split": "random"}
RAW = {"data": "unsw-nb15/UNSW-NB15_1.head20000.csv.gz", "split": "time", "task": "binary"}
RAW |= {"edges": 4, "partition": "time"}


def at_random(data):
    return {"data": data, "split": "random"}


@dataclass
class Target:
    key: str
    title: str
    settings: dict
    goals: dict = field(default_factory=dict)
    """In percent. For false positives it is a ceiling."""
    models: tuple = ("stwga",)


TARGETS = [
    Target(
        "nsl-test",
        "NSL-KDD, KDDTest+",
        NSL_TEST,
        {"accuracy": 80, "macro_f1": 63, "false_positive_rate": 4},
    ),
    Target("nsl", "NSL-KDD, random", NSL | {"split": "random"}, {"accuracy": 99.6}),
    Target("unsw-binary", "UNSW-NB15, binary", UNSW | {"task": "binary"}, {"accuracy": 97.93}),
    Target("unsw", "UNSW-NB15, 10 classes", UNSW, {"macro_f1": 61}),
    Target("ton", "ToN-IoT", at_random("ton-iot"), {"macro_f1": 96.5}),
    Target("bot", "NF-BoT-IoT-v2", at_random("nf-bot-iot-v2"), {"accuracy": 98.5, "macro_f1": 93}),
    Target(
        "cic",
        "CICIDS2017, corrected",
        at_random("cicids2017-improved"),
        {"accuracy": 98.5, "macro_f1": 94},
        ("ogg",),
    ),
    Target("raw", "Raw UNSW-NB15, by time", RAW, {"macro_f1": 97}, ("ogg", "stwga")),
    Target("ddos", "CIC-DDoS2019", at_random("cic-ddos2019/combined_data.csv.gz")),
    Target("ustc", "USTC-TFC2016", at_random("ustc-tfc2016")),
]
SKEWED = [Target("nsl-test", "NSL-KDD, KDDTest+", NSL_TEST), Target("unsw", "UNSW-NB15", UNSW)]
MOST_POINTS_LOST = 2
SHOWN = ("accuracy", "macro_f1", "false_positive_rate")


class Runs:
    def __init__(self, data, out, seeds):
        self.data, self.out, self.seeds = data, out, seeds

    def panel(self, key, settings, **options):
        paths = {k: self.data / v for k, v in settings.items() if k in ("data", "test")}
        options = {"seeds": self.seeds, "aggregator": "mean"} | settings | paths | options
        print(key, flush=True)
        return fedids.compare(out=self.out / key, resume=True, progress=True, **options).panels[0]

    def federated(self, key, target, arms="three-tier", **options):
        """As `fedids simulate` runs it, with one gateway round."""
        return self.panel(
            key, target.settings, models=target.models, arms=arms, gateway_rounds=1, **options
        )


def verdict(row, goals):
    def one(score, goal):
        value, is_ceiling = 100 * row[score].mean, score == "false_positive_rate"
        is_met = value < goal if is_ceiling else value >= goal
        wanted = f"{SCORES[score]} {'under ' * is_ceiling}{goal}"
        return f"{wanted}: {'met' if is_met else '**missed**'}"

    return "; ".join(one(*goal) for goal in goals.items()) or "none"


def target_rows(runs):
    for target in TARGETS:
        panel = runs.federated(target.key, target)
        for row in panel.rows:
            goals = "" if row.name == "gbt" else verdict(row, target.goals)
            title = target.title if row is panel.rows[0] else ""
            yield [title, row.name, *(in_points(row[score]) for score in SHOWN), goals]


def skew_rows(runs):
    for target in SKEWED:
        panel = runs.federated(f"{target.key}-skewed", target, "centralised,three-tier", alpha=0.1)
        central, federated = panel.rows[:2]
        gap = panel.contrasts[0].difference
        is_met = 100 * gap.mean >= -MOST_POINTS_LOST
        scores = (in_points(row[score]) for row in (central, federated) for score in SHOWN[1:])
        yield [target.title, *scores, in_points(gap, "+"), "met" if is_met else "**missed**"]


def preset_rows(runs, rows, seeds):
    for target in TARGETS:
        cap = {} if rows is None else {"max_rows": rows}
        paper, default = (
            runs.federated(
                f"{target.key}-{preset}-{rows}", target, preset=preset, seeds=seeds, **cap
            )
            for preset in ("paper", "default")
        )
        for model in target.models:
            pair = [panel.row(model, "three-tier") for panel in (paper, default)]
            yield [target.title, model, *(" / ".join(in_points(r[s]) for r in pair) for s in SHOWN)]


def markdown(rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--paper-seeds", type=int, default=1, help="for the slow paper preset")
    parser.add_argument("--paper-rows", type=int, default=PAPER_ROWS, help="0 takes all rows")
    parser.add_argument(
        "--skip", nargs="+", default=(), choices=["skew", "presets", "claims", "studies"]
    )
    given = parser.parse_args()
    runs = Runs(given.data, given.out, given.seeds)
    tables = {
        "targets": target_rows(runs),
        "skew": skew_rows(runs),
        "presets": preset_rows(runs, given.paper_rows or None, given.paper_seeds),
        "claims": claim_rows(runs),
        "studies": study_rows(runs),
    }
    parts = {
        name: markdown([["Not measured"]] if name in given.skip else rows)
        for name, rows in tables.items()
    }
    parts |= {
        "seeds": given.seeds,
        "paper_seeds": f"{given.paper_seeds} seed{'s' * (given.paper_seeds > 1)}",
        "paper_rows": f"at most {given.paper_rows:,} rows" if given.paper_rows else "all rows",
        "machine": f"{len(os.sched_getaffinity(0))} {platform.machine()} cores",
    }
    PAGE.write_text(TEXT.read_text().format(**parts))


if __name__ == "__main__":
    main()
