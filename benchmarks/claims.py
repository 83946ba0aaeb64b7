"""The papers' claims, each judged by a study. `results.py` puts them on the results page."""

import csv
from statistics import fmean

from simulations.comparison.outcome import SCORES

NSL = {"data": "nsl-kdd/KDDTrain+.txt.gz"}
DDOS = {"data": "cic-ddos2019/combined_data.csv.gz", "split": "random"}
CICIDS = {"data": "cicids2017/MachineLearningCVE/cicids2017_sample.csv.gz", "split": "random"}
IN_ORDER = {"data": "unsw-nb15/UNSW-NB15_1.head20000.csv.gz", "task": "binary", "split": "time"}
LEVEL = 0.05


def points(row, score):
    return f"{100 * row[score].mean:.1f}"


def beats_the_rest(panel, score):
    """The verdict on the first model against each other one but our own tree, and the evidence."""
    contrasts = [c for c in panel.contrasts if c.second.name not in ("gbt", c.first.name)]
    closest = min(contrasts, key=lambda contrast: contrast.difference.mean)
    ahead = sum(contrast.difference.mean > 0 for contrast in contrasts)
    verdict = "Does not hold"
    if ahead == len(contrasts):
        is_clear = all(c.t_test is not None and c.t_test < LEVEL for c in contrasts)
        verdict = "Holds" if is_clear else "Ahead, but not significantly"
    evidence = (
        f"{SCORES[score]} {points(closest.first, score)}, ahead of {ahead} of {len(contrasts)};"
        f" the best other is {closest.second.name}, at {points(closest.second, score)}"
    )
    return verdict, evidence


def transform_helps(panel):
    accuracy = {row.name: 100 * row["accuracy"].mean for row in panel.rows}
    gains = {n[:-2]: accuracy[n] - accuracy[n[:-2]] for n in accuracy if n.endswith("+f")}
    gains["ogg"] = accuracy["ogg"] - accuracy["ogg without f"]
    helped = sum(gain > 0 for gain in gains.values())
    verdict = (
        "Holds in the means" if helped == len(gains) else f"For {helped} of {len(gains)} models"
    )
    return verdict, "Points of accuracy: " + ", ".join(f"{n} {g:+.2f}" for n, g in gains.items())


def is_faster(folder):
    with (folder / "latency.csv").open() as file:
        single = [row for row in csv.DictReader(file) if row["flows"] == "1"]
    ours, theirs = (
        1000 * fmean(float(row["seconds"]) for row in single if row["model"] == model)
        for model in ("stwga", "cwgan-cssae")
    )
    verdict = "Holds" if ours < theirs else "Does not hold"
    return verdict, f"{ours:.2f} ms against {theirs:.2f} ms, at our sizes"


def claim_rows(runs):
    def study(name, settings, **options):
        return runs.panel(name, settings, study=name, **options)

    table = study("stwga-table", NSL, arms="centralised")
    yield [
        "STWGA beats its five baselines",
        "`stwga-table`, NSL-KDD",
        *beats_the_rest(table, "accuracy"),
    ]
    ablation = study("ablation", DDOS, local_epochs=2)
    yield [
        "STWGA needs all three modules",
        "`ablation`, CIC-DDoS2019",
        *beats_the_rest(ablation, "macro_f1"),
    ]
    study("latency", NSL, models="stwga,cwgan-cssae", seeds=1)
    yield [
        "STWGA scores a flow sooner than CWGAN-CSSAE",
        "`latency`, NSL-KDD",
        *is_faster(runs.out / "latency"),
    ]
    table = study("ogg-table", IN_ORDER)
    yield [
        "OGG beats its 13 baselines",
        "`ogg-table`, raw UNSW-NB15",
        *beats_the_rest(table, "accuracy"),
    ]
    transform = study("ogg-transform", CICIDS)
    yield [
        "OGG's transform helps every model",
        "`ogg-transform`, CICIDS2017",
        *transform_helps(transform),
    ]
