"""Tests each of the papers' claims with a built-in study, for `accuracy.py`."""

import csv
from statistics import fmean

from benchmarks.studies import STUDIES, run_study
from simulations.comparison.outcome import SCORES

SIGNIFICANCE_LEVEL = 0.05


def percent(row, score):
    return f"{100 * row[score].mean:.1f}"


def check_ranking(panel, score):
    """Test the first model against all others but LightGBM. Return the result and the evidence."""
    first = panel.rows[0]
    rivals = (c for c in panel.contrasts if c.first.arm == c.second.arm == first.arm)
    contrasts = [c for c in rivals if c.second.name not in ("gbt", first.name)]
    closest = min(contrasts, key=lambda contrast: contrast.difference.mean)
    ahead = sum(contrast.difference.mean > 0 for contrast in contrasts)
    result = "Not reproduced"
    if ahead == len(contrasts):
        is_significant = all(
            c.t_test is not None and c.t_test < SIGNIFICANCE_LEVEL for c in contrasts
        )
        result = "Reproduced" if is_significant else "Ahead, but not significantly"
    evidence = (
        f"{SCORES[score]} is {percent(closest.first, score)},"
        f" which beats {ahead} of the {len(contrasts)} others."
        f" The best of them is `{closest.second.name}`, at {percent(closest.second, score)}."
    )
    return result, evidence


def check_transform(panel):
    accuracy = {row.name: 100 * row["accuracy"].mean for row in panel.rows}
    gains = {n[:-2]: accuracy[n] - accuracy[n[:-2]] for n in accuracy if n.endswith("+f")}
    gains["ogg"] = accuracy["ogg"] - accuracy["ogg without f"]
    helped = sum(gain > 0 for gain in gains.values())
    changes = ", ".join(f"{name} {gain:+.2f}" for name, gain in gains.items())
    return (
        f"Reproduced for {helped} of {len(gains)} models",
        f"Accuracy changes by these points: {changes}.",
    )


def check_latency(folder):
    with (folder / "latency.csv").open() as file:
        single = [row for row in csv.DictReader(file) if row["flows"] == "1"]
    stwga, cwgan = (
        1000 * fmean(float(row["seconds"]) for row in single if row["model"] == model)
        for model in ("stwga", "cwgan-cssae")
    )
    result = "Reproduced" if stwga < cwgan else "Not reproduced"
    return result, f"STWGA takes {stwga:.2f} ms, and CWGAN-CSSAE {cwgan:.2f} ms."


def claim_rows(runs):
    def table_row(claim, study, result_and_evidence):
        return [claim, f"`{study}`, {STUDIES[study]}", *result_and_evidence]

    for claim, study, score in (
        ("STWGA beats its five baselines", "stwga-table", "accuracy"),
        ("STWGA needs all three modules", "ablation", "macro_f1"),
        ("OGG beats its 13 baselines", "ogg-table", "accuracy"),
    ):
        yield table_row(claim, study, check_ranking(run_study(runs, study), score))
    result = check_transform(run_study(runs, "ogg-transform"))
    yield table_row("OGG's transform helps every model", "ogg-transform", result)
    if not (runs.out / "latency.cpu-seconds").exists():
        run_study(runs, "latency")
    claim = "STWGA scores a flow faster than CWGAN-CSSAE"
    yield table_row(claim, "latency", check_latency(runs.out / "latency"))
