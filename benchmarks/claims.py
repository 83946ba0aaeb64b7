"""The papers' claims, each judged by a study. `results.py` puts them on the results page."""

import csv
from statistics import fmean

from benchmarks.studies import STUDIES, run_study
from simulations.comparison.outcome import SCORES

LEVEL = 0.05


def points(row, score):
    return f"{100 * row[score].mean:.1f}"


def beats_the_rest(panel, score):
    """The verdict on the first model against each other one but our own tree, and the evidence."""
    first = panel.rows[0]
    rivals = (c for c in panel.contrasts if c.first.arm == c.second.arm == first.arm)
    contrasts = [c for c in rivals if c.second.name not in ("gbt", first.name)]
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
    def judged(claim, study, verdict_and_evidence):
        return [claim, f"`{study}`, {STUDIES[study]}", *verdict_and_evidence]

    for claim, study, score in (
        ("STWGA beats its five baselines", "stwga-table", "accuracy"),
        ("STWGA needs all three modules", "ablation", "macro_f1"),
        ("OGG beats its 13 baselines", "ogg-table", "accuracy"),
    ):
        yield judged(claim, study, beats_the_rest(run_study(runs, study), score))
    helps = transform_helps(run_study(runs, "ogg-transform"))
    yield judged("OGG's transform helps every model", "ogg-transform", helps)
    if not (runs.out / "latency.cpu-seconds").exists():
        run_study(runs, "latency")
    claim = "STWGA scores a flow sooner than CWGAN-CSSAE"
    yield judged(claim, "latency", is_faster(runs.out / "latency"))
