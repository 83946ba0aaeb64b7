"""Measures scores on public data sets, and writes docs/measurements/accuracy.md.

    python -m benchmarks.accuracy DATA --out runs/accuracy

docs/measurements/README.md gives the layout of DATA. Finished runs under --out are reused.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import fedids
from benchmarks.claims import claim_rows
from benchmarks.pages import table_body, write_page
from benchmarks.studies import study_rows
from simulations.comparison.tables import format_points

PAPER_ROWS = 4000

NSL = {"data": "nsl-kdd/KDDTrain+.txt.gz"}
NSL_TEST = NSL | {"test": "nsl-kdd/KDDTest+.txt.gz"}
UNSW = {"data": "unsw-nb15/UNSW_NB15_testing-set.csv.gz", "split": "random"}
RAW = {"data": "unsw-nb15/UNSW-NB15_1.head20000.csv.gz", "split": "time", "task": "binary"}
RAW |= {"edges": 4, "partition": "time"}


def split_at_random(data):
    return {"data": data, "split": "random"}


@dataclass
class Experiment:
    key: str
    """The name of its folder under --out."""
    title: str
    settings: dict
    models: tuple = ("stwga",)


EXPERIMENTS = [
    Experiment("nsl-test", "NSL-KDD, KDDTest+", NSL_TEST),
    Experiment("nsl", "NSL-KDD, random", NSL | {"split": "random"}),
    Experiment("unsw-binary", "UNSW-NB15, binary", UNSW | {"task": "binary"}),
    Experiment("unsw", "UNSW-NB15, 10 classes", UNSW),
    Experiment("ton", "ToN-IoT", split_at_random("ton-iot")),
    Experiment("bot", "NF-BoT-IoT-v2", split_at_random("nf-bot-iot-v2")),
    Experiment("cic", "CICIDS2017, corrected", split_at_random("cicids2017-improved"), ("ogg",)),
    Experiment("raw", "Raw UNSW-NB15, by time", RAW, ("ogg", "stwga")),
    Experiment("ddos", "CIC-DDoS2019", split_at_random("cic-ddos2019/combined_data.csv.gz")),
    Experiment("ustc", "USTC-TFC2016", split_at_random("ustc-tfc2016")),
]
SHOWN_SCORES = ("accuracy", "macro_f1", "false_positive_rate")


class Runs:
    """Runs comparisons on the data sets in ``data``, each in its own folder under ``out``."""

    def __init__(self, data, out, seeds):
        self.data, self.out, self.seeds = data, out, seeds

    def compare(self, key, settings, **options):
        """Run or resume one comparison, and return its table of results."""
        paths = {k: self.data / v for k, v in settings.items() if k in ("data", "test")}
        options = {"seeds": self.seeds, "aggregator": "mean"} | settings | paths | options
        print(key, flush=True)
        return fedids.compare(out=self.out / key, resume=True, progress=True, **options).panels[0]

    def run_experiment(self, key, experiment, arms="three-tier", **options):
        """Compare with one gateway round, so that training matches `fedids simulate`."""
        return self.compare(
            key,
            experiment.settings,
            models=experiment.models,
            arms=arms,
            gateway_rounds=1,
            **options,
        )


def score_rows(runs):
    for experiment in EXPERIMENTS:
        panel = runs.run_experiment(experiment.key, experiment)
        for row in panel.rows:
            title = experiment.title if row is panel.rows[0] else ""
            yield [title, row.name, *(format_points(row[score]) for score in SHOWN_SCORES)]


def preset_rows(runs, rows, seeds):
    for experiment in EXPERIMENTS:
        cap = {} if rows is None else {"max_rows": rows}
        paper, default = (
            runs.run_experiment(
                f"{experiment.key}-{preset}-{rows}", experiment, preset=preset, seeds=seeds, **cap
            )
            for preset in ("paper", "default")
        )
        for model in experiment.models:
            pair = [panel.row(model, "three-tier") for panel in (paper, default)]
            yield [
                experiment.title,
                model,
                *(" / ".join(format_points(r[s]) for r in pair) for s in SHOWN_SCORES),
            ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument(
        "--paper-seeds", type=int, default=1, help="the seeds for the slow paper preset"
    )
    parser.add_argument(
        "--paper-rows", type=int, default=PAPER_ROWS, help="its row limit, or 0 for all rows"
    )
    parser.add_argument("--skip", nargs="+", default=(), choices=["presets", "claims", "studies"])
    args = parser.parse_args()
    runs = Runs(args.data, args.out, args.seeds)
    tables = {
        "scores": score_rows(runs),
        "presets": preset_rows(runs, args.paper_rows or None, args.paper_seeds),
        "claims": claim_rows(runs),
        "studies": study_rows(runs),
    }
    parts = {
        name: table_body([["Not measured"]] if name in args.skip else rows)
        for name, rows in tables.items()
    }
    parts |= {
        "seeds": args.seeds,
        "paper_seeds": f"{args.paper_seeds} seed{'s' * (args.paper_seeds > 1)}",
        "paper_rows": f"at most {args.paper_rows:,} rows" if args.paper_rows else "all rows",
    }
    write_page("accuracy", **parts)


if __name__ == "__main__":
    main()
