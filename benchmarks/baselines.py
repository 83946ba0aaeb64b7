"""What finds attacks at a site that has only benign flows: python -m benchmarks.baselines DATA

Six data sets stand for six sites, with portable features. A site's benign flows are split by time
where they have times, and else at random. Its attack flows are split in turns. With --validation
no test row is scored: choose settings with that.
"""

import argparse
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

import fedids
from edge_client.baseline.fitting import fit_baseline
from edge_client.baseline.tables import benign_flags, benign_sample, novelty_of
from edge_client.baseline.target import Target
from edge_client.ingest.reading import read_flows
from shared_models.config.read_options import ReadOptions
from shared_models.flows.selection import Selection
from shared_models.flows.table import FlowTable
from simulations.evaluation import evaluate_run

SITES = {
    "IoT-23": "iot-23",
    "Raw UNSW": "unsw-nb15/UNSW-NB15_1.head20000.csv.gz",
    "ToN-IoT": "ton-iot",
    "NF-BoT": "nf-bot-iot-v2",
    "CIC": "cicids2017-improved",
    "RT-IoT": "rt-iot2022",
}
RATE = 0.01
MOST_OF_A_CLASS, MOST_TO_TRAIN_ON = 2000, 6000
WITHOUT = {
    "The site's baseline, on single flows": ("device", "source_host"),
    "The same, for each device": ("source_host",),
    "The same, with counts: as fedids has it": (),
}


@dataclass
class Site:
    table: FlowTable
    fitted: np.ndarray
    """Benign flows to learn from."""
    taught: np.ndarray
    """Attack flows that other sites' classifiers may learn from."""
    scored: np.ndarray

    @property
    def classes(self):
        """Empty for a benign flow."""
        names = ["" if label.benign else label.class_name for label in self.table.labels]
        return np.array(names)[self.table.label]


def read_site(path, validation, at_random=False):
    table = read_flows([path], ReadOptions(features="portable"))
    rng = np.random.default_rng(0)
    if table.time is None:
        order = rng.permutation(len(table))
    else:  # a set that comes as a file for each class is put back in time order
        is_log = table.order == "capture"
        order = np.arange(len(table)) if is_log else np.argsort(table.time, kind="stable")
    arrays = {k: v[order] for k, v in vars(table).items() if isinstance(v, np.ndarray)}
    table = replace(table, **arrays | {"file": np.zeros(len(table), np.int32)})
    site = Site(table, *np.zeros((3, len(table)), bool))
    is_benign = benign_flags(Selection.whole(table))
    benign, attacks = np.flatnonzero(is_benign), np.flatnonzero(~is_benign)
    benign = rng.permutation(benign) if at_random else benign
    first, last = (int(share * len(benign)) for share in ((0.45, 0.7) if validation else (0.7, 1)))
    site.fitted[benign[:first]] = site.scored[benign[first:last]] = True
    classes, tested = site.classes, attacks[not validation :: 2]
    for name in np.unique(classes[attacks]):
        for mask, rows, most in (
            (site.scored, tested, MOST_OF_A_CLASS),
            (site.taught, attacks[::2], 500),
        ):
            mask[rng.permutation(rows[classes[rows] == name])[:most]] = True
    return site


def mean_recall(site, flagged):
    classes = site.classes[site.scored]
    return np.mean([flagged[classes == name].mean() for name in np.unique(classes) if name])


def at_the_rate(site, scores, rate=RATE):
    """Recall at the lowest threshold that at most that share of the scored benign flows passes."""
    benign = np.sort(scores[site.classes[site.scored] == ""])[::-1]
    cut = benign[int(rate * len(benign))]
    return mean_recall(site, scores > cut + 1e-3 * max(abs(cut), 1))


def write_csv(path, site, mask, most=None):
    table, rows = site.table, np.flatnonzero(mask)
    rows = rows if most is None else np.random.default_rng(0).permutation(rows)[:most]
    frame = pd.DataFrame(table.numeric[rows], columns=table.schema.numeric)
    for at, name in enumerate(table.schema.categorical):
        frame[name] = np.array(table.categories[at])[table.codes[rows, at]]
    frame.assign(kind=np.where(site.classes[rows] == "", "benign", "attack")).to_csv(
        path, index=False
    )
    return path


def of_federations(name, sites, folder):
    """Real runs of the default STWGA, with an edge for each site."""
    site = sites[name]
    others = [
        write_csv(folder / f"{n}.csv", s, s.fitted | s.taught, 2 * MOST_TO_TRAIN_ON)
        for n, s in sites.items()
        if n != name
    ]
    own = write_csv(folder / "own.csv", site, site.fitted, MOST_TO_TRAIN_ON)
    test = write_csv(folder / "test.csv", site, site.scored)

    def scored_by(title, data):
        out, reading = folder / title, {"label": "kind", "benign": ["benign"]}
        fedids.simulate(data=data, test=test, out=out, partition="file", **reading)
        return evaluate_run(out, [test], {})

    foreign, joined, alone = map(scored_by, "abc", (others, [*others, own], [own]))
    return {
        "A classifier from the other sites": foreign.verdicts.log_odds,
        "The same, trained with this site's benign flows too": joined.verdicts.log_odds,
        "The shared novelty score, of all sites' benign flows": joined.novelty,
        "The same score, of this site's alone": alone.novelty,
    }


def of_baselines(site):
    """With the whole baseline's own threshold."""
    found = {}
    for title, hidden in WITHOUT.items():
        flows = Selection.whole(replace(site.table, **dict.fromkeys(hidden)))
        sample = benign_sample(flows, site.fitted)
        fitted = fit_baseline(sample, flows.table.schema, Target(false_positive_rate=RATE))
        found[title] = novelty_of(fitted.baseline, flows, site.scored)
    return found, found[title] >= fitted.report.threshold


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--random", action="store_true", help="split all benign flows at random")
    parser.add_argument("--baselines-only", action="store_true", help="train no federation")
    given = parser.parse_args()
    sites = {
        name: read_site(given.data / path, given.validation, given.random)
        for name, path in SITES.items()
    }
    columns = {}
    for name, site in sites.items():
        with tempfile.TemporaryDirectory() as folder:
            scores = {} if given.baselines_only else of_federations(name, sites, Path(folder))
        own, flagged = of_baselines(site)
        columns[name] = {title: at_the_rate(site, s) for title, s in (scores | own).items()} | {
            "The same, at 3% false positives": at_the_rate(site, [*own.values()][-1], 3 * RATE),
            "At the threshold that it sets itself: recall": mean_recall(site, flagged),
            "False positives there": flagged[site.classes[site.scored] == ""].mean(),
        }
    table = 100 * pd.DataFrame(columns)
    table["Mean"] = table.mean(axis=1)
    print(f"| | {' | '.join(table.columns)} |\n|---{'|---' * len(table.columns)}|")
    for title, row in table.iterrows():
        print(f"| {title} | {' | '.join(f'{value:.1f}' for value in row)} |")


if __name__ == "__main__":
    main()
